"""The annotation service of one independent reading: the usual one, over the reading's own store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pleura.annotation.catalogue import Catalogue
from pleura.annotation.predictions import Predictor
from pleura.annotation.service import AnnotationService
from pleura.annotation.uploads import Uploads
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.volume import Volume
from pleura.segmentation.prediction import Prediction
from pleura.studies.double_readings import DoubleReading, DoubleReadings
from pleura.studies.reading_store import ReadingStore
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject
from pleura.training.versions import ModelVersions


def reading_service(
    main: AnnotationService, readings: DoubleReadings, reading: DoubleReading
) -> AnnotationService:
    def predictor(store: Studies, catalogue: Catalogue) -> Predictor:
        kind = ReadingPredictor if reading.start == "model" else UnaidedPredictor
        return kind(store, catalogue, main.predictor, ModelVersions(main.studies, fixed=reading.model))

    service = AnnotationService(ReadingStore(readings, reading), make_predictor=predictor)
    # The names of volumes that were loaded by hand are the main folder's.
    service.uploads = Uploads(main.studies, service.catalogue)
    return service


class ReadingPredictor(Predictor):
    """Runs the reading's model in the main predictor's threads. They share motion, which needs no label."""

    def __init__(self, store: Studies, catalogue: Catalogue, main: Predictor, models: ModelVersions) -> None:
        super().__init__(store, catalogue)
        self._models, self.motions = models, main.motions
        self.someone_waits, self._threads = main.someone_waits, main._threads


class UnaidedPredictor(ReadingPredictor):
    """For a reader who starts from nothing: it carries what they have drawn, and proposes nothing else."""

    def segment(self, image: Volume, **options: Any) -> Prediction:
        if not options.get("boxes"):
            raise PleuraError(
                "This independent reading starts from nothing, so the model proposes no outlines. Draw one "
                "phase and submit it; propagation then carries your own outlines to the other phases."
            )
        return super().segment(image, **options)

    def propagating(
        self,
        subject: Subject,
        seeds: Mapping[int, Label],
        phases: Sequence[Phase],
        method: str,
        should_stop: Callable[[], bool] = bool,
    ) -> Iterator[tuple[Phase, Prediction]]:
        drawn = frozenset(structure for seed in seeds.values() for structure in seed.known)
        if not drawn:
            yield from ((phase, Prediction(Label.from_masks({}, phase.grid), {}, {})) for phase in phases)
            return
        for phase, found in super().propagating(subject, seeds, phases, method, should_stop):
            yield phase, replace(
                found,
                label=found.label.only(drawn),
                boxes={one: box for one, box in found.boxes.items() if one in drawn},
                confidence={one: value for one, value in found.confidence.items() if one in drawn},
                flags={one: reasons for one, reasons in found.flags.items() if one in drawn},
            )  # fmt: skip
