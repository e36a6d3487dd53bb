"""How a fine body looks in one scan: each tissue's signal and texture, its diseases, and its label."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch.nn import functional

from pleura.imaging.organs import INNER_ORGANS, KIDNEYS, LUNGS, Organ
from pleura.simulation.contrast import FATTY, Sequence, tissue_signals
from pleura.simulation.ct import grey_level
from pleura.simulation.fine_body import FINE_PARTS
from pleura.simulation.noise import slice_noise
from pleura.simulation.tissues import (
    ATELECTASES,
    CT_BOWEL,
    CT_WALL,
    EFFUSIONS,
    GREY_LEVELS,
    GUT,
    KIDNEY_CYSTS,
    KIDNEY_TISSUES,
    LUNG_TISSUES,
    VALUE_COUNT,
    Detail,
    Tissue,
)

# A voxel belongs to an organ that fills half of it. Kidneys and spleen outshine their surroundings, so
# they show, and are traced, from a smaller share.
LEAST_SHARE = dict.fromkeys(INNER_ORGANS, 0.5) | dict.fromkeys((*KIDNEYS, Organ.SPLEEN), 0.37)
ATELECTASIS_CHANCE = 0.1
EFFUSION_CHANCE = 0.05
LESION_CHANCE = 0.15
IRON_OVERLOAD_CHANCE = 0.17
LOOKALIKE_CHANCE = 0.3
SMOOTH_FAT_CHANCE = 0.5
# The neighbours that can be as bright as an organ.
_LOOKALIKES = {
    Tissue.LIVER: (
        Tissue.COLON,
        Tissue.GUT_WALL,
        Tissue.SMALL_BOWEL,
        Tissue.MUSCLE,
        Tissue.HEART,
        Tissue.PANCREAS,
    ),
    Tissue.SPLEEN: (Tissue.STOMACH, Tissue.SMALL_BOWEL),
    Tissue.LEFT_KIDNEY: (Tissue.SMALL_BOWEL, Tissue.PANCREAS),
}
# The greatest relative strength of grain, mottling, thin lines and broad shading.
_TEXTURES: dict[tuple[int, ...], tuple[float, float, float, float]] = {
    tuple(range(VALUE_COUNT)): (0.1, 0.14, 0.15, 0.15),
    tuple(value for organ in INNER_ORGANS for value in FINE_PARTS[organ]): (0.05, 0.05, 0.04, 0.07),
    (*LUNG_TISSUES,): (0.5, 0.4, 0.4, 0.3),
    (Tissue.COLON, Detail.GUT_GAS): (0.4, 0.4, 0.5, 0.35),
    (Tissue.SMALL_BOWEL, Tissue.GUT_WALL): (0.25, 0.3, 0.6, 0.3),
    (Tissue.STOMACH,): (0.2, 0.2, 0.2, 0.25),
    (Tissue.INNER_FAT,): (0.2, 0.25, 0.6, 0.25),
    (Tissue.MUSCLE, Tissue.MARROW): (0.12, 0.16, 0.5, 0.18),
    (Tissue.HEART, Tissue.ARTERY, Tissue.VEIN): (0.1, 0.25, 0.1, 0.3),
    (Tissue.GALLBLADDER,): (0.03, 0.03, 0.0, 0.1),
}
# The columns of a table of tissues.
_WATER, _FAT, _TEXTURE, _HOLLOW, _BODY, _ORGANS = 0, 1, slice(2, 6), 6, 7, slice(8, 14)


@dataclass(frozen=True)
class Appearance:
    """A row for each tissue value: its signals, textures and the objects that it belongs to."""

    table: torch.Tensor
    fat_phase: complex

    @classmethod
    def random(cls, rng: np.random.Generator, sequence: Sequence) -> "Appearance":
        table = np.zeros((VALUE_COUNT, _ORGANS.stop), np.float32)
        signals = tissue_signals(rng, sequence)
        opposed = signals[Tissue.FAT] < 0
        table[: len(signals), _WATER] = _varied(rng, np.abs(signals))
        table[FATTY, _FAT], table[FATTY, _WATER] = table[FATTY, _WATER], 0
        for values, greatest in _TEXTURES.items():
            table[values, _TEXTURE] = rng.random(4) * greatest
        if rng.random() < SMOOTH_FAT_CHANCE:
            table[Tissue.INNER_FAT, _TEXTURE] *= 0.3
        table[1:, _BODY] = 1
        table[[*GUT, Tissue.GUT_WALL, Detail.GUT_GAS, Tissue.GALLBLADDER, Tissue.HEART], _HOLLOW] = 1
        for column, organ in enumerate(INNER_ORGANS, _ORGANS.start):
            table[FINE_PARTS[organ], column] = 1
        _fill_in_details(rng, table)
        _fill_in_ct(rng, table)
        return cls(torch.from_numpy(table), np.exp(1j * (np.pi * opposed + rng.normal(0, 0.4))))

    def of(
        self, rng: np.random.Generator, tissues: torch.Tensor, pixel_mm: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The complex signal and the flat label of tissue values (slices, rows, columns, sub-slices)."""
        shape = tissues.shape[:3]
        means = functional.embedding_bag(tissues.flatten(0, 2), self.table, mode="mean")
        columns = means.T.contiguous().unflatten(1, shape).numpy()

        def noise(least_mm: float, most_mm: float, stretch: float = 0.1) -> np.ndarray:
            wavelength_mm = rng.uniform(least_mm, most_mm) * rng.lognormal(0, stretch, 2)
            return slice_noise(rng, shape, np.maximum(wavelength_mm / pixel_mm, 1))

        lines = np.exp(-np.square(noise(7, 22, 0.5)) * np.float32(rng.uniform(6, 25))) * noise(10, 30)
        fields = (noise(2, 4), noise(5, 11), lines, noise(20, 50))
        texture = np.exp(sum(map(np.multiply, columns[_TEXTURE], fields)))
        water, fat = columns[_WATER] * texture, columns[_FAT] * np.sqrt(texture)
        # A thin plane of fat or fascia parts an organ from its neighbours, though not everywhere.
        plane = _surface_density(columns[[_HOLLOW, *range(_ORGANS.start + len(LUNGS), _ORGANS.stop)]])
        plane *= (np.float32(rng.uniform(-0.2, 1.3) / pixel_mm) + 0.3 * noise(20, 60)).clip(0, 1)
        water *= 1 - plane
        fat += plane * (float(self.table[Tissue.INNER_FAT, _FAT] * rng.random()) - fat)
        # Chemical shift displaces fat along the readout.
        fat = np.roll(fat, round(rng.normal(0, 0.6) / pixel_mm), rng.integers(1, 3))
        return water + np.complex64(self.fat_phase) * fat, _labelled(columns)


