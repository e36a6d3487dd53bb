"""What desktop Slicer adds to slicer-core, as far as our extension calls it.

The scene, its logics, `slicer.util` and the Segment Editor's logic are Slicer's own code. PySide stands in
for PythonQt, and the widgets that exist only in the desktop program are stood in for here.
"""

import importlib
import os
import sys
import unittest
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import slicer
import vtk
from vtk.util import numpy_support

os.environ["QT_QPA_PLATFORM"] = "offscreen"
import shiboken6
from PySide6 import QtCore, QtGui, QtTest, QtWidgets

MODULES = Path(__file__).parents[2] / "apps" / "slicer" / "Pleura"
sys.path.append(str(MODULES))
APPLICATION = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
qt = ModuleType("qt")
_GETTERS = {}
_VIEWS = {"Red": "Axial", "Yellow": "Sagittal", "Green": "Coronal"}
_LAYOUTS = {
    slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpYellowSliceView: ["Yellow"],
    slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpGreenSliceView: ["Green"],
    slicer.vtkMRMLLayoutNode.SlicerLayoutOneUp3DView: [],
    slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView: list(_VIEWS),
}
# From vtkMRMLSliceIntersectionWidget, and from the Draw and Paint effects.
VIEW_KEYS = [*"RBFGTV[]{}", "Shift+V", "Left", "Right", "Up", "Down", *"AX+-", "Return"]


class PythonQtObject:
    """As in PythonQt: a property hides its getter, no attribute can be added, and signals go by signature."""

    def __init__(self, real):
        self.__dict__["real"] = real

    def __getattr__(self, name):
        if getter := self._getter(name):
            return getattr(self.real, getter)()
        member = getattr(self.real, name)
        return lambda *arguments: wrapped(member(*map(unwrapped, arguments)))

    def __setattr__(self, name, value):
        assert self._getter(name), f"{type(self.real).__name__} has no property {name}"
        getattr(self.real, f"set{name[0].upper()}{name[1:]}")(value)

    def connect(self, signature, handler):
        assert self.real.metaObject().indexOfSignal(signature) >= 0, signature
        getattr(self.real, signature.partition("(")[0]).connect(handler)

    def _getter(self, name):
        key = (type(self.real), name)
        if key not in _GETTERS:
            getter = name if hasattr(self.real, name) else f"is{name[0].upper()}{name[1:]}"
            _GETTERS[key] = getter if self.real.metaObject().indexOfProperty(name) >= 0 else None
        return _GETTERS[key]


class PythonQtClass:
    def __init__(self, kind):
        self._kind = kind

    def __call__(self, *arguments):
        return PythonQtObject(self._kind(*map(unwrapped, arguments)))

    def __getattr__(self, name):
        return getattr(self._kind, name)


def unwrapped(value):
    return value.real if isinstance(value, PythonQtObject) else value


def wrapped(value):
    if isinstance(value, list):
        return list(map(wrapped, value))
    return PythonQtObject(value) if isinstance(value, QtCore.QObject) else value


def _qt_member(name):
    for module in (QtWidgets, QtGui, QtCore):
        if member := getattr(module, name, None):
            is_wrapped = name != "QObject" and isinstance(member, type) and issubclass(member, QtCore.QObject)
            return PythonQtClass(member) if is_wrapped else member
    raise AttributeError(name)


class CollapsibleButton(QtWidgets.QGroupBox):
    def __init__(self):
        super().__init__()
        self._collapsed = False

    def setText(self, text):
        self.setTitle(text)

    def setCollapsed(self, collapsed):
        self._collapsed = collapsed
        self.setMaximumHeight(22 if collapsed else 9999)
        for child in self.findChildren(QtWidgets.QWidget, options=QtCore.Qt.FindDirectChildrenOnly):
            child.setVisible(not collapsed)

    text = QtCore.Property(str, lambda self: self.title(), setText)
    collapsed = QtCore.Property(bool, lambda self: self._collapsed)


