"""Both readings of a subject as files, with a page that shows where they differ."""

from collections.abc import Sequence
from pathlib import Path

from pleura.analysis.agreement_pages import write_differences_page
from pleura.imaging.label_files import write_label
from pleura.studies.double_readings import DoubleReading, DoubleReadings
from pleura.studies.provenance import state_notes
from pleura.studies.reading_pairs import ReadingPair, first_readers


def write_comparison(
    readings: DoubleReadings, reading: DoubleReading, pairs: Sequence[ReadingPair], output: Path
) -> Path:
    """Returns the page's path."""
    for pair in pairs:
        for side, saved in (("first", pair.first), ("second", pair.second)):
            notes = state_notes(saved.label, saved.version.states)
            write_label(saved.label, output / f"{pair.phase.id}_{side}.seg.nrrd", notes=notes)
    write_differences_page(
        page := output / "differences.html",
        f"{readings.subject_id(reading)}: reading {reading.id}",
        (first_readers(pairs), reading.reader),
        ((readings.studies.image(pair.phase), pair.labels()) for pair in pairs),
    )
    return page
