"""The tasks of `segment` and `propagate`. A process keeps its model and its latest cycle between tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from pleura.batch.tasks import Task
from pleura.cli.output import remarks
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.overlay import draw_overlay
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import write_field
from pleura.motion.propagation import Propagation
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.subjects import Phase
from pleura.training.versions import PinnedModel


@lru_cache(maxsize=1)
def segmenter_of(model: PinnedModel) -> Segmenter:
    return Segmenter.load(model.folder)


def segmenting(model: PinnedModel, phase: Phase, label: Path, overlay: Path | None) -> Task:
    outputs = tuple(path.absolute() for path in (label, overlay) if path)
    return Task(
        phase.id, partial(_segment, model, phase, *outputs), ("segment", model, *_marks(phase)), outputs
    )


def _segment(model: PinnedModel, phase: Phase, label: Path, overlay: Path | None = None) -> str:
    image = phase.read()
    prediction = segmenter_of(model).segment(image)
    write_label(prediction.label, label)
    if overlay:
        draw_overlay(image, prediction.label, overlay)
    return remarks(prediction)


@dataclass(frozen=True)
class SeededCycle:
    """A subject's phases, and how to read the labels of some. Equal if their `inputs` are."""

    inputs: tuple[object, ...]
    model: PinnedModel
    method: str
    phases: Sequence[Phase] = field(compare=False, repr=False)
    seeds: Mapping[int, Callable[[], Label]] = field(compare=False, repr=False)


def propagating(
    model: PinnedModel,
    method: str,
    phases: Sequence[Phase],
    seeds: Mapping[int, tuple[object, Callable[[], Label]]],
    labels: Mapping[str, Path],
    fields: Mapping[str, Path],
) -> Iterator[Task]:
    """Each seed comes with a mark that changes when it does. Only phases with a path get that file."""
    inputs = (*map(_marks, phases), *((number, mark) for number, (mark, _) in seeds.items()))
    cycle = SeededCycle(inputs, model, method, phases, {number: read for number, (_, read) in seeds.items()})
    for number, phase in enumerate(phases):
        label, motion = (
            paths[phase.id].absolute() if phase.id in paths else None for paths in (labels, fields)
        )
        outputs = tuple(path for path in (label, motion) if path)
        yield Task(phase.id, partial(_propagate, cycle, number, label, motion), (cycle, number), outputs)


def _propagate(seeded: SeededCycle, number: int, label: Path | None, motion: Path | None) -> str:
    propagation = _propagation(seeded)
    prediction = propagation.predict(number)
    if label:
        write_label(prediction.label, label)
    if motion:
        [seed] = seeded.seeds
        write_field(propagation.cycle.motion(number, seed), seeded.phases[number].grid, motion)
    return remarks(prediction)


@lru_cache(maxsize=1)
def _propagation(seeded: SeededCycle) -> Propagation:
    seeds = {number: read() for number, read in seeded.seeds.items()}
    cycle = Cycle(seeded.phases, lambda phase: phase.read())
    return Propagation(segmenter_of(seeded.model), cycle, seeds, seeded.method)


def _marks(phase: Phase) -> tuple[object, ...]:
    return phase.id, phase.files[0], phase.signature
