"""What models have proposed for each image, and how far a submitted label is from that.

Whether an organ is a model's output rests on the folder's log of fingerprints, which is kept for good. The
voxels of the latest proposals are only cached, to measure corrections.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.segments import with_holes_filled
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid
from pleura.studies.provenance import fingerprints, marks_of
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase

logger = logging.getLogger(__name__)

UNCHANGED = {"dice": 1.0, "changed_ml": 0.0}

_CACHED_AN_IMAGE = 6
_IN_MEMORY_BYTES = 50_000_000


class Proposals:
    """Filed by the image's checksum, so that a volume which is uploaded later finds its proposals."""

    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        # By their files, which are named after their content. Submit then need not read what Run wrote.
        self._in_memory = LRUCache[Path, Label](_IN_MEMORY_BYTES, _size)
        self._lock = threading.Lock()

    def record(self, checksum: str, label: Label, organs: Iterable[Structure], model: str) -> None:
        """Call before these are handed out. Raises if that cannot be logged, as on a full disk."""
        if not (proposed := frozenset(organs).intersection(label.traced)):
            return
        self._log_earlier_release(checksum, label.grid)
        filled = with_holes_filled(label)
        self._studies.proposed.add(checksum, marks_of(label, proposed, filled), model)
        try:
            self._cache(checksum, filled if len(proposed) == len(label.traced) else filled.only(proposed))
        except OSError as error:
            logger.warning("Cannot cache a proposal: %s", error)

    def logged(self, checksum: str, label: Label) -> frozenset[Structure]:
        """The label's organs that were proposed just so."""
        marks = self._studies.proposed.marks(checksum)
        return frozenset(mark[0] for mark in fingerprints(label).items() if mark in marks)

    def model_output(self, phase: Phase, label: Label) -> frozenset[Structure]:
        """Those that were proposed, or that a version in the history holds as a model's."""
        self._log_earlier_release(self._studies.checksum(phase), phase.grid)
        return self._studies.model_output(phase, label)

    def latest_first(self, checksum: str, grid: Grid) -> Iterator[Label]:
        for path in self._files(checksum):
            with suppress(PleuraError):
                with self._lock:
                    kept = self._in_memory.get(path)
                yield (
                    kept.on(grid)
                    if kept and kept.grid.has_voxels_of(grid)
                    else self._keep(path, read_label(path, grid))
                )

    def changes(
        self, checksum: str, label: Label, organs: Iterable[Structure], unchecked: Label | None
    ) -> dict[str, dict[str, float]]:
        """`dice` and `changed_ml` of each organ against its latest proposal, or else an `unchecked` label."""
        changes, left = {}, set(organs)
        proposals = chain(self.latest_first(checksum, label.grid), [unchecked] if unchecked else [])
        while left and (proposal := next(proposals, None)):
            for organ in sorted(left.intersection(proposal.traced)):
                changes[organ.key] = _change(label.mask(organ), proposal.mask(organ), label.grid.voxel_ml)
            left.difference_update(proposal.traced)
        return changes

    def _log_earlier_release(self, checksum: str, grid: Grid) -> None:
        """Before there was a log, the cache alone held the proposals."""
        if not self._studies.proposed.marks(checksum):
            marks = {mark for old in self.latest_first(checksum, grid) for mark in fingerprints(old).items()}
            self._studies.proposed.add(checksum, marks)

    def _cache(self, checksum: str, proposal: Label) -> None:
        # The geometry too: a checksum is of voxels alone.
        content = proposal.flat.array.tobytes() + proposal.grid.affine.tobytes()
        own = [(structure.key, fingerprints(proposal)[structure]) for structure in proposal.traced_own]
        digest = hashlib.sha256(content + repr(own).encode()).hexdigest()
        path = self._studies.cache("proposals") / checksum / f"{digest[:16]}.nii.gz"
        if path.exists():
            os.utime(path)
        else:
            write_label(proposal, path)
        self._keep(path, proposal)
        for old in self._files(checksum)[_CACHED_AN_IMAGE:]:
            # Windows keeps a file that is being read; it goes the next time.
            with suppress(PermissionError):
                old.unlink(missing_ok=True)

    def _keep(self, path: Path, proposal: Label) -> Label:
        with self._lock, suppress(ValueError):  # larger than the whole cache
            self._in_memory[path] = proposal
        return proposal

    def _files(self, checksum: str) -> list[Path]:
        times = {}
        for path in (self._studies.private / "cache" / "proposals" / checksum).glob("[!.]*"):
            with suppress(FileNotFoundError):
                times[path] = path.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)


def _size(label: Label) -> int:
    return label.flat.array.size * (1 + len(label.own))


def _change(mask: np.ndarray, proposed: np.ndarray, voxel_ml: float) -> dict[str, float]:
    differing = np.count_nonzero(mask != proposed)
    dice = 1 - differing / (np.count_nonzero(mask) + np.count_nonzero(proposed))
    return {"dice": round(dice, 5), "changed_ml": float(f"{differing * voxel_ml:.4g}")}
