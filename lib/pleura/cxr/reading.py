"""Blinded reading of a studies folder: each reader's queue, and the model's answers once they have read.

While a reader can still change a read, nothing that they are told depends on whether others agree with it.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from pleura.cxr.adjudication import Reads, RulingStatus, adjudicate
from pleura.cxr.classifier import KIND, Classifier, answer_row
from pleura.cxr.collection import Collection, FilmFile
from pleura.cxr.labels import EQUIVOCAL, Answer, Read
from pleura.cxr.picture_check import UnsuitablePictureError
from pleura.cxr.radiograph import read_radiograph
from pleura.cxr.reads import ReadLog, read_note, write_note
from pleura.cxr.saliency import saliency, saliency_volume
from pleura.cxr.settings import Method
from pleura.errors import PleuraError
from pleura.imaging.volume import Volume
from pleura.studies.folder import StudiesFolder
from pleura.studies.watching import FolderWatcher
from pleura.training.versions import ModelVersions, PinnedModel

# A film that one more read would decide comes before a new one.
_URGENCY = (RulingStatus.WAITING, RulingStatus.PROVISIONAL, RulingStatus.UNREAD, RulingStatus.DECIDED)
# How long a request may spend on films that have no score yet, and how many of them are worth all of it.
_PATIENCE_SECONDS, _WORTH_WAITING_FOR = 2, 80
# A file that could not be read may have been on a share that was away.
_RETRY_SECONDS = 60


class FilmScore(BaseModel, frozen=True):
    """The model's probabilities, or why the picture check refused the film."""

    probabilities: tuple[float, float, float]
    refusal: str

    def answer(self) -> dict[str, Any]:
        if self.refusal:
            raise UnsuitablePictureError(self.refusal)
        return answer_row(np.array(self.probabilities))


_UNSCORED = FilmScore(probabilities=(0, 0, 0), refusal="")


@dataclass(frozen=True)
class _Failure:
    sentence: str
    time: float