def _varied(rng: np.random.Generator, signals: np.ndarray) -> np.ndarray:
    """With iron overload, dark marrow, and neighbours as bright as the organs beside them."""
    if rng.random() < IRON_OVERLOAD_CHANCE:
        # Iron from transfusions darkens both organs, and inherited overload the liver alone.
        darkened = signals[Tissue.MUSCLE] * rng.uniform(0.35, 1.4)
        for organ in (Tissue.LIVER, Tissue.SPLEEN)[: 1 + (rng.random() < 0.75)]:
            signals[organ] = min(signals[organ], darkened * rng.lognormal(0, 0.15))
    elif signals[Tissue.INNER_FAT] < signals[Tissue.LIVER] and rng.random() < LOOKALIKE_CHANCE:
        # Fat suppression is never complete.
        signals[Tissue.INNER_FAT] = signals[Tissue.LIVER] * rng.uniform(0.55, 0.9)
    if rng.random() < 0.4:
        signals[[Tissue.MARROW, Tissue.CORTICAL_BONE]] *= rng.uniform(0.15, 0.8)
    for organ, neighbours in _LOOKALIKES.items():
        if rng.random() < LOOKALIKE_CHANCE:
            for neighbour in neighbours:
                if rng.random() < 0.55:
                    signals[neighbour] = signals[organ] * rng.lognormal(
                        -0.25 * (neighbour is Tissue.MUSCLE), 0.12
                    )
    signals[[*LUNG_TISSUES]] = min(signals[Tissue.LEFT_LUNG], 0.6 * signals[Tissue.MUSCLE])
    return signals


