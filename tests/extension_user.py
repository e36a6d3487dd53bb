"""Someone at our extension's panel. Masks are read from the scene by Slicer's own export, not by our code."""

import time
from types import SimpleNamespace

import numpy as np
import slicer

from desktop_slicer import APPLICATION, QtCore, QtTest
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from stock_plugin import segment_mask, volume_of
from toy_body import CANONICAL, SAGITTAL


def block(*ranges):
    """A mask on the toy body's own grid, from ranges along x, y and z of its canonical one."""
    mask = np.zeros(CANONICAL.shape, bool)
    mask[tuple(slice(*ends) for ends in ranges)] = True
    return Volume(mask, CANONICAL.affine).on(SAGITTAL).array


class User:
    """`actions` counts clicks, keys and answers to dialogs."""

    def __init__(self, app, module):
        self.app, self.module = app, app.show_module(module)
        self.panel, self.actions = self.module.panel, 0

    def connect(self, address, name="first", password=""):
        self.panel.login_section.collapsed = False
        self.panel.address.text, self.panel.user.text, self.panel.password.text = address, name, password
        return self.click(self.panel.connect_button)

    def click(self, button, *, wait=True):
        """Returns the status line."""
        self.panel.tick()
        self.turn_to(button)
        assert button.visible and button.enabled, button.text
        QtTest.QTest.mouseClick(button.real, QtCore.Qt.LeftButton)
        self.actions += 1
        return self.settle() if wait else None

    def turn_to(self, widget):
        """Choose the tab that holds it, if any."""

    def press(self, *keys):
        """All keys at once, without waiting for the panel between them."""
        self.app.window.setFocus()
        for key in keys:
            self.app.press(key)
            self.actions += 1
        return self.settle()

    def wait_until(self, condition):
        """On the panel's own timer."""
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline, self.panel.message.text
            APPLICATION.processEvents()
            time.sleep(0.005)

    def settle(self):
        """Until the panel is idle. It is refreshed less often than by its timer, which saves time."""
        deadline, tasks = time.monotonic() + 300, self.panel.tasks
        self.panel.tick()
        while tasks.is_busy:
            assert time.monotonic() < deadline, tasks.message
            for _ in range(8):
                tasks.tick()
            self.panel.tick()
        self.panel.tick()
        APPLICATION.processEvents()
        return self.panel.message.text


