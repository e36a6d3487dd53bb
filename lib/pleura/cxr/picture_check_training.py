"""Training the picture check from frontal films and CTs alone: every other kind of picture is simulated."""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from pleura.batch.tasks import TaskRunner
from pleura.cxr.examples import Assumptions, digest_of, read_cases, read_examples
from pleura.cxr.picture_check import (
    CHECK_WEIGHTS,
    LATERAL,
    OTHER,
    POSES,
    PictureCheck,
    check_input,
    check_network,
)
from pleura.cxr.projections import CtScan
from pleura.cxr.simulated_processing import as_bytes, as_from_elsewhere, smooth_field
from pleura.cxr.training import FilmRun, batch_generator, resumable_run
from pleura.errors import PleuraError
from pleura.networks.runtime import device, placed, save_weights
from pleura.training import ranks
from pleura.training.loop import Progress

SIDE = 96
BATCH = 64
LEARNING_RATE = 3e-3
PROJECTIONS_A_VIEW = 40
# Simulating a picture costs more than learning from it, so each is drawn a few times, in other poses.
NEW_A_STEP, KEPT = 24, 4096
BENDING = 0.02

Picture = Callable[[np.random.Generator], np.ndarray]


def write_picture_check(
    table: Path,
    cts: Sequence[Path],
    folder: Path,
    steps: int,
    runner: TaskRunner,
    on_progress: Callable[[Progress], None],
) -> Path:
    """Train on a table's films and these CTs, and return the file that was written in `folder`."""
    scans = [CtScan(path) for path in cts]
    cases = read_cases(
        read_examples(table, labelled=False), runner, Assumptions(own_patients=True, upright=True)
    )
    if not cases:
        raise PleuraError(f"No film of {table} can be read.")
    with resumable_run(folder, "imagenet", None, 0, on_progress, of_model=False) as run:
        check = train_picture_check([case.film for case in cases], scans, run, steps)
        ranks.from_leader(lambda: save_weights(check.network, folder / CHECK_WEIGHTS))
    return folder / CHECK_WEIGHTS


def train_picture_check(
    films: Sequence[np.ndarray], scans: Sequence[CtScan], run: FilmRun, steps: int
) -> PictureCheck:
    """`films` are upright and frontal. At least one of the scans shows the whole chest."""
    torch.manual_seed(run.seed)
    name = run.key([digest_of(film) for film in films], [digest_of(scan.units) for scan in scans], steps)
    random = batch_generator(run, name)
    pictures = SimulatedPictures(films, scans, random)
    network = placed(check_network())

    def next_loss() -> torch.Tensor:
        drawn, classes = zip(*pictures.batch(random), strict=True)
        return functional.cross_entropy(network(check_input(list(drawn))), torch.tensor(classes).to(device()))

    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.05, fused=True)
    run.stage(name, (0, 1), network, next_loss, [optimiser], steps=steps)
    return PictureCheck(network)


