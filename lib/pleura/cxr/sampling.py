"""Class-balanced batches of augmented films."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from pleura.cxr.augmentation import FilmSample, augmented, opacity_of
from pleura.cxr.examples import FilmCase, classes_of
from pleura.cxr.labels import Read
from pleura.cxr.preprocessing import SIZE
from pleura.cxr.settings import Head, Recipe
from pleura.networks.runtime import device


class SoftLabel(NamedTuple):
    """A teacher's probabilities of opacity, which stand in for a film's label."""

    lungs: np.ndarray  # the patient's right, then left
    opacity: np.ndarray  # (8, 8)


class FilmBatch(NamedTuple):
    images: torch.Tensor
    opacity: torch.Tensor
    lungs: torch.Tensor
    classes: torch.Tensor
    # False for a film with a soft label, whose class only decides how often it is drawn.
    has_class: torch.Tensor


class FilmSampler:
    """Draws each class equally often. For the lungs head, one-sided films are a class of their own.

    If the recipe `evens_views`, each view and each source of labels within a class is drawn by the square
    root of its number of films. The view then says less of the class, and weak labels do not drown readers'.
    """

    def __init__(
        self, cases: Sequence[FilmCase], recipe: Recipe, soft: Mapping[str, SoftLabel] | None = None
    ) -> None:
        """`soft` labels are by the film's digest."""
        self._cases, self._recipe, self._soft = cases, recipe, soft or {}
        self._classes = classes_of(cases)
        one_sided = [recipe.head is Head.LUNGS and c.example.read in {Read.LEFT, Read.RIGHT} for c in cases]
        groups = 2 * self._classes + np.array(one_sided)
        parts = [
            (group, case.example.view, bool(case.example.findings), case.digest in self._soft)
            if recipe.evens_views
            else group
            for group, case in zip(groups, cases, strict=True)
        ]
        sizes = Counter(parts)
        weights = np.array([sizes[part] for part in parts]) ** -0.5
        self._chances = weights / np.bincount(groups, weights)[groups] / len(set(groups))

    def batch(self, random: np.random.Generator) -> FilmBatch:
        drawn = random.choice(len(self._cases), self._recipe.batch, p=self._chances)
        cases = [self._cases[index] for index in drawn]
        samples = [augmented(self._sample(case), random, self._recipe.elsewhere_share) for case in cases]
        columns = [np.stack([getattr(s, part) for s in samples]) for part in ("film", "opacity", "lungs")]
        columns += [self._classes[drawn], np.array([case.digest not in self._soft for case in cases])]
        return FilmBatch(*(torch.from_numpy(column).to(device()) for column in columns))

    def _sample(self, case: FilmCase) -> FilmSample:
        if soft := self._soft.get(case.digest):
            return FilmSample(case.film, cv2.resize(soft.opacity, (SIZE, SIZE)), soft.lungs)
        read = case.example.read
        lungs = np.array((read and read.lungs) or (np.nan, np.nan), np.float32)
        return FilmSample(case.film, opacity_of(case.example.boxes, lungs), lungs)
