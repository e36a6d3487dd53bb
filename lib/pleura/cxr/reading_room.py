"""What a server does for readers: the current model's answers, and the order of each reader's queue."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from pleura.cxr.adjudication import Reads, Status, adjudicate
from pleura.cxr.classifier import KIND, WEIGHTS, Classifier
from pleura.cxr.collection import Collection, Image
from pleura.cxr.labels import EQUIVOCAL, Answer
from pleura.cxr.preprocessing import read_film
from pleura.cxr.reads import ReadLog
from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.studies.folder import StudiesFolder, read_json, signature_of
from pleura.training.versions import ModelVersions

logger = logging.getLogger(__name__)

# A film that one more read would decide comes before a new one.
_URGENCY = (Status.WAITING, Status.PROVISIONAL, Status.UNREAD, Status.DECIDED)
_UNREAD, _UNSCORED = adjudicate([]), np.zeros(3)
_QUICK_LOOK_SECONDS = 0.1
_WORTH_WAITING_FOR = 80


class ReadingRoom:
    def __init__(self, folder: StudiesFolder) -> None:
        self.folder = folder
        self.collection = Collection(folder)
        self.log = ReadLog(folder)
        self._model: tuple[str, Classifier] | None = None
        self._loading = threading.Lock()
        # By the model's key and the image's.
        self._scores: dict[tuple[str, str], np.ndarray] = {}
        self._failures: dict[str, str] = {}

    def classifier(self) -> Classifier:
        """The folder's current model, which training or a rollback may have changed."""
        return self._current()[1]

    def probabilities(self, image: Image) -> np.ndarray:
        return self._score(image, *self._current())

    def score_all(self, should_stop: Callable[[], bool]) -> None:
        model = self._current()
        for image in self.usable():
            if should_stop():
                return
            try:
                self._score(image, *model)
            except (PleuraError, OSError) as error:
                self._fail(image, error)

    def usable(self) -> list[Image]:
        return [image for image in self.collection.images.values() if image.key not in self._failures]

    def problems(self) -> list[str]:
        failures = (self._failures.get(image.key) for image in self.collection.images.values())
        return [*self.collection.problems, *filter(None, failures)]

    def queue(self, reader: str, patience_seconds: float) -> list[Image]:
        """The images that the reader has not read, equivocal ones first.

        Every reader is given every image. Those that the model has not reached in time come after.
        """
        self._look()
        model = self._current()[0]
        unscored = sum((model, image.key) not in self._scores for image in self.usable())
        # With many more to go, the few that could be scored meanwhile are not worth the wait.
        deadline = time.monotonic() + patience_seconds * min(1, _WORTH_WAITING_FOR / max(unscored, 1))
        self.score_all(lambda: time.monotonic() > deadline)
        ranked = []
        for position, (image, reads) in enumerate(self._with_reads()):
            if reader not in reads:
                ruling = adjudicate(reads.values()) if reads else _UNREAD
                shares = self._scores.get((model, image.key), _UNSCORED)
                is_clear = shares.argmax() != EQUIVOCAL and ruling.answer is not Answer.EQUIVOCAL
                ranked.append((is_clear, _URGENCY.index(ruling.status), -shares[EQUIVOCAL], position, image))
        return [image for *_, image in sorted(ranked)]

    def worklist(self, reader: str) -> list[dict[str, object]]:
        """Every image, with this reader's own read and nobody else's."""
        self._look()
        return [{"id": image.id, "read": reads.get(reader)} for image, reads in self._with_reads()]

    def count_decided(self) -> int:
        return sum(
            adjudicate(reads.values()).status is Status.DECIDED for _, reads in self._with_reads() if reads
        )

    def _look(self) -> None:
        """A large folder is left to the server's watcher."""
        if self.collection.look_seconds < _QUICK_LOOK_SECONDS:
            self.collection.refresh()

    def _with_reads(self) -> Iterator[tuple[Image, Reads]]:
        reads_of = self.log.of_each()
        for image in self.usable():
            try:
                yield image, reads_of(image)
            except (PleuraError, OSError) as error:
                self._fail(image, error)

    def _fail(self, image: Image, error: Exception) -> None:
        logger.warning("%s is left out: %s", image.id, error)
        self._failures[image.key] = f"{image.id}: {error}"

    def _current(self) -> tuple[str, Classifier]:
        folder = ModelVersions(self.folder, KIND).folder()
        key = signature_of(folder / WEIGHTS)
        with self._loading:
            if not self._model or self._model[0] != key:
                self._model = key, Classifier.load(folder)
            return self._model

    def _score(self, image: Image, model: str, classifier: Classifier) -> np.ndarray:
        if (model, image.key) not in self._scores:
            note = self.folder.cache(f"cxr-scores-{model}") / f"{image.key}.json"
            if not note.exists():
                write_json(note, {"probabilities": classifier.classify([read_film(image.path)])[0].tolist()})
            self._scores[model, image.key] = np.array(read_json(note)["probabilities"])
        return self._scores[model, image.key]
