"""Pleura: segment a breathing cycle in dynamic MRI from one corrected phase.

>>> import pleura
>>> phases = pleura.load("child.nii.gz")
>>> first = pleura.segment(phases[0])
>>> pleura.save(first, "masks/phase0.seg.nrrd")

Correct that file in 3D Slicer and save it. Then carry the result through the cycle:

>>> corrected = pleura.load_label("masks/phase0.seg.nrrd", phases[0])
>>> for number, prediction in enumerate(pleura.propagate(phases, {0: corrected})):
...     pleura.save(prediction, f"cycle/phase{number}.nii.gz")
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pleura.api import (
        Label,
        Organ,
        PleuraError,
        Prediction,
        Volume,
        load,
        load_label,
        propagate,
        save,
        segment,
    )

__all__ = [
    "Label",
    "Organ",
    "PleuraError",
    "Prediction",
    "Volume",
    "load",
    "load_label",
    "propagate",
    "save",
    "segment",
]


def __getattr__(name: str) -> Any:
    """Loads the API at its first use: torch takes seconds to import, and `pleura --help` needs none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'pleura' has no attribute '{name}'")
    from pleura import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