class AutoCompleteEffect:
    """Fill between slices or Grow from seeds, with Slicer's filters.

    As in `AbstractScriptedSegmentEditorAutoCompleteEffect`, the first preview fixes the visible segments as
    its input, the preview lasts until `reset`, and Apply writes it into whatever the editor then has.
    """

    def __init__(self, editor, name):
        self._editor, self._name = editor, name
        self.segment_ids = self._preview = None

    def self(self):
        return self

    def getPreviewNode(self):
        return self._preview if self._preview and self._preview.GetScene() else None

    def onPreview(self):
        node = self._editor.node.GetSegmentationNode()
        if self.segment_ids is None:
            self.segment_ids = vtk.vtkStringArray()
            node.GetDisplayNode().GetVisibleSegmentIDs(self.segment_ids)
        self._editor.logic.UpdateAlignedSourceVolume()
        image, merged = self._editor.logic.GetAlignedSourceVolume(), slicer.vtkOrientedImageData()
        extent = slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY
        node.GenerateMergedLabelmapForAllSegments(merged, extent, image, self.segment_ids)
        if self._name == "Fill between slices":
            method = slicer.vtkITKMorphologicalContourInterpolator()
            method.SetInputData(merged)
        else:
            method = slicer.vtkImageGrowCutSegment()
            method.SetIntensityVolume(image)
            method.SetSeedLabelVolume(merged)
        method.Update()
        self._result = slicer.vtkOrientedImageData()
        self._result.DeepCopy(method.GetOutput())
        self._result.CopyDirections(merged)
        self._preview = node.GetScene().AddNewNodeByClass("vtkMRMLSegmentationNode")
        self._preview.SetName(f"{node.GetName()} preview")

    def onApply(self):
        """Its button is disabled without a preview."""
        if self.getPreviewNode() is None:
            return
        node, logic = self._editor.node.GetSegmentationNode(), self._editor.logic
        for index in range(self.segment_ids.GetNumberOfValues()):
            labelmap = slicer.vtkOrientedImageData()
            labelmap.DeepCopy(self._result)
            voxels = numpy_support.vtk_to_numpy(labelmap.GetPointData().GetScalars())
            voxels[:] = voxels == index + 1
            segment_id = self.segment_ids.GetValue(index)
            logic.ModifySegmentByLabelmap(node, segment_id, labelmap, logic.ModificationModeSet, False, False)
        self.reset()

    def reset(self):
        if preview := self.getPreviewNode():
            preview.GetScene().RemoveNode(preview)
        # Slicer's fails here too, if the editor has no segmentation.
        self._editor.node.GetSegmentationNode().GetDisplayNode().SetOpacity(1.0)
        self.segment_ids = self._preview = None


