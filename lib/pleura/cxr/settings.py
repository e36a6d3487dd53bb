"""The choices that users make, and the training recipes. Light to import, for the command line's help."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self


class Head(StrEnum):
    # One linear layer on the mean of the features.
    PAPER = "paper"
    # A map of opacity, pooled over each half of the film: present means that both halves are opaque.
    LUNGS = "lungs"


class Loss(StrEnum):
    CROSS_ENTROPY = "cross-entropy"
    FOCAL = "focal"
    SMOOTHING = "label-smoothing"
    UNCERTAINTY = "uncertainty-aware"


class Method(StrEnum):
    """Of explaining an answer."""

    GRADCAM = "gradcam"
    OCCLUSION = "occlusion"


class Scheme(StrEnum):
    """What becomes of films labelled equivocal."""

    THREE_CLASS = "three-class"
    AS_ABSENT = "equivocal-as-absent"
    DISREGARDED = "equivocal-disregarded"


@dataclass(frozen=True)
class Recipe:
    head: Head
    learning_rate: float
    epochs: float
    scheme: Scheme = Scheme.THREE_CLASS
    loss: Loss = Loss.UNCERTAINTY
    weight_decay: float = 0.0
    batch: int = 12
    # DenseNet's layers before this one keep their weights.
    first_trained: str = "conv0"
    # The share of patients kept from training, for calibration.
    calibration_share: float = 0.0
    # Instead of that share: calibrate by cross-validation, then train on every patient.
    calibration_folds: int = 0
    # The share of drawn films that get another hospital's simulated processing.
    elsewhere_share: float = 0.0
    # Draw the rarer views of a class more often than their share.
    evens_views: bool = False

    def changed(self, **options: Any) -> Self:
        """With those of the options that are not None."""
        return replace(self, **{name: value for name, value in options.items() if value is not None})

    @property
    def name(self) -> str:
        return f"{self.scheme}, {self.loss}"


PAPER = Recipe(Head.PAPER, learning_rate=1e-4, epochs=30)
DEFAULT = Recipe(
    Head.LUNGS,
    learning_rate=4e-4,
    epochs=8,
    weight_decay=0.05,
    first_trained="denseblock2",
    calibration_share=0.2,
)
# From a model that already knows chests.
FINE_TUNING = replace(DEFAULT, learning_rate=1e-4, calibration_share=0.25)
# Every stage of `pleura cxr train-full`. Time ends them on a CPU, and the epochs on a GPU.
FULL = replace(
    DEFAULT,
    epochs=20,
    scheme=Scheme.DISREGARDED,
    calibration_share=0.15,
    elsewhere_share=0.7,
    evens_views=True,
)
RECIPES = {"default": DEFAULT, "paper": PAPER}


def experiments(recipe: Recipe) -> list[Recipe]:
    """The rows of the paper's Tables 2 and 3, and label smoothing, which its text also tries."""
    two_class = (Scheme.AS_ABSENT, Scheme.DISREGARDED)
    rows = [(scheme, loss) for scheme in two_class for loss in (Loss.CROSS_ENTROPY, Loss.FOCAL)]
    rows += [(Scheme.THREE_CLASS, loss) for loss in Loss]
    return [replace(recipe, scheme=scheme, loss=loss) for scheme, loss in rows]