class Annotator(User):
    def __init__(self, app, grid=SAGITTAL):
        super().__init__(app, "PleuraCycle")
        from PleuraLib import watching

        controls, self.grid = self.panel.subject, grid
        self.phases, self.corrections, self.approval = (
            controls.phases,
            controls.corrections,
            controls.approval,
        )
        self.slices, self.settling = controls.slices, controls.settling
        self.absent_button, self.out_of_view_button = controls.corrections.missing_buttons.values()
        self.editor = controls.editor.widget
        # What is on screen counts as seen only in `linger`, however slowly the test runs.
        self._seconds = 0.0
        app.patch.setattr(watching, "time", SimpleNamespace(monotonic=lambda: self._seconds))

    def turn_to(self, widget):
        tabs = self.panel.tabs.real
        for index in range(tabs.count()):
            if tabs.widget(index).isAncestorOf(widget.real) and index != tabs.currentIndex():
                assert tabs.isTabEnabled(index)
                tabs.setCurrentIndex(index)
                self.actions += 1

    def linger(self, seconds):
        self.panel.tick()
        while seconds > 0:
            self._seconds += min(seconds, 0.25)
            seconds -= 0.25
            self.panel.tick()

    def scroll(self, slices, view="Yellow", seconds=0.2):
        """Through these slices of the toy body's canonical grid: x if sagittal, y if coronal."""
        for index in slices:
            self.app.views[view].GetSliceNode().JumpSliceByOffsetting(*CANONICAL.to_world([index] * 3))
            self.linger(seconds)

    def see(self, *phases):
        """Look at these phases, or the one on screen, in the montage."""
        sequences, montage = self.cycle.sequences, self.phases.montage
        shown = sequences.index
        montage.open()
        for phase in phases or [shown]:
            sequences.go_to(phase)
            self.linger(1)
        montage.close()
        sequences.go_to(shown)
        self.app.activate()

    @property
    def cycle(self):
        return self.panel.bench.cycle

    @property
    def worklist(self):
        return [self.panel.worklist.list.item(row).text() for row in range(self.panel.worklist.list.count)]

    @property
    def strip(self):
        return [button.toolTip for button in self.phases.strip.buttons if not button.isHidden()]

    def open(self, subject="cycle"):
        """By a double click."""
        self.turn_to(self.panel.worklist.list)
        worklist = self.panel.worklist.list.real
        item = worklist.item([line.partition(":")[0] for line in self.worklist].index(subject))
        worklist.scrollToItem(item)
        where = worklist.visualItemRect(item).center()
        for gesture in (QtTest.QTest.mouseClick, QtTest.QTest.mouseDClick):
            gesture(worklist.viewport(), QtCore.Qt.LeftButton, pos=where)
        self.actions += 1
        return self.settle()

    def go_to(self, phase):
        self.click(self.phases.strip.buttons[phase])

    def paint(self, segment, mask, mode="Add", *, wait=True):
        """One stroke of the Segment Editor."""
        grid, editor = self.cycle.current.grid, self.editor
        voxels = Volume(mask, self.grid.affine).on(volume_of(self.cycle.sequences.volume).grid).array
        editor.setCurrentSegmentID(segment)
        editor.setActiveEffectByName("Paint")
        mode = getattr(slicer.qSlicerSegmentEditorAbstractEffect, f"ModificationMode{mode}")
        editor.activeEffect().modifySelectedSegmentByLabelmap(grid.labelmap(voxels.T), mode)
        if wait:
            self.settle()

    def hover(self, point, view="Yellow"):
        """Bring the slice at this RAS point into a view, and the mouse over it. None leaves the views."""
        crosshair = self.app.scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        if point is None:
            crosshair.SetCursorPositionInvalid()
        else:
            node = self.app.views[view].GetSliceNode()
            node.JumpSliceByOffsetting(*point)
            to_view = np.linalg.inv(slicer.util.arrayFromVTKMatrix(node.GetXYToRAS()))
            crosshair.SetCursorPositionXYZ([*(to_view @ [*point, 1])[:2], 0], node)
        self.panel.tick()

    def place(self, point, view="Yellow"):
        """Release the mouse's button at an RAS point, while Slicer places points."""
        self.hover(point, view)
        self._add_point(point)
        return self.settle()

    def drag(self, points, view="Yellow"):
        mouse = (self.app.window.windowHandle(), QtCore.Qt.LeftButton)
        QtTest.QTest.mousePress(*mouse, pos=QtCore.QPoint(1, 1))
        for point in points:
            self.hover(point, view)
        # Slicer places it within the event of the release, so no tick comes between the two.
        self._add_point(points[-1])
        QtTest.QTest.mouseRelease(*mouse, pos=QtCore.QPoint(1, 1))
        return self.settle()

    def _add_point(self, point):
        clicks = self.panel.bench.subject.pointing.clicks
        clicks.lists[clicks.side].AddControlPointWorld(point)

    def mask(self, name, node=None):
        sequences = self.cycle.sequences
        return segment_mask(node or sequences.segmentation, name, sequences.volume).on(self.grid).array

    def label(self):
        """The phase on screen. No two organs may overlap."""
        ids = self.cycle.sequences.segmentation.GetSegmentation().GetSegmentIdBySegmentName
        masks = {organ: self.mask(organ.key) for organ in Organ if ids(organ.key)}
        assert sum(mask.astype(int) for organ, mask in masks.items() if organ is not Organ.SKIN).max() <= 1
        return Label.from_masks(masks, self.grid)

    def shows(self, label):
        return np.array_equal(self.label().flat.array, label.flat.array)