class SimulatedPictures:
    """Draws pictures with their class in the picture check."""

    def __init__(
        self, films: Sequence[np.ndarray], scans: Sequence[CtScan], random: np.random.Generator
    ) -> None:
        chests = [scan for scan in scans if scan.shows_chest]
        if not chests:
            raise PleuraError("The picture check needs a CT of the whole chest, to learn lateral views from.")

        def projections(of: Sequence[CtScan], low: float, high: float) -> list[np.ndarray]:
            views = range(PROJECTIONS_A_VIEW)
            return [scan.projection(random.uniform(low, high), SIDE, random) for scan in of for _ in views]

        self._film = _one_of([cv2.resize(film, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for film in films])
        self._side_view = _one_of(projections(chests, 75, 105))
        elsewhere = projections([scan for scan in scans if scan not in chests], 0, 180)
        elsewhere += [scan.section(SIDE, random) for scan in scans for _ in range(PROJECTIONS_A_VIEW // 2)]
        # Projections stand among the frontal films too, or their smoothness would give a lateral away.
        sources: list[tuple[Picture, int, float]] = [
            (self._film, 0, 0.54),
            (_one_of(projections(chests, -12, 12)), 0, 0.04),
            (_drawn_lungs, 0, 0.02),
            (self._side_view, LATERAL, 0.05),
            (self._textured_side_view, LATERAL, 0.08),
            (self._one_lung, LATERAL, 0.05),
            (_one_of(elsewhere), OTHER, 0.06),
            (self._detail, OTHER, 0.04),
            (_shapes, OTHER, 0.07),
            (_clouds, OTHER, 0.05),
        ]
        self._sources, self._chances = sources, [chance for *_, chance in sources]
        self._recent: deque[tuple[np.ndarray, int, bool]] = deque(maxlen=KEPT)

    def batch(self, random: np.random.Generator) -> list[tuple[np.ndarray, int]]:
        for index in random.choice(len(self._sources), NEW_A_STEP, p=self._chances):
            source, kind, _ = self._sources[index]
            picture = _reframed(source(random), random)
            picture = as_from_elsewhere(picture, random) if random.random() < 0.8 else picture
            self._recent.append((picture, kind, source is _drawn_lungs))
        return [
            _posed(*self._recent[index], random) for index in random.integers(len(self._recent), size=BATCH)
        ]

    def _one_lung(self, random: np.random.Generator) -> np.ndarray:
        """Half a frontal film, widened, has a lateral's layout: one lung field with the spine behind it."""
        half = self._film(random)[:, :: random.choice((-1, 1))][:, : int(SIDE * random.uniform(0.5, 0.58))]
        return cv2.resize(np.ascontiguousarray(half), (SIDE, SIDE))

    def _textured_side_view(self, random: np.random.Generator) -> np.ndarray:
        """A projection with the ribs and vessels of a real lung."""
        lung = self._one_lung(random).astype(np.float32)
        detail = lung - random.uniform(0.6, 1) * cv2.blur(lung, (13, 13))
        return as_bytes(
            0.8 * self._side_view(random) + random.uniform(0.5, 1.2) * (detail - detail.mean()) + 25
        )

    def _detail(self, random: np.random.Generator) -> np.ndarray:
        """A shoulder, some ribs or the upper abdomen: a radiograph, but not of a chest."""
        side = int(SIDE * random.uniform(0.2, 0.4))
        top, left = random.integers(SIDE - side, size=2)
        part = self._film(random)[top : top + side, left : left + side]
        return cv2.equalizeHist(cv2.resize(part, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC))


def _posed(
    picture: np.ndarray, kind: int, is_drawing: bool, random: np.random.Generator
) -> tuple[np.ndarray, int]:
    pose = int(random.integers(len(POSES))) if random.random() < (0.25 if kind == LATERAL else 0.6) else 0
    if is_drawing:
        # It has no up or down.
        pose -= POSES[pose].quarter_turns
    return POSES[pose].applied(picture[:, :: 1 if random.random() < 0.5 else -1], 255), kind or pose


def _one_of(pictures: Sequence[np.ndarray]) -> Picture:
    return lambda random: pictures[random.integers(len(pictures))]


def _reframed(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Tilted, zoomed, stretched, shifted and bent at random."""
    linear = cv2.getRotationMatrix2D((0, 0), random.normal(0, 6), random.uniform(0.72, 1.22))[:, :2]
    linear = linear * random.uniform(0.85, 1.15, 2)
    places = (_PLACES @ linear.T + SIDE * (0.5 + random.uniform(-0.08, 0.08, 2))).astype(np.float32)
    columns, rows = (places[..., axis] + BENDING * SIDE * smooth_field(SIDE, 4, random) for axis in (0, 1))
    border = cv2.BORDER_REPLICATE if random.random() < 0.5 else cv2.BORDER_CONSTANT
    return cv2.remap(picture, columns, rows, cv2.INTER_LINEAR, borderMode=border)


_PLACES = np.dstack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))) - SIDE / 2


def _drawn_lungs(random: np.random.Generator) -> np.ndarray:
    """Two dark ovals, as in a phantom, with which people try a new installation."""
    picture = np.full((SIDE, SIDE), 180, np.uint8)
    row, apart, *radii = (SIDE * random.uniform((0.42, 0.18, 0.11, 0.25), (0.55, 0.24, 0.16, 0.35))).astype(
        int
    )
    for column in (SIDE // 2 - apart, SIDE // 2 + apart):
        cv2.ellipse(picture, (int(column), int(row)), tuple(map(int, radii)), 0, 0, 360, [40], -1)
        if random.random() < 0.4:
            centre = (int(column), int(row + random.integers(-12, 12)))
            cv2.circle(picture, centre, int(random.integers(5, 12)), [int(random.integers(120, 230))], -1)
    grain = random.choice((0, 2, 5)) * random.standard_normal(picture.shape)
    return as_bytes(cv2.GaussianBlur(picture, (0, 0), 1) + grain)


def _shapes(random: np.random.Generator) -> np.ndarray:
    """Overlapping ovals, bars and boxes, which stand for photographs, limbs, charts and pages."""
    picture = np.full((SIDE, SIDE), random.choice((0, 0, 128, 255)), np.uint8)
    for reach in np.sort(random.uniform(0.2, 1, int(2 ** random.uniform(0, 5.5))) ** 3)[::-1]:
        centre = random.normal(SIDE / 2, SIDE / 4 * (1.2 - reach), 2).tolist()
        size = (SIDE * (0.1 + reach) * random.uniform((0.1, 0.6), 1.2)).tolist()
        box, level = (
            (centre, size, float(random.uniform(0, 180) * random.integers(2))),
            int(random.integers(256)),
        )
        if random.random() < 0.6:
            cv2.ellipse(picture, box, [level], -1)
        else:
            cv2.fillConvexPoly(picture, cv2.boxPoints(box).astype(np.int32), [level])
    shading = 1 + random.uniform(0, 0.25) * smooth_field(SIDE, int(random.integers(3, 30)), random)
    return as_bytes(cv2.GaussianBlur(picture, (0, 0), random.uniform(0.3, 2.5)) * shading)


def _clouds(random: np.random.Generator) -> np.ndarray:
    """Noise, from a smooth slope to plain grain."""
    falloff = random.uniform(-1, 2)
    noise = np.sum([smooth_field(SIDE, n, random) / n**falloff for n in (2, 4, 8, 16, 32, SIDE)], axis=0)
    return as_bytes(128 + 50 * (noise - np.mean(noise)) / np.std(noise))
