"""Branching vessel trees in a fine tissue map."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pleura.simulation.canvas import canvas_grid
from pleura.simulation.tissues import among

# Near 0 a branch joins the nearest vessel; near 1 it runs straight to the root.
DIRECTNESS = 0.62
# Murray's law has a third; a little more keeps the twigs thin.
RADIUS_POWER = 0.38


def add_tree(
    rng: np.random.Generator,
    tissues: np.ndarray,
    ends_mm: np.ndarray,
    root_mm: ArrayLike,
    root_radius_mm: float,
    vessel: int,
    within: tuple[int, ...],
) -> None:
    """Draw a tree from the root to each of the points `ends_mm`, only over the values `within`."""
    nodes = np.vstack([root_mm, ends_mm])
    from_root = np.linalg.norm(nodes - nodes[0], axis=1)
    nodes, from_root = nodes[from_root.argsort()], np.sort(from_root)
    cost = cdist(nodes, nodes) + DIRECTNESS * from_root
    parents = np.where(np.tri(len(nodes), k=-1, dtype=bool), cost, np.inf).argmin(axis=1)
    served = np.ones(len(nodes))
    for node in range(len(nodes) - 1, 0, -1):
        served[parents[node]] += served[node]
    # Drawn towards their parents, the nodes form curves instead of zigzags.
    nodes = 0.7 * nodes + 0.3 * nodes[parents] + rng.normal(0, 0.7, nodes.shape)
    grid = canvas_grid(tissues.shape)
    radii = np.round(2 * root_radius_mm * (served / served[0]) ** RADIUS_POWER / grid.spacing[0]) / 2
    nodes = grid.to_index(nodes)
    for radius in np.unique(radii[1:]):
        starts, stops = nodes[radii == radius], nodes[parents[radii == radius]]
        count = int(np.linalg.norm(stops - starts, axis=1).max() / max(1, radius / 2)) + 2
        reach = int(radius)
        ball = np.argwhere(np.ones((2 * reach + 1,) * 3)) - reach
        axis = np.linspace(starts, stops, count).reshape(-1, 1, 3).round().astype(int)
        voxels = (axis + ball[np.linalg.norm(ball, axis=1) <= radius]).reshape(-1, 3)
        flat = np.ravel_multi_index(tuple(voxels.T), tissues.shape, mode="clip")
        tissues.put(flat[among(tissues.take(flat), *within)], vessel)
