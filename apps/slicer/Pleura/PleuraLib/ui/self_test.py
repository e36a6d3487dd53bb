"""The annotator's loop through a real panel, for checking an installation of Slicer."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import slicer

from PleuraLib.approval import approve
from PleuraLib.files import scratch_folder
from PleuraLib.masks import whole_box
from PleuraLib.phase import Status
from PleuraLib.practice_server import OWN_STRUCTURE, PHASES, PracticeServer
from PleuraLib.segments import CLOSED_SURFACE, masks_in
from PleuraLib.structures import SKIN
from PleuraLib.ui import views
from PleuraLib.ui.cycle_panel import CyclePanel
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.xray_panel import XrayPanel

_PATIENCE_SECONDS = 60
# From the left lung, across the gap, into the right lung.
_STROKE = np.s_[3:5, 7:12, 15:20]


def check_cycle_panel() -> None:
    assert not slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode"), "Close the subject or scene first."
    server = PracticeServer()
    with scratch_folder() as folder, _shown(CyclePanel(folder)) as panel:
        panel.start("Connecting", partial(panel.use, server))
        _settle(panel)
        _press(panel, panel.worklist.open_button)
        phases, corrections = panel.subject.phases, panel.subject.corrections
        assert phases.cycle.current.drawing == server.body, "The proposal did not arrive voxel for voxel."
        _check_painting(panel, server)
        corrected = phases.cycle.current.drawing

        _press(panel, corrections.propagate_button)
        _press(panel, phases.strip.buttons[2])
        assert np.array_equal(_on_screen(panel)["left_lung"], corrected.mask("left_lung")), (
            "Scrubbing failed."
        )
        _press(panel, corrections.undo_button)
        assert phases.cycle.current.status is Status.EMPTY, "Undo left the propagated label."
        _press(panel, corrections.undo_button)
        assert phases.cycle.current.drawing == server.body, "Undo left the stroke."
        _press(panel, corrections.redo_button)
        _press(panel, corrections.redo_button)
        _press(panel, corrections.doubt_button)
        _check_looking(panel)
        _check_pointing(panel)

        panel.bench.close()
        _press(panel, panel.worklist.open_button)
        assert phases.cycle.phases[0].drawing == corrected, "The draft did not come back."
        panel.start("Submitting", partial(approve, phases.cycle, phases.cycle.phases, panel.tasks.report))
        _settle(panel)
        assert server.submitted == dict.fromkeys(PHASES, corrected), "Other voxels were submitted."


def check_xray_panel() -> None:
    with _shown(XrayPanel()) as panel:
        _settle(panel)
        assert not panel.answers.enabled, "Answers are offered before a read."
        assert not panel.reveal_button.enabled, "Answers are offered before a read."


def _check_painting(panel: CyclePanel, server: PracticeServer) -> None:
    phase, body = panel.subject.phases.cycle.current, server.body
    stroke = np.zeros(phase.grid.shape, bool)
    stroke[_STROKE] = True
    masks = _paint(panel, OWN_STRUCTURE, stroke)
    assert np.array_equal(masks[OWN_STRUCTURE], stroke), "The stroke in an own structure is misplaced."
    assert np.array_equal(masks["left_lung"], body.mask("left_lung")), "An own structure damaged an organ."
    _press(panel, panel.subject.corrections.undo_button)
    masks = _paint(panel, "left_lung", stroke)
    assert phase.status is Status.EDITED, "The stroke went unnoticed."
    assert np.array_equal(masks[SKIN], body.mask(SKIN)), "Painting an organ damaged the skin."
    assert np.array_equal(masks["left_lung"], body.mask("left_lung") | stroke), "The stroke is misplaced."
    assert np.array_equal(masks["right_lung"], body.mask("right_lung") & ~stroke), "Two organs overlap."


def _paint(panel: CyclePanel, segment: str, stroke: np.ndarray) -> dict[str, np.ndarray]:
    editor, grid = panel.subject.editor, panel.subject.phases.cycle.current.grid
    editor.select(segment)
    editor.widget.setActiveEffectByName("Paint")
    add = slicer.qSlicerSegmentEditorAbstractEffect.ModificationModeAdd
    editor.widget.activeEffect().modifySelectedSegmentByLabelmap(grid.labelmap(stroke), add)
    editor.put_tool_down()
    _settle(panel)
    return _on_screen(panel)


def _check_looking(panel: CyclePanel) -> None:
    phases = panel.subject.phases
    display = phases.subject.display
    assert views.is_shown(phases.cycle.sequences.volume), "No slice view shows the image."
    _press(panel, phases.montage_button)
    assert phases.montage.caption.text.startswith("Phase"), "The montage is empty."
    _press(panel, phases.montage_button)
    _press(panel, phases.strip.buttons[1])
    for button, overlay in ((phases.changes_button, display.changes), (phases.ghost_button, display.ghost)):
        _press(panel, button)
        assert overlay.display.GetVisibility(), f"{button.text} shows nothing."
    for button in (phases.four_button, phases.strip.buttons[2]):
        _press(panel, button)
    assert phases.cycle.sequences.segmentation.GetSegmentation().ContainsRepresentation(CLOSED_SURFACE), (
        "The 3D view is empty after a change of phase."
    )
    _press(panel, phases.four_button)


def _check_pointing(panel: CyclePanel) -> None:
    controls = panel.subject.slices
    pointing = controls.subject.pointing
    _press(panel, controls.click_buttons["inside"])
    assert pointing.clicks.side == "inside", "Slicer is not placing points."
    _press(panel, controls.lasso_buttons["outside"])
    pointing.clicks.lists["outside"].AddControlPointWorld(*controls.cycle.current.grid.centre)
    _settle(panel)
    assert pointing.lasso.curve.GetNumberOfControlPoints() == 1, "The lasso does not follow the mouse."
    _press(panel, controls.right_button)
    _press(panel, controls.spread_button)
    assert panel.tasks.message.startswith("Spread from 1 slice."), "Spread does not know the slice on screen."
    _press(panel, controls.boxes_button)
    assert panel.subject.editor.organ in pointing.boxes.rois, "The selected organ has no box."


def _on_screen(panel: CyclePanel) -> dict[str, np.ndarray]:
    cycle = panel.subject.phases.cycle
    grid = cycle.current.grid
    masks = masks_in(cycle.sequences.segmentation.GetSegmentation(), grid)
    return {key: mask.within(whole_box(grid.shape)) for key, mask in masks.items()}


@contextmanager
def _shown(panel: Any) -> Iterator[Any]:
    panel.widget.show()
    try:
        yield panel
    finally:
        panel.close()
        panel.widget.hide()
        panel.widget.deleteLater()


def _press(panel: Panel, button: Any) -> None:
    panel.tick()
    assert button.enabled, f"{button.text} is disabled."
    button.click()
    _settle(panel)


def _settle(panel: Panel) -> None:
    """Until two ticks in a row leave the panel idle."""
    deadline, idle_ticks = time.monotonic() + _PATIENCE_SECONDS, 0
    while idle_ticks < 2:
        assert time.monotonic() < deadline, f"Still waiting: {panel.tasks.message}"
        panel.tick()
        slicer.app.processEvents()
        idle_ticks = 0 if panel.tasks.is_busy else idle_ticks + 1
    assert not panel.tasks.is_problem, panel.tasks.message