def _fill_in_details(rng: np.random.Generator, table: np.ndarray) -> None:
    water = table[:, _WATER]
    fluid = water[Tissue.SPINAL_FLUID] * rng.uniform(0.7, 1.2)
    water[Detail.GUT_GAS] = water[Tissue.COLON] * rng.random() * (rng.random() < 0.6)
    water[Detail.SPLEEN_VESSEL] = rng.choice(water[[Tissue.SPLEEN, Tissue.LIVER_VESSEL]], p=(0.3, 0.7))
    water[Detail.MESENTERIC_VESSEL] = water[Tissue.LIVER_VESSEL] * rng.uniform(0.5, 1)
    lesion = rng.choice([fluid, water[Tissue.LIVER] * rng.uniform(0.6, 1.8)])
    water[Detail.LIVER_LESION] = lesion if rng.random() < LESION_CHANCE else water[Tissue.LIVER]
    for kidney, cyst in zip(KIDNEY_TISSUES, KIDNEY_CYSTS, strict=True):
        water[cyst] = fluid if rng.random() < LESION_CHANCE else water[kidney]
    for lung, atelectasis, effusion in zip(LUNG_TISSUES, ATELECTASES, EFFUSIONS, strict=True):
        table[atelectasis] = table[lung]
        if rng.random() < ATELECTASIS_CHANCE:
            water[atelectasis] = np.sqrt(water[Tissue.LIVER] * water[Tissue.SPLEEN]) * rng.uniform(0.4, 1.3)
            table[atelectasis, _TEXTURE] *= rng.uniform(0.1, 0.6)
        table[effusion] = table[atelectasis]
        if rng.random() < EFFUSION_CHANCE:
            table[effusion] = table[Tissue.GALLBLADDER]
            water[effusion] = fluid


def _fill_in_ct(rng: np.random.Generator, table: np.ndarray) -> None:
    """Grey levels run between the tissues that have those Hounsfield values."""
    contents = rng.choice([Tissue.GUT_WALL, Tissue.COLON, Tissue.SMALL_BOWEL, Tissue.VEIN], 3)
    muscle, marrow, fat, inner_fat = Tissue.MUSCLE, Tissue.MARROW, Tissue.FAT, Tissue.INNER_FAT
    wall = {-80: fat, 25: muscle, 75: muscle, 150: marrow, 260: marrow, 480: Tissue.CORTICAL_BONE}
    bowel = {-700: Detail.GUT_GAS, -250: Tissue.COLON, -110: inner_fat, -70: inner_fat}
    for first, anchors in (
        (CT_WALL, wall),
        (CT_BOWEL, bowel | dict(zip((10, 70, 160), contents, strict=True))),
    ):
        for column in (_WATER, _FAT):
            values = table[list(anchors.values()), column]
            table[first : first + GREY_LEVELS, column] = np.interp(
                np.arange(GREY_LEVELS), grey_level(list(anchors)), values
            )


def _surface_density(shares: np.ndarray) -> np.ndarray:
    """How much of the objects' surface each pixel holds: 1 on a sharp edge, less on an oblique one."""
    kernel, density = np.ones((2, 2), np.uint8), np.zeros(shares.shape[1:], np.float32)
    for share in shares:
        step = cv2.morphologyEx(share.reshape(-1, share.shape[-1]), cv2.MORPH_GRADIENT, kernel)
        np.maximum(density, step.reshape(share.shape), out=density)
    # The kernel's middle lies half a pixel off.
    return cv2.blur(density.reshape(-1, density.shape[-1]), (2, 2), anchor=(0, 0)).reshape(density.shape)


def _labelled(columns: np.ndarray) -> np.ndarray:
    flat, best = (columns[_BODY] >= 0.5).astype(np.uint8), np.zeros(columns.shape[1:], np.float32)
    for organ, share in zip(INNER_ORGANS, columns[_ORGANS], strict=True):
        # Blurred, the few sub-slices give a share that changes smoothly.
        share = cv2.GaussianBlur(share.reshape(-1, share.shape[-1]), (5, 5), 0.9).reshape(share.shape)
        excess = share - LEAST_SHARE[organ]
        np.copyto(flat, np.uint8(organ), where=excess > best)
        np.maximum(best, excess, out=best)
    return flat
