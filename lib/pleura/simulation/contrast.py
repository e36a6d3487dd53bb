"""How bright each tissue is, in a random variant of a common sequence."""

from enum import IntEnum

import numpy as np

from pleura.simulation.tissues import Tissue


class Sequence(IntEnum):
    BALANCED = 0  # bSSFP, the target
    T2 = 1
    T1 = 2
    ARBITRARY = 3


# Typical signal in a balanced, a T2-weighted and a T1-weighted image, and its spread (log scale).
_SIGNAL: dict[tuple[Tissue, ...], tuple[float, float, float, float]] = {
    (Tissue.FAT, Tissue.INNER_FAT): (0.85, 0.75, 0.9, 0.2),
    (Tissue.DERMIS,): (0.3, 0.25, 0.5, 0.4),
    (Tissue.MUSCLE,): (0.18, 0.14, 0.42, 0.22),
    (Tissue.MARROW,): (0.2, 0.2, 0.4, 0.45),
    (Tissue.CORTICAL_BONE,): (0.06, 0.06, 0.22, 0.4),
    (Tissue.CARTILAGE,): (0.3, 0.3, 0.45, 0.4),
    (Tissue.SPINAL_FLUID,): (0.95, 1.1, 0.2, 0.2),
    (Tissue.CORD,): (0.3, 0.45, 0.42, 0.2),
    (Tissue.HEART,): (0.25, 0.2, 0.42, 0.25),
    (Tissue.ARTERY,): (0.75, 0.1, 0.38, 0.45),
    (Tissue.VEIN,): (0.7, 0.22, 0.36, 0.5),
    (Tissue.GALLBLADDER,): (0.95, 1.0, 0.35, 0.3),
    (Tissue.PANCREAS,): (0.36, 0.36, 0.55, 0.22),
    (Tissue.STOMACH,): (0.6, 0.7, 0.3, 0.5),
    (Tissue.SMALL_BOWEL,): (0.55, 0.62, 0.38, 0.35),
    (Tissue.COLON,): (0.22, 0.18, 0.3, 0.55),
    (Tissue.GUT_WALL,): (0.3, 0.36, 0.42, 0.3),
    (Tissue.LIVER,): (0.32, 0.26, 0.54, 0.2),
    (Tissue.LIVER_VESSEL,): (0.72, 0.48, 0.33, 0.35),
    (Tissue.SPLEEN,): (0.46, 0.66, 0.44, 0.2),
    (Tissue.LEFT_KIDNEY, Tissue.RIGHT_KIDNEY): (0.54, 0.76, 0.46, 0.17),
    (Tissue.LEFT_LUNG, Tissue.RIGHT_LUNG): (0.04, 0.025, 0.04, 0.6),
    (Tissue.LEFT_LUNG_VESSEL, Tissue.RIGHT_LUNG_VESSEL): (0.3, 0.1, 0.14, 0.55),
}
_FAT_SUPPRESSED = (0.3, 0.75, 0.2, 0.3)
_OPPOSED_PHASE = (0.6, 0.0, 0.3, 0.2)
FATTY = [Tissue.FAT, Tissue.INNER_FAT]


def tissue_signals(rng: np.random.Generator, sequence: Sequence, *, plain: bool = False) -> np.ndarray:
    """One signal a tissue. `plain` keeps near the typical values and never suppresses fat.

    Fat out of phase with water is negative, so that voxels that hold both come out dark, as in bSSFP.
    """
    signals = np.zeros(len(Tissue), np.float32)
    for tissues, (*typical, spread) in _SIGNAL.items():
        if sequence is Sequence.ARBITRARY and max(typical) > 0.25:
            signals[list(tissues)] = rng.uniform(0.12, 0.9)
        else:
            signals[list(tissues)] = typical[sequence % 3] * rng.lognormal(0, spread / (4 if plain else 1))
    if not plain and rng.random() < _FAT_SUPPRESSED[sequence]:
        signals[FATTY] = rng.uniform(0.05, 0.22) * rng.uniform(0.8, 1.3, 2)
    if sequence is Sequence.T2:
        # A longer echo time darkens everything but fluid and the organs rich in it.
        signals = np.where(signals < 0.5, signals * rng.uniform(0.55, 1.1), signals)
    kidney = signals[Tissue.LEFT_KIDNEY]
    signals[[Tissue.LEFT_MEDULLA, Tissue.RIGHT_MEDULLA]] = kidney * rng.uniform(0.7, 1.25)
    sinus = signals[Tissue.INNER_FAT] if rng.random() < 0.7 else kidney * rng.uniform(0.5, 1.5)
    signals[[Tissue.LEFT_SINUS, Tissue.RIGHT_SINUS]] = sinus
    if plain or rng.random() < _OPPOSED_PHASE[sequence]:
        signals[FATTY] *= -1
    return signals