class SegmentEditorWidget(QtWidgets.QLabel):
    """The calls of `qMRMLSegmentEditorWidget`, passed on to the logic that it uses too.

    `has_crashed` is set where Slicer 5.10.0 would end. The height is that of the tools and of the row above.
    """

    TOOLS = ("Threshold", "Paint", "Draw", "Erase", "Level tracing", "Grow from seeds", "Fill between slices")

    def __init__(self):
        super().__init__("Slicer's Segment Editor")
        self.setAlignment(QtCore.Qt.AlignCenter)
        self.setStyleSheet("border: 1px dashed grey; color: grey")
        self.setMinimumHeight(330)
        self.logic, self.node = slicer.vtkSlicerSegmentEditorLogic(), None
        self.logic.SetSegmentationHistory(slicer.vtkSegmentationHistory())
        self.setMRMLScene = self.logic.SetMRMLScene
        self.setMaximumNumberOfUndoStates = self.logic.SetMaximumNumberOfUndoStates
        self.setSegmentationNode = self.logic.SetSegmentationNode
        self.setSourceVolumeNode = self.logic.SetSourceVolumeNode
        self.effectByName = {name: AutoCompleteEffect(self, name) for name in self.TOOLS[-2:]}.get
        self.shortcuts, self.has_crashed = [], False

    def _nothing(self, *arguments):
        pass

    setSegmentationNodeSelectorVisible = setSourceVolumeNodeSelectorVisible = _nothing
    setSwitchToSegmentationsButtonVisible = removeViewObservations = setUndoEnabled = _nothing

    def installKeyboardShortcuts(self, parent=None):
        self.uninstallKeyboardShortcuts()
        standard = QtGui.QKeySequence.StandardKey
        keys = {
            **dict.fromkeys([*"890I/*,.<>", "Space", *(f"Shift+{n}" for n in range(10))], self._nothing),
            **{str(n): partial(self._pick, tool) for n, tool in enumerate(self.TOOLS, 1)},
            "Esc": partial(self._pick, ""),
            "Q": self.logic.SelectPreviousSegment,
            "W": self.logic.SelectNextSegment,
            **dict.fromkeys(["Z", standard.Undo], self.logic.Undo),
            **dict.fromkeys(["Y", standard.Redo], self.logic.Redo),
        }
        for key, action in keys.items():
            shortcut = QtGui.QShortcut(QtGui.QKeySequence(key), parent or slicer.app.window)
            is_selection = key in ("Q", "W")
            shortcut.activated.connect(partial(action, True) if is_selection else partial(action))
            self.shortcuts.append(shortcut)

    def uninstallKeyboardShortcuts(self):
        while self.shortcuts:
            shiboken6.delete(self.shortcuts.pop())

    def _pick(self, tool):
        self.has_crashed |= self.node.GetSegmentationNode() is None
        self.setActiveEffectByName(tool)

    def setMRMLSegmentEditorNode(self, node):
        self.node = node
        self.logic.SetSegmentEditorNode(node)

    def currentSegmentID(self):
        return self.node.GetSelectedSegmentID() or ""

    def setCurrentSegmentID(self, segment_id):
        self.node.SetSelectedSegmentID(segment_id)

    def setActiveEffectByName(self, name):
        self.node.SetActiveEffectName(name)

    def setActiveEffect(self, effect):
        assert effect is None
        self.node.SetActiveEffectName("")

    def activeEffect(self):
        return self if self.node.GetActiveEffectName() else None

    def modifySelectedSegmentByLabelmap(self, labelmap, mode):
        self.logic.SaveStateForUndo()
        segmentation, segment_id = self.node.GetSegmentationNode(), self.currentSegmentID()
        self.logic.ModifySegmentByLabelmap(segmentation, segment_id, labelmap, mode, True, False)


class MainWindow(QtWidgets.QMainWindow):
    def closeEvent(self, event):
        """As `qSlicerMainWindow`."""
        scene = slicer.mrmlScene
        if scene.GetStorableNodesModifiedSinceRead() or scene.GetModifiedSinceRead():
            slicer.app.ask("Save before exit?")


