"""The record of a construction: the table of chosen frames, and a picture to check them by."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from pleura.files import replacing
from pleura.motion.construction.construct import Construction
from pleura.tables import write_table

FRAMES_FILE, SIGNAL_FILE = "frames.csv", "signal.png"
_ROWS_IN_A_COLUMN = 12


def write_choices(construction: Construction, folder: Path, prefix: str = "") -> None:
    """Write `frames.csv` and `signal.png`, with `prefix` before their names."""
    roles = {0: "EE", construction.template.inspiration: "EI"}
    rows = [
        (index, phase, frame, roles.get(phase))
        for index, location in enumerate(construction.locations)
        for phase, frame in enumerate(location.frames)
    ]
    write_table(folder / (prefix + FRAMES_FILE), ("location", "phase", "frame", "role"), rows)
    _draw_signals(construction, folder / (prefix + SIGNAL_FILE))


def _draw_signals(construction: Construction, path: Path) -> None:
    """A strip for each location, all on one scale. One set of axes a column draws much faster than many."""
    locations = construction.locations
    columns = math.ceil(len(locations) / _ROWS_IN_A_COLUMN)
    rows = math.ceil(len(locations) / columns)
    pitch_mm = 1.1 * max(
        1, *(float(loc.signal.depth_mm.max() - loc.signal.depth_mm.min()) for loc in locations)
    )
    figure = Figure((max(9, 5.5 * columns), 2 + 0.8 * rows), layout="constrained")
    panels = figure.subplots(1, columns, squeeze=False, sharex=True)[0]
    for index, location in enumerate(locations):
        panel, floor = panels[index // rows], -pitch_mm * (index % rows)
        depth = location.signal.depth_mm - location.signal.depth_mm.min() + floor
        panel.plot(depth, color="0.25", linewidth=1, label="breathing signal")
        for breath in set(location.breaths) - set(location.regular):
            span = range(breath.start, breath.end + 1)
            panel.plot(span, depth[span], color="#d55e00", linewidth=1.5, label="rejected breath")
        frames = list(location.frames)
        panel.plot(frames, depth[frames], "o", color="#0072b2", markersize=4, label="chosen frame")
        for frame, marker, role in (
            (frames[0], "v", "EE"),
            (frames[construction.template.inspiration], "^", "EI"),
        ):
            panel.plot(frame, depth[frame], marker, color="#009e73", markersize=7, label=role)
    for column, panel in enumerate(panels):
        shown = range(len(locations))[column * rows : (column + 1) * rows]
        panel.set_yticks([-pitch_mm * (index % rows) for index in shown], list(map(str, shown)))
        panel.set(xlabel="frame", ylim=(-pitch_mm * (rows - 0.9), pitch_mm))
    panels[0].set_ylabel(f"location\n(strips of {pitch_mm:.0f} mm, inspiration up)")
    lines = {line.get_label(): line for panel in panels for line in panel.lines}
    figure.legend(lines.values(), map(str, lines), loc="outside upper center", ncols=5, frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=90)
