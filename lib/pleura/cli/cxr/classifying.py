"""The tasks of `cxr classify`. A process keeps its model between tasks."""

from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from pleura.batch.tasks import Task
from pleura.cxr.classifier import Classifier, answer_row
from pleura.cxr.preprocessing import read_film
from pleura.studies.folder import signature_of
from pleura.training.versions import PinnedModel


@lru_cache(maxsize=1)
def classifier_of(model: PinnedModel) -> Classifier:
    return Classifier.load(model.folder)


def classifying(model: PinnedModel, file: Path) -> Task:
    signature = None
    # Reading it will say what is wrong.
    with suppress(OSError):
        signature = signature_of(file)
    return Task(str(file), partial(_classify, model, file.absolute()), (model, file.absolute(), signature))


def _classify(model: PinnedModel, file: Path) -> dict[str, object]:
    return answer_row(classifier_of(model).classify([read_film(file)])[0])