class Application:
    """`slicer.app`, which is its own layout manager. `questions` were put to the user, who says `answer`."""

    processEvents = staticmethod(APPLICATION.processEvents)

    def __init__(self, patient_right_is_screen_left):
        self.scene, self.logic = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
        self.logic.SetMRMLScene(self.scene)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, patient_right_is_screen_left)
        self.layout, self.questions, self.answer = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView, [], True
        self.scene.AddNode(slicer.vtkMRMLCrosshairNode())
        self.logics = {}
        for name in ("Colors", "Volumes", "Segmentations", "Markups", "Sequences"):
            kind = {"Colors": "vtkMRMLColorLogic", "Segmentations": "vtkSlicerSegmentationsModuleLogic"}
            self.logics[name] = logic = getattr(slicer, kind.get(name, f"vtkSlicer{name}Logic"))()
            logic.SetMRMLApplicationLogic(self.logic)
            self.logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)
        self.views = {name: self._view(name) for name in _VIEWS}
        self.window = MainWindow()
        self._player = QtCore.QTimer()
        self._player.timeout.connect(lambda: self.logics["Sequences"].UpdateAllProxyNodes())
        self._player.start(20)

    def _view(self, name):
        logic = slicer.vtkMRMLSliceLogic()
        logic.SetMRMLApplicationLogic(self.logic)
        logic.SetMRMLScene(self.scene)
        logic.AddSliceNode(name).SetOrientation(_VIEWS[name])
        logic.ResizeSliceNode(480, 480)
        return logic

    def layoutManager(self):
        return self

    def setLayout(self, layout):
        self.layout = layout

    def resetThreeDViews(self):
        pass

    def sliceViewNames(self):
        return list(self.views)

    def sliceWidget(self, name):
        return SimpleNamespace(
            mrmlSliceNode=self.views[name].GetSliceNode,
            sliceLogic=lambda: self.views[name],
            visible=name in _LAYOUTS[self.layout],
        )

    def mrmlSliceLogics(self):
        logics = vtk.vtkCollection()
        for logic in self.views.values():
            logics.AddItem(logic)
        return logics

    def ask(self, question):
        self.questions.append(question)
        return self.answer

    def press(self, key):
        QtTest.QTest.keySequence(self.window, QtGui.QKeySequence(key))

    def show_module(self, name):
        """As Slicer does when a module is chosen; returns the module's widget."""
        module = importlib.import_module(name)
        getattr(module, name)(SimpleNamespace())
        holder = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(holder)
        self.window.setCentralWidget(holder)
        widget = getattr(module, f"{name}Widget")(holder)
        widget.setup()
        widget.enter()
        self.window.show()
        self.activate()
        return widget

    def activate(self):
        self.window.activateWindow()
        assert QtTest.QTest.qWaitForWindowActive(self.window)


class _Module:
    def __init__(self, parent):
        self.parent = parent


class _ModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = PythonQtObject(parent), PythonQtObject(parent.layout())

    def setup(self):
        pass


class _ModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        self.last_message = message


@contextmanager
def desktop_slicer(home, *, patient_right_is_screen_left=True):
    """A fresh scene and main window. Settings and drafts go to `home`."""
    ctk, scripted = ModuleType("ctk"), ModuleType("slicer.ScriptedLoadableModule")
    qt.__getattr__ = _qt_member
    qt.QSettings = lambda: QtCore.QSettings(str(home / "settings.ini"), QtCore.QSettings.IniFormat)
    qt.QStandardPaths = SimpleNamespace(
        GenericDataLocation=QtCore.QStandardPaths.GenericDataLocation, writableLocation=lambda _: str(home)
    )
    ctk.ctkCollapsibleButton = PythonQtClass(CollapsibleButton)
    scripted.ScriptedLoadableModule, scripted.ScriptedLoadableModuleWidget = _Module, _ModuleWidget
    scripted.ScriptedLoadableModuleTest = _ModuleTest
    app = Application(patient_right_is_screen_left)
    additions = {
        "app": app,
        "mrmlScene": app.scene,
        "qMRMLSegmentEditorWidget": PythonQtClass(SegmentEditorWidget),
        "qSlicerSegmentEditorAbstractEffect": slicer.vtkSlicerSegmentEditorLogic,
    }
    with pytest.MonkeyPatch.context() as patch:
        for module in (qt, ctk, scripted):
            patch.setitem(sys.modules, module.__name__, module)
        for name, addition in additions.items():
            patch.setattr(slicer, name, addition, raising=False)
        patch.setattr(slicer.util, "mainWindow", lambda: PythonQtObject(app.window))
        patch.setattr(slicer.util, "confirmYesNoDisplay", app.ask)
        app.patch = patch
        try:
            yield app
        finally:
            app._player.stop()
            app.window.hide()
