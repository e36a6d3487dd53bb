"""A whole simulated trunk: real organs where a source has them, generated ones where it does not."""

from dataclasses import dataclass

import numpy as np

from pleura.imaging.organs import Organ
from pleura.simulation.abdomen import complete_abdomen
from pleura.simulation.canvas import Canvas
from pleura.simulation.cavity import Cavity
from pleura.simulation.details import add_details
from pleura.simulation.sources import Source, place_source
from pleura.simulation.thorax import complete_thorax
from pleura.simulation.tissues import PARTS
from pleura.simulation.variants import reshape_liver_and_spleen
from pleura.simulation.wall import add_bone_cortex, add_wall

VOXEL_MM = 2.5


@dataclass(frozen=True)
class Body:
    """Tissues that span the canvas's bounds, and each organ's lower and upper corner in millimetres."""

    tissues: np.ndarray
    bounds: dict[Organ, np.ndarray]
    cavity: Cavity


def build_body(
    rng: np.random.Generator,
    source: Source | None = None,
    *,
    voxel_mm: float = VOXEL_MM,
    varied: bool = False,
) -> Body:
    """If `varied`, the liver and the spleen may have unusual shapes."""
    canvas, cavity = Canvas(rng, voxel_mm), Cavity.random(rng)
    outline = place_source(canvas, source) if source else None
    complete_abdomen(canvas, cavity)
    complete_thorax(canvas, cavity)
    within_wall = add_wall(canvas, outline)
    if varied:
        reshape_liver_and_spleen(canvas, within_wall)
    add_details(canvas, within_wall)
    add_bone_cortex(canvas)
    return Body(canvas.tissues, {organ: canvas.bounds(*parts) for organ, parts in PARTS.items()}, cavity)