class BlindedReading:
    """Safe to share between threads."""

    def __init__(self, folder: StudiesFolder) -> None:
        self.folder = folder
        self.collection = Collection(folder)
        self.log = ReadLog(self.collection)
        self.versions = ModelVersions(folder, KIND)
        # By the model's version and the image's key.
        self._scores: dict[tuple[str, str], FilmScore] = {}
        # Of the files that could not be decoded, by the image's key.
        self._failures: dict[str, _Failure] = {}
        self._model_problem = ""
        self.watcher = FolderWatcher(self.collection.refresh, self.problems)

    def classifier(self) -> Classifier:
        """The folder's current model, which training or a rollback may have changed."""
        return self.versions.pinned().load(Classifier.load)

    def give(self, image_id: str, reader: str, read: Read) -> None:
        self.log.record(self.collection.get(image_id), reader, read)

    def answers(self, image_id: str, reader: str) -> dict[str, Any]:
        """The model's answer, all reads and their ruling. This makes the reader's own read final."""
        image = self.collection.get(image_id)
        self.log.require_read(image, reader)
        answer = self.model_answer(image_id)
        self.log.unblind(image, reader)
        reads = self.log.reads(image)
        ruling = adjudicate(reads.values())
        return answer | {"reads": reads, "ruling": {"status": ruling.status, "label": ruling.answer}}

    def model_answer(self, image_id: str) -> dict[str, Any]:
        """The model's label and probabilities, which are not for a reader's eyes."""
        return self._score(self.collection.get(image_id), self.versions.pinned()).answer()

    def answer_for_file(self, path: Path) -> dict[str, Any]:
        """The same for a film outside the folder."""
        return _scored(path, self.classifier()).answer()

    def evidence(self, image_id: str, reader: str, method: Method, answer: Answer) -> Volume:
        """A saliency map over the image as it is stored. This makes the reader's own read final."""
        image = self.collection.get(image_id)
        self.log.require_read(image, reader)
        classifier, radiograph = self.classifier(), read_radiograph(image.path)
        film, pose = classifier.check.put_right(radiograph)
        evidence = np.rot90(saliency(classifier, film, method, answer), pose.quarter_turns)
        self.log.unblind(image, reader)
        return saliency_volume(radiograph, evidence)

    def catch_up(self, should_stop: Callable[[], bool], *, score: bool = True) -> None:
        """Find the images of detached reads, and score the films that have no score yet."""
        self.log.reattach(should_stop)
        if not score:
            return
        model = self.versions.pinned()
        for image in self.collection.images.values():
            failure = self._failures.get(image.key)
            if (model.version, image.key) in self._scores or (
                failure and time.monotonic() < failure.time + _RETRY_SECONDS
            ):
                continue
            if should_stop() or not self._can_load(model):
                return
            try:
                self._score(image, model)
            except PleuraError as error:
                self._failures[image.key] = _Failure(f"{image.id}: {error}", time.monotonic())

    def usable(self) -> list[FilmFile]:
        return [image for image in self.collection.images.values() if image.key not in self._failures]

    def problems(self) -> list[str]:
        model, reads_of = self.versions.pinned().version, self.log.of_each()
        found = [*self.collection.problems, *self.log.problems(), self._model_problem]
        for image in self.collection.images.values():
            if failure := self._failures.get(image.key):
                found.append(failure.sentence)
            elif refusal := self._scores.get((model, image.key), _UNSCORED).refusal:
                found.append(f"{image.id} has no answer from the model. {refusal}")
            try:
                reads_of(image)
            except PleuraError as error:
                found.append(f"{image.id}: {error}")
        return list(filter(None, found))

    def queue(self, reader: str) -> list[FilmFile]:
        """The images that the reader has not read, those that the model finds equivocal first.

        Every reader is given every image. Those that the model has not reached in time come later, and those
        that the picture check refused come last.
        """
        self._look()
        model = self.versions.pinned().version
        # With many more to go, the few that could be scored meanwhile are not worth the wait.
        self.catch_up(after(_PATIENCE_SECONDS * min(1, _WORTH_WAITING_FOR / max(self.count_unscored(), 1))))
        ranked = []
        for position, (image, reads) in enumerate(self._with_reads()):
            if reader not in reads:
                score = self._scores.get((model, image.key), _UNSCORED)
                doubt = score.probabilities[EQUIVOCAL]
                is_clear = doubt <= max(score.probabilities[:EQUIVOCAL])
                urgency = _URGENCY.index(adjudicate(reads.values()).status if reads else RulingStatus.UNREAD)
                ranked.append((bool(score.refusal), is_clear, urgency, -doubt, position, image))
        return [image for *_, image in sorted(ranked)]

    def unread(self, reader: str) -> list[FilmFile]:
        self._look()
        return [image for image, reads in self._with_reads() if reader not in reads]

    def count_unscored(self) -> int:
        model = self.versions.pinned().version
        return sum((model, image.key) not in self._scores for image in self.usable())

    def worklist(self, reader: str) -> list[dict[str, object]]:
        """Every image, with this reader's own read and nobody else's."""
        self._look()
        return [{"id": image.id, "read": reads.get(reader)} for image, reads in self._with_reads()]

    def read_twice(self) -> list[str]:
        """The ids that two readers have read. Whether they agree would give one's read away to the other."""
        return [image.id for image, reads in self._with_reads() if len(reads) > 1]

    def _look(self) -> None:
        self.watcher.look_if_quick()
        self.log.reattach(after(_PATIENCE_SECONDS))

    def _with_reads(self) -> Iterator[tuple[FilmFile, Reads]]:
        reads_of = self.log.of_each()
        for image in self.usable():
            try:
                reads = reads_of(image)
            except PleuraError:
                # `problems` lists it.
                continue
            yield image, reads

    def _can_load(self, model: PinnedModel) -> bool:
        """Reading goes on without a model."""
        try:
            model.load(Classifier.load).require_trained()
        except PleuraError as error:
            self._model_problem = f"Films are not being scored. {error}"
            return False
        self._model_problem = ""
        return True

    def _score(self, image: FilmFile, model: PinnedModel) -> FilmScore:
        if (model.version, image.key) not in self._scores:
            note = self.folder.private / "cache" / f"cxr-scores-{model.version}" / f"{image.key}.json"
            try:
                score = FilmScore.model_validate(read_note(note))
            except ValidationError:
                score = _scored(image.path, model.load(Classifier.load))
                write_note(note, score.model_dump())
            self._scores[model.version, image.key] = score
            self._failures.pop(image.key, None)
        return self._scores[model.version, image.key]


def _scored(path: Path, classifier: Classifier) -> FilmScore:
    try:
        film, _ = classifier.check.put_right(read_radiograph(path))
    except UnsuitablePictureError as error:
        return _UNSCORED.model_copy(update={"refusal": str(error)})
    return FilmScore(probabilities=classifier.classify([film])[0].tolist(), refusal="")


def after(seconds: float) -> Callable[[], bool]:
    """A function that is true once this time has passed."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline
