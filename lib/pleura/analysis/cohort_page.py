"""The cohort's page: a sortable list of visits, and the change between them. It needs no network."""

import base64
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pleura.analysis.cohort import MAIN_FIGURES, Change, ZScores, mean_change, outliers, to_last_visits
from pleura.analysis.pages import TEMPLATES, render, svg_url
from pleura.analysis.visits import Visit, named_flags

# Okabe and Ito's, which colour-blind readers tell apart.
_GROUP_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def write_cohort_page(
    path: Path,
    *,
    visits: Sequence[Visit],
    changes: Sequence[Change],
    scores: ZScores,
    columns: Sequence[str],
    notes: Sequence[str],
    failures: Sequence[str],
) -> None:
    """`columns` are those of the lab's table, and `notes` what did not match in it."""
    outlying = outliers(visits, scores)
    unusual = {subject for subject, _ in outlying}
    shown = [change for change in changes if change.figure in MAIN_FIGURES]
    pairs: dict[tuple[Visit, Visit], dict[str, Change]] = defaultdict(dict)
    for change in shown:
        pairs[change.first, change.later][change.figure] = change
    by_group = defaultdict(list)
    for change in to_last_visits(shown):
        by_group[change.first.group, change.figure].append(change)
    colours = dict(zip(sorted({group for group, _ in by_group}), itertools.cycle(_GROUP_COLOURS)))
    script = (TEMPLATES / "cohort_sorting.js").read_text(encoding="utf-8")
    render(
        "cohort_page.html",
        path,
        visits=sorted(visits, key=lambda visit: (not visit.flags, visit.subject not in unusual)),
        headings=MAIN_FIGURES,
        columns=[column for column in columns if column != "visit"],
        scores=scores,
        outliers=outlying,
        pairs=pairs,
        flags_of=_flags_of,
        means={key: mean_change(found) for key, found in by_group.items()},
        colours=colours,
        plots=_paired_plots(by_group, colours) if by_group else None,
        notes=notes,
        failures=failures,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _flags_of(changes: Iterable[Change]) -> str:
    return named_flags(reading for change in changes for reading in (change.before, change.after))


def _paired_plots(by_group: Mapping[tuple[str, str], Sequence[Change]], colours: Mapping[str, str]) -> str:
    figure = Figure((12, 5.6))
    figure.subplots_adjust(0.05, 0.06, 0.99, 0.94, wspace=0.3, hspace=0.35)
    for panel, (name, heading) in zip(figure.subplots(2, 4).flat, MAIN_FIGURES.items(), strict=True):
        for group, colour in colours.items():
            # One line with gaps draws much faster than a line for each person.
            values = [(c.before.value, c.after.value, np.nan) for c in by_group.get((group, name), ())]
            opacity = float(np.clip(3 / np.sqrt(len(values) + 1), 0.3, 0.9))
            places = [0, 1, np.nan] * len(values)
            panel.plot(places, np.ravel(values), "o-", color=colour, alpha=opacity, linewidth=1, markersize=3)
        panel.set_title(heading, fontsize="medium")
        panel.set(xticks=[0, 1], xticklabels=["first visit", "last visit"], xlim=(-0.3, 1.3))
        panel.spines[["top", "right"]].set_visible(False)
    return svg_url(figure)
