"""What is drawn on one phase."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.packed_masks import pack_mask
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Grid, Volume

AnyStructure = TypeVar("AnyStructure", bound=Structure)


@dataclass(frozen=True, eq=False)
class Label:
    """A flat map of the organs, a mask for each own structure, and the region marked unreadable.

    In the flat map value 1 is the body outside the organs; `mask` fills the organs back in. The masks in
    `own` may overlap anything. A structure that is marked `absent` or `out_of_view` has no voxels, and one
    that is neither traced nor marked is untraced: nothing is known about it.
    """

    flat: Volume
    absent: frozenset[Structure] = frozenset()
    unreadable: np.ndarray | None = None
    own: Mapping[OwnStructure, np.ndarray] = field(default_factory=dict)
    out_of_view: frozenset[Structure] = frozenset()

    @classmethod
    def from_masks(
        cls,
        masks: Mapping[AnyStructure, np.ndarray],
        grid: Grid,
        *,
        absent: frozenset[Structure] = frozenset(),
        unreadable: np.ndarray | None = None,
        out_of_view: frozenset[Structure] = frozenset(),
    ) -> Label:
        """Flatten the organs: they win over the skin, and a later one in `masks` over an earlier one."""
        flat, own = np.zeros(grid.shape, np.uint8), dict[OwnStructure, np.ndarray]()
        for structure, mask in sorted(masks.items(), key=lambda entry: entry[0] is not Organ.SKIN):
            if isinstance(structure, OwnStructure):
                own[structure] = mask
            else:
                flat[mask] = structure
        return cls(Volume(flat, grid.affine), absent, unreadable, own, out_of_view)

    @property
    def grid(self) -> Grid:
        return self.flat.grid

    @cached_property
    def traced_organs(self) -> tuple[Organ, ...]:
        """The organs that have voxels in the flat map."""
        return tuple(organ for organ in ORGANS if (self.flat.array == organ.value).any())

    @cached_property
    def traced_own(self) -> tuple[OwnStructure, ...]:
        return tuple(sorted(structure for structure, mask in self.own.items() if mask.any()))

    @cached_property
    def packed_own(self) -> Mapping[OwnStructure, bytes]:
        """Each traced own structure, as `pack_mask` gives it."""
        return {own: pack_mask(self.flat.with_array(self.own[own])) for own in self.traced_own}

    @property
    def traced(self) -> tuple[Structure, ...]:
        """The structures that have voxels: organs first, then own structures by name."""
        return (*self.traced_organs, *self.traced_own)

    @property
    def marked(self) -> frozenset[Structure]:
        """The structures known to have no voxels: absent or out of view."""
        return self.absent | self.out_of_view

    @property
    def known(self) -> frozenset[Structure]:
        """The structures that are traced or marked."""
        return self.marked.union(self.traced)

    @property
    def untraced(self) -> tuple[Organ, ...]:
        """The organs of which nothing is known. A label does not know which own structures it lacks."""
        return tuple(organ for organ in ORGANS if organ not in self.known)

    def mask(self, structure: Structure) -> np.ndarray:
        """Do not change the result: that of an own structure is the label's own array."""
        if isinstance(structure, OwnStructure):
            return self.own[structure] if structure in self.own else np.zeros(self.grid.shape, bool)
        if not isinstance(structure, Organ):
            raise PleuraError(f"{structure!r} is not an organ. Name one as in `Organ.LIVER`.")
        if structure is Organ.SKIN and structure in self.traced_organs:
            return self.flat.array > 0
        return self.flat.array == structure.value

    def masks(self) -> dict[Structure, np.ndarray]:
        return {structure: self.mask(structure) for structure in self.traced}

    def on(self, grid: Grid) -> Label:
        if grid.shape == self.flat.array.shape and np.array_equal(grid.affine, self.flat.affine):
            return self

        def moved(mask: np.ndarray) -> np.ndarray:
            return self.flat.with_array(mask).on(grid).array

        return replace(
            self,
            flat=self.flat.on(grid),
            unreadable=None if self.unreadable is None else moved(self.unreadable),
            own={structure: moved(mask) for structure, mask in self.own.items()},
        )

    def with_masks(self, masks: Mapping[AnyStructure, np.ndarray]) -> Label:
        """With these masks in place of all others. A structure that now has voxels loses its mark."""
        label = Label.from_masks(masks, self.grid, unreadable=self.unreadable)
        lost = [structure for structure, mask in masks.items() if structure in self.marked and mask.any()]
        return replace(
            label, absent=self.absent.difference(lost), out_of_view=self.out_of_view.difference(lost)
        )

    def without(self, structures: Collection[Structure]) -> Label:
        """With these structures untraced."""
        return self.only(self.known.difference(structures))

    def only(self, structures: Collection[Structure]) -> Label:
        """With every other structure untraced."""
        label = self
        if not all(organ in structures for organ in self.traced_organs):
            label = self.with_masks(
                {kept: self.mask(kept) for kept in self.traced_organs if kept in structures}
            )
        return replace(
            label,
            own={kept: mask for kept, mask in self.own.items() if kept in structures},
            absent=frozenset(kept for kept in self.absent if kept in structures),
            out_of_view=frozenset(kept for kept in self.out_of_view if kept in structures),
        )

    def joined_with(self, other: Label) -> Label:
        """With the own structures of another label on its grid, where this one says nothing of them."""
        new = other.without({*ORGANS, *self.known})
        return replace(
            self,
            absent=self.absent | new.absent,
            own={**self.own, **new.own},
            out_of_view=self.out_of_view | new.out_of_view,
        )

    def completed_with(self, proposal: Label) -> Label:
        """With the proposal's masks for the untraced structures only. No traced one loses a voxel."""
        proposal, known = proposal.on(self.grid), self.known
        added = {new: proposal.mask(new) for new in proposal.traced if new not in known}
        if Organ.SKIN in self.traced:
            body = self.mask(Organ.SKIN)
            added |= {organ: mask & body for organ, mask in added.items() if isinstance(organ, Organ)}
        return self.with_masks(added | self.masks())
