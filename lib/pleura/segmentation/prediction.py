"""What a model says about one phase."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure

# Ours: below this confidence an organ probably needs correcting.
EQUIVOCAL_BELOW = 0.85


@dataclass(frozen=True)
class Prediction:
    """A label on the image's own grid, with each structure's box and confidence.

    Boxes are on the image's canonical grid. A confidence runs from 0 to 1 and reads as an expected Dice.
    `flags` gives, for an organ that is not to be trusted, the reasons as short sentences.
    """

    label: Label
    boxes: Mapping[Structure, Box]
    confidence: Mapping[Structure, float]
    flags: Mapping[Structure, tuple[str, ...]] = field(default_factory=dict)

    @property
    def not_found(self) -> tuple[Structure, ...]:
        return self.label.untraced

    @property
    def equivocal(self) -> tuple[Structure, ...]:
        return tuple(organ for organ in self.label.traced if self.confidence[organ] < EQUIVOCAL_BELOW)
