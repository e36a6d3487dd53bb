"""Where on a film the evidence for an answer lies: Grad-CAM and occlusion."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from pleura.batch.tasks import TaskRunner
from pleura.cxr.classifier import Classifier
from pleura.cxr.labels import ANSWERS, Answer
from pleura.cxr.picture_check import UPRIGHT
from pleura.cxr.preprocessing import SIZE, to_film
from pleura.cxr.radiograph import CORONAL, Radiograph, read_radiograph
from pleura.cxr.settings import Method
from pleura.errors import PleuraError
from pleura.files import replacing
from pleura.imaging.formats import write_volume
from pleura.imaging.volume import Volume
from pleura.studies.results import ResultFolder, ResultSource

PATCH, STRIDE = 64, 24
# As dark as aerated lung. The usual grey patch would itself look like an opacity.
PATCH_LEVEL = 50
PICTURE_SIDE = 768
# Grad-CAM leaves out the head's bias, so its zero is arbitrary, and half a chest lies above it.
# Its map starts instead at the level that this share of the cells exceeds.
SHOWN_SHARE = 0.2


def saliency(
    classifier: Classifier, film: np.ndarray, method: Method, answer: Answer = Answer.PRESENT
) -> np.ndarray:
    """A map over the film, scaled to a peak of 1. Occlusion is negative where hiding favours the answer."""
    index = ANSWERS.index(answer)
    if index >= classifier.network.architecture.classes:
        raise PleuraError("This model's equivocal answer is doubt between the other two: explain those.")
    evidence = (_gradcam if method is Method.GRADCAM else _occlusion)(classifier, film, index)
    return evidence / max(float(np.abs(evidence).max()), 1e-12)


def _log_odds(logits: torch.Tensor, index: int) -> torch.Tensor:
    others = [column for column in range(logits.shape[1]) if column != index]
    return logits[:, index] - logits[:, others].logsumexp(dim=1)


def _gradcam(classifier: Classifier, film: np.ndarray, index: int) -> np.ndarray:
    features = classifier.features([film]).float().requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(
            _log_odds(classifier.network.decide(features).classes, index), features
        )
    cells = (gradient.mean(dim=(2, 3), keepdim=True) * features.detach()).sum(dim=1)[0].cpu().numpy()
    cells -= np.quantile(cells, 1 - SHOWN_SHARE)
    return np.maximum(cv2.resize(cells, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC), 0)


def _occlusion(classifier: Classifier, film: np.ndarray, index: int) -> np.ndarray:
    spans = [slice(start, start + PATCH) for start in range(0, SIZE - PATCH + 1, STRIDE)]
    patches = list(itertools.product(spans, spans))
    films = [film, *(film.copy() for _ in patches)]
    for hidden, patch in zip(films[1:], patches, strict=True):
        hidden[patch] = PATCH_LEVEL
    whole, *without = _log_odds(torch.from_numpy(classifier.logits(films)), index).tolist()
    drop, count = np.zeros((2, SIZE, SIZE), np.float32)
    for patch, odds in zip(patches, without, strict=True):
        drop[patch] += whole - odds
        count[patch] += 1
    return cv2.GaussianBlur(drop / count, (0, 0), STRIDE / 4)


def saliency_volume(radiograph: Radiograph, evidence: np.ndarray) -> Volume:
    """The map as a coronal slice that covers `radiograph.volume()` edge to edge."""
    zoom = np.array([*np.divide(radiograph.pixels.shape, evidence.shape)[::-1], 1])
    to_pixels = np.diag([*zoom, 1])
    to_pixels[:3, 3] = (zoom - 1) / 2
    return Volume(evidence.T[..., None].astype(np.float32), CORONAL @ to_pixels)


def explain_files(
    files: Sequence[Path],
    classifier: Classifier,
    methods: Sequence[Method],
    answer: Answer,
    folder: Path,
    runner: TaskRunner,
    *,
    check: bool = True,
) -> int:
    """Write `<stem>_image.nrrd`, `<stem>_<method>.png` and `.nrrd` for each file; count those done."""
    names, results = Counter(file.stem.casefold() for file in files), ResultFolder(folder)

    def explain(file: Path) -> None:
        if names[file.stem.casefold()] > 1:
            raise PleuraError("Another image has the same name, so their maps would overwrite each other.")
        radiograph = read_radiograph(file)
        pose = classifier.check.pose_of(to_film(radiograph)) if check else UPRIGHT
        radiograph = Radiograph(pose.undone(radiograph.pixels, 1))
        maps = {method: saliency(classifier, to_film(radiograph), method, answer) for method in methods}
        image = folder / f"{file.stem}_image.nrrd"
        paths = {
            method: [folder / f"{file.stem}_{method}.{end}" for end in ("png", "nrrd")] for method in maps
        }
        with results.writing(ResultSource.of([file]), image, *itertools.chain(*paths.values())):
            write_volume(radiograph.volume(), image)
            for method, (picture, overlay) in paths.items():
                draw_saliency(radiograph, maps[method], picture)
                write_volume(saliency_volume(radiograph, maps[method]), overlay)

    return len(runner.map(explain, files, unit="film"))


def draw_saliency(radiograph: Radiograph, evidence: np.ndarray, path: Path) -> None:
    """A PNG of the radiograph, with evidence for the answer in orange and against it in blue."""
    zoom = PICTURE_SIDE / max(radiograph.pixels.shape)
    grey = cv2.resize(radiograph.pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)[..., None]
    heat = cv2.resize(evidence, grey.shape[1::-1])[..., None]
    cover = 0.5 * np.abs(heat)
    blue_green_red = 255 * grey * (1 - cover) + np.where(heat > 0, (0, 110, 255), (255, 130, 0)) * cover
    with replacing(path) as partial:
        partial.write_bytes(cv2.imencode(".png", blue_green_red.astype(np.uint8))[1].tobytes())
