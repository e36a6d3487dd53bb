"""The tissues of a simulated body, and the object that each belongs to."""

from enum import IntEnum, auto

import numpy as np

from pleura.imaging.organs import Organ


class Tissue(IntEnum):
    AIR = 0
    DERMIS = auto()
    FAT = auto()
    INNER_FAT = auto()
    MUSCLE = auto()
    MARROW = auto()
    CORTICAL_BONE = auto()
    CARTILAGE = auto()
    SPINAL_FLUID = auto()
    CORD = auto()
    GAS = auto()
    HEART = auto()
    ARTERY = auto()
    VEIN = auto()
    GALLBLADDER = auto()
    PANCREAS = auto()
    STOMACH = auto()
    SMALL_BOWEL = auto()
    COLON = auto()
    GUT_WALL = auto()
    LIVER = auto()
    LIVER_VESSEL = auto()
    SPLEEN = auto()
    LEFT_LUNG = auto()
    LEFT_LUNG_VESSEL = auto()
    RIGHT_LUNG = auto()
    RIGHT_LUNG_VESSEL = auto()
    LEFT_KIDNEY = auto()
    LEFT_MEDULLA = auto()
    LEFT_SINUS = auto()
    RIGHT_KIDNEY = auto()
    RIGHT_MEDULLA = auto()
    RIGHT_SINUS = auto()


class Detail(IntEnum):
    """Further values of a fine tissue map. Each scan decides whether a disease shows in its region."""

    GUT_GAS = 64
    LEFT_ATELECTASIS = auto()
    RIGHT_ATELECTASIS = auto()
    LEFT_EFFUSION = auto()
    RIGHT_EFFUSION = auto()
    LEFT_KIDNEY_CYST = auto()
    RIGHT_KIDNEY_CYST = auto()
    LIVER_LESION = auto()
    SPLEEN_VESSEL = auto()
    MESENTERIC_VESSEL = auto()


# Tissue taken from a CT keeps its grey level, counted from one of these values.
GREY_LEVELS = 64
CT_WALL = 128
CT_BOWEL = CT_WALL + GREY_LEVELS
VALUE_COUNT = 256

PARTS = {
    Organ.LEFT_LUNG: (Tissue.LEFT_LUNG, Tissue.LEFT_LUNG_VESSEL),
    Organ.RIGHT_LUNG: (Tissue.RIGHT_LUNG, Tissue.RIGHT_LUNG_VESSEL),
    Organ.LEFT_KIDNEY: (Tissue.LEFT_KIDNEY, Tissue.LEFT_MEDULLA, Tissue.LEFT_SINUS),
    Organ.RIGHT_KIDNEY: (Tissue.RIGHT_KIDNEY, Tissue.RIGHT_MEDULLA, Tissue.RIGHT_SINUS),
    Organ.LIVER: (Tissue.LIVER, Tissue.LIVER_VESSEL),
    Organ.SPLEEN: (Tissue.SPLEEN,),
}
LUNG_TISSUES = (Tissue.LEFT_LUNG, Tissue.RIGHT_LUNG)
KIDNEY_TISSUES = (Tissue.LEFT_KIDNEY, Tissue.RIGHT_KIDNEY)
GUT = (Tissue.STOMACH, Tissue.SMALL_BOWEL, Tissue.COLON)
WALL = (Tissue.DERMIS, Tissue.FAT, Tissue.MUSCLE, Tissue.MARROW, Tissue.CORTICAL_BONE, Tissue.CARTILAGE)
ATELECTASES = (Detail.LEFT_ATELECTASIS, Detail.RIGHT_ATELECTASIS)
EFFUSIONS = (Detail.LEFT_EFFUSION, Detail.RIGHT_EFFUSION)
KIDNEY_CYSTS = (Detail.LEFT_KIDNEY_CYST, Detail.RIGHT_KIDNEY_CYST)
UPPER_ABDOMEN = (Tissue.LIVER, Tissue.SPLEEN, Tissue.STOMACH, *KIDNEY_TISSUES)
VISCERA = (*UPPER_ABDOMEN, *LUNG_TISSUES, *GUT, Tissue.HEART, Tissue.GALLBLADDER)

LABEL_OF_TISSUE = np.full(VALUE_COUNT, Organ.SKIN, np.uint8)
LABEL_OF_TISSUE[Tissue.AIR] = 0
for _organ, _parts in PARTS.items():
    LABEL_OF_TISSUE[list(_parts)] = _organ


def among(values: np.ndarray, *wanted: int) -> np.ndarray:
    """Where a tissue map holds one of the wanted values."""
    mask = values == int(wanted[0])
    for value in wanted[1:]:
        mask |= values == int(value)
    return mask
