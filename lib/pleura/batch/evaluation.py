"""Scoring a model, another tool's masks or the paper's experiments on a studies folder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from pleura.analysis.evaluation import SCORE_COLUMNS, Score, compare_pairs, score, summarise
from pleura.batch.own_masks import with_own_masks
from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.files import shipped_model
from pleura.imaging.formats import extension_of
from pleura.imaging.label_files import read_label
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.store import Studies
from pleura.tables import write_table
from pleura.training import experiments
from pleura.training.examples import Example
from pleura.training.loop import Progress
from pleura.training.recipes import DEFAULT_MINUTES, recipe_named
from pleura.training.run import Run
from pleura.training.split import TrainingImages
from pleura.training.versions import RECORD_FILE, model_folder, read_record

REPEAT = "repeat"


# Opens a display of progress, and gives the function that updates it.
ProgressDisplay = Callable[[], AbstractContextManager[Callable[[Progress], None]]]


class Evaluation:
    """The truth is the folder's edited and reviewed organs. Each `of_` method adds rows for `write`."""

    def __init__(
        self,
        studies: Studies,
        runner: TaskRunner,
        *,
        on_note: Callable[[str], None] = lambda sentence: None,
        on_summary: Callable[[str, Sequence[Mapping[str, Any]]], None] = lambda scenario, rows: None,
    ) -> None:
        self._studies, self._runner = studies, runner
        self._on_note, self._on_summary = on_note, on_summary
        self._cycles = experiments.traced_cycles(studies, runner.failures)
        self._summary: list[dict[str, object]] = []
        self._cases: list[dict[str, object]] = []

    def of_model(self, model: Path | None) -> None:
        segmenter = self._unbiased(model)
        traced = {
            one for cycle in self._cycles for example in cycle.examples.values() for one in example.traced
        }
        if unlearnt := sorted(one.key for one in traced - segmenter.proposable):
            self._on_note(f"Left out, because the model has not learnt them: {', '.join(unlearnt)}.")

        def score_model(example: Example) -> list[Score]:
            return [
                one for one in experiments.score_segmentation(segmenter, example) if one.organ not in unlearnt
            ]

        self._score_all("all", score_model)

    def of_masks(self, folder: Path) -> None:
        files = {
            file.name[: -len(extension)]: file
            for file in folder.iterdir()
            if (extension := extension_of(file.name))
        }

        def score_file(example: Example) -> list[Score]:
            if example.id not in files:
                raise PleuraError(f"{folder} has no label file of this name.")
            truth = example.read()[1]
            structures = self._studies.structures
            label = read_label(files[example.id], truth.grid, structures=structures, ignore_unknown=True)
            return score(example.id, truth, with_own_masks(label, folder, example.id, structures))

        self._score_all("masks", score_file)

    def of_scenarios(
        self,
        names: Sequence[str],
        model: Path | None,
        minutes: float | None,
        recipe: tuple[str, str],
        method: str,
        training_progress: ProgressDisplay = lambda: nullcontext(lambda progress: None),
    ) -> None:
        names = [name.upper() if len(name) == 1 else name.lower() for name in names]
        if unknown := set(names) - {*experiments.SCENARIOS, REPEAT}:
            raise PleuraError(
                f"Unknown scenario {min(unknown)}. Choose {', '.join(experiments.SCENARIOS)} or {REPEAT}."
            )
        train, segmenter = recipe_named(*recipe), self._unbiased(model)
        tested = {name: experiments.tested_cycles(name, self._cycles) for name in names if name != REPEAT}
        if REPEAT in names:
            self._of_repeats(segmenter)
        if tested and minutes != 0:
            self._studies.people.check()
            people = experiments.training_people(self._cycles)
            examples = [
                cycle.examples[cycle.ends[experiments.EI]] for cycle in self._cycles if cycle.person in people
            ]
            with training_progress() as show:
                run = Run(minutes or DEFAULT_MINUTES[recipe[0]], on_progress=show)
                segmenter = Segmenter(train(segmenter.model, examples, run))
        for name, cycles in tested.items():
            work = partial(experiments.score_scenario, name, segmenter, method=method)
            self._add(name, self._runner.map(work, cycles, name=attrgetter("subject.id")))

    def write(self, path: Path) -> None:
        write_table(path, list({column: None for row in self._summary for column in row}), self._summary)
        write_table(path.with_name(f"{path.stem}_cases.csv"), ("scenario", *SCORE_COLUMNS), self._cases)

    def _unbiased(self, model: Path | None) -> Segmenter:
        """The model, after setting aside the people whom it or its forerunners learnt from."""
        folder = model_folder(model)
        learnt, person = TrainingImages.of([folder], self._studies), self._studies.person
        scored = {cycle.person for cycle in self._cycles}
        candidates = [subject for subject in self._studies.subjects if person(subject) in scored]
        seen = {person(subject) for subject in candidates if learnt.include(self._studies, [subject])}
        if learnt:
            self._studies.people.check()
        if seen == scored:
            raise PleuraError(
                "This model was trained on everyone in the folder, so nobody is left to score it on."
            )
        if seen:
            self._cycles = [cycle for cycle in self._cycles if cycle.person not in seen]
            people = "1 person" if len(seen) == 1 else f"{len(seen)} people"
            self._on_note(f"Left out, because the model was trained on them: {people}.")
        segmenter = Segmenter.load(folder)
        if read_record(folder) is None and not folder.samefile(shipped_model("dmri")):
            self._on_note(
                f"The model has no readable {RECORD_FILE} to tell whom it was trained on, so everyone is "
                "scored. If it learnt from any of these people, the scores are too high."
            )
        return segmenter

    def _score_all(self, name: str, work: Callable[[Example], list[Score]]) -> None:
        examples = [example for cycle in self._cycles for example in cycle.examples.values()]
        self._add(name, self._runner.map(work, examples, name=attrgetter("id"), unit="image"))

    def _of_repeats(self, segmenter: Segmenter) -> None:
        if not (repeats := list(experiments.repeat_scans(self._cycles))):
            raise PleuraError(
                "No person has two labelled subjects. Give repeat scans one code in people.json."
            )

        def paired(pair: tuple[Example, Example]) -> list[tuple[Score, Score]]:
            first, second = (experiments.score_segmentation(segmenter, example) for example in pair)
            return [(one, other) for one in first for other in second if one.organ == other.organ]

        pairs = [
            pair
            for found in self._runner.map(paired, repeats, name=lambda pair: pair[0].id)
            for pair in found
        ]
        self._add(REPEAT, pairs, compare_pairs(pairs))

    def _add(
        self, name: str, groups: Sequence[Sequence[Score]], summary: list[dict[str, object]] | None = None
    ) -> None:
        scores = [one for group in groups for one in group]
        summary = summary or summarise(scores)
        self._cases += [{"scenario": name} | asdict(one) for one in scores]
        self._summary += [{"scenario": name} | row for row in summary]
        if summary:
            self._on_summary(name, summary)
