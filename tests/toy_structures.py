"""Own structures in the toy body: two sheets, the heart, a lobe and a lesion, which overlap as they may."""

from dataclasses import replace

import numpy as np

from pleura.imaging.new_structures import new_structure
from pleura.imaging.structures import ONLY_ORGANS
from pleura.studies.folder import StudiesFolder
from pleura.studies.provenance import fingerprints
from pleura.studies.structures_file import add_structure
from toy_body import CANONICAL, SAGITTAL, toy_label

_BLOCKS = {
    # Over the lowest voxels of the lung, and the tissue below them.
    "left_hemidiaphragm": np.s_[2:7, 4:16, 13:15],
    "right_hemidiaphragm": np.s_[9:14, 4:16, 12:14],
    "heart": np.s_[6:10, 9:17, 14:19],
    "upper_lobe": np.s_[9:14, 5:15, 17:21],
    "lesion": np.s_[10:12, 8:11, 9:11],
}


def _table():
    table = ONLY_ORGANS
    for name in _BLOCKS:
        table = table.including([new_structure(name, table)])
    return table


TABLE = _table()
LEFT_SHEET, RIGHT_SHEET, HEART, LOBE, LESION = TABLE.own


def block(slices, grid=SAGITTAL):
    """A mask on `grid`, from slices of the canonical one."""
    mask = np.zeros(CANONICAL.shape, bool)
    mask[slices] = True
    return toy_label(CANONICAL).flat.with_array(mask).on(grid).array


def toy_label_with_own(grid=SAGITTAL):
    return replace(toy_label(grid), own={own: block(_BLOCKS[own.key], grid) for own in TABLE.own})


def add_toy_structures(folder):
    for own in TABLE.own:
        add_structure(StudiesFolder(folder), own.key)


def contents(label):
    """Equal for labels that say the same."""
    return dict(fingerprints(label)), label.absent, label.out_of_view
