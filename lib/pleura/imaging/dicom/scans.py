"""Finding the scans among a scanner's files."""

import filecmp
import hashlib
import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.dicom.contrasts import (
    LOCATION_TOLERANCE,
    PHASE_TOLERANCE,
    grouped,
    is_diffusion,
    same_protocol,
    split_contrasts,
    split_cycles,
)
from pleura.imaging.dicom.headers import FileHeader, Frame, is_dicom, read_file
from pleura.imaging.dicom.stacks import SAME_PLACE_MM, Stack, by_location, grid_of, missing_end_slices
from pleura.imaging.dicom.timing import in_clock_order, in_phase_order
from pleura.imaging.formats import MAX_FILE_VOXELS
from pleura.imaging.volume import Grid
from pleura.notices import PassedOver, failures_among

logger = logging.getLogger(__name__)

# Ours: a constructed cycle has 5 to 9 phases, and a raw series 40 to 80 frames at each location.
MAX_PHASES = 20
# Ours: frames of one location that follow each other for this long span several breaths.
_RAW_AFTER_S = 5.5
_MIN_SLICES = 3
_MAX_LOCALISER_SLICES = 15
_LOCALISER = re.compile(r"locali[sz]er|scout|survey|3.?pl(ane|\b)", re.I)


@dataclass(frozen=True, eq=False)
class Scan:
    """One subject: a 3D image, the phases of a cycle, or a raw free-breathing series.

    `locations[k]` holds the frames of slice k in time order. The id is a digest of UIDs.
    """

    id: str
    grid: Grid
    locations: tuple[tuple[Frame, ...], ...]
    is_raw: bool

    def __str__(self) -> str:
        return f"{self.id} (series {self.locations[0][0].header.series_number})"

    @property
    def patient_id(self) -> str:
        """For making pseudonyms. Never show, log or store it."""
        return self.locations[0][0].header.patient_id

    @property
    def phases(self) -> tuple[Stack, ...]:
        if self.is_raw:
            raise PleuraError(
                f"{self.id} is a raw free-breathing series ({len(self.locations[0])} frames at each of "
                f"{len(self.locations)} locations), not a 4D image. Build a cycle with `pleura construct`."
            )
        return tuple(Stack(frames, self.grid) for frames in zip(*self.locations, strict=True))


def files_under(path: Path) -> list[Path]:
    """The file itself, or the files of a folder at any depth. A DICOMDIR stands for its folder."""
    if path.is_file() and path.name.upper() != "DICOMDIR":
        return [path]
    folder = path if path.is_dir() else path.parent
    return sorted(file for file in folder.rglob("*") if file.is_file()) if path.exists() else []


def find_scans(
    files: Iterable[Path],
    *,
    keep_incomplete: Callable[[Scan], bool] = lambda _: False,
    min_slices: int = _MIN_SLICES,
) -> tuple[list[Scan], list[str]]:
    """The scans in the files, and a sentence for everything else.

    The sentence is a `PassedOver` for what is no scan, such as a localiser or a segmentation. A scan that
    lacks an end slice is a failure, unless `keep_incomplete` wants it.
    """
    frames, problems = _usable_frames(files)
    scans: list[Scan] = []
    for study in grouped(frames, lambda frame: (frame.header.patient_id, frame.header.study_uid)):
        ids: set[str] = set()
        distinct = _without_copies(study)
        series = grouped(distinct, lambda frame: frame.header.series_uid)
        parts = [part for its in series for part in _split_series(its, problems)]
        for group in sorted(_join_series(parts), key=lambda group: min(map(_rank, group))):
            scan_id = _unused_id(group, ids)
            try:
                found = _scans(scan_id, group, ids, min_slices, problems)
            except PleuraError as error:
                problems.append(f"{scan_id}: {error}")
                continue
            for scan in found:
                missing = missing_end_slices(scan.locations, distinct) if len(scan.locations) > 1 else ""
                if not missing:
                    scans.append(scan)
                elif keep_incomplete(scan):
                    scans.append(scan)
                    problems.append(PassedOver(f"{scan.id} is used as it is. {missing}"))
                else:
                    problems.append(
                        f"{scan.id}: {missing} Export the series again, or import it with --allow-incomplete."
                    )
    return sorted(scans, key=lambda scan: (scan.locations[0][0].clock_s or 0, scan.id)), problems


def only_scan(files: Iterable[Path], *, may_be_cropped: bool = False) -> Scan:
    """The one scan that the files must hold. A mask `may_be_cropped` to a few of its image's slices."""
    scans, problems = find_scans(
        files, keep_incomplete=lambda _: may_be_cropped, min_slices=1 if may_be_cropped else _MIN_SLICES
    )
    if failures := failures_among(problems):
        raise PleuraError(" ".join(failures))
    if len(scans) != 1:
        expected = f"Expected the DICOM images of one scan, found {len(scans)} scans."
        raise PleuraError(" ".join([expected, *problems]))
    for problem in problems:
        logger.warning("%s", problem)
    return scans[0]


def study_digest(study_uid: str) -> str:
    """Tells studies apart in messages. A UID itself often holds the date of the scan."""
    return hashlib.sha256(study_uid.encode()).hexdigest()[:6]


def _usable_frames(files: Iterable[Path]) -> tuple[list[Frame], list[str]]:
    frames: list[Frame] = []
    problems: list[str] = []
    unusable: dict[tuple[str, str], list[FileHeader]] = defaultdict(list)
    strays = 0
    for path in files:
        try:
            file = read_file(path)
            strays += file is None and not is_dicom(path)
        except PleuraError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"A file in the DICOM folder cannot be read: {error.strerror}.")
        else:
            if file is None:
                continue
            is_mask = file.header.is_segmentation
            frames += () if is_mask else file.frames
            if reason := "a segmentation is for `pleura import masks`" if is_mask else file.unusable:
                unusable[file.header.series_uid, reason].append(file.header)
    if strays:
        problems.append(PassedOver(f"Left out {strays} file(s): not DICOM."))
    return frames, problems + [_passed_over(headers, reason) for (_, reason), headers in unusable.items()]


def _passed_over(headers: Iterable[FileHeader], reason: str) -> PassedOver:
    files = set(headers)
    numbers = ", ".join(map(str, sorted({header.series_number for header in files})))
    study = study_digest(next(iter(files)).study_uid)
    return PassedOver(f"Left out {len(files)} file(s) of series {numbers} in study {study}: {reason}.")


def _without_copies(frames: Sequence[Frame]) -> list[Frame]:
    """A byte-for-byte copy is harmless. Any other doubled slice is refused later."""
    kept, copied = [], []
    for first, *others in grouped(frames, lambda f: (f.header.instance_uid, f.index, f.position.tobytes())):
        distinct = [f for f in others if not filecmp.cmp(first.header.path, f.header.path, shallow=False)]
        kept += [first, *distinct]
        copied += [frame for frame in others if frame not in distinct]
    if copied:
        logger.warning(
            "%d doubled slice(s) are exact copies and count once, such as %s.", len(copied), copied[0]
        )
    return kept


def _split_series(series: Sequence[Frame], problems: list[str]) -> list[list[Frame]]:
    """Parallel frames of one contrast. What is left out is added to `problems`."""

    def leave_out(frames: Sequence[Frame], reason: str) -> None:
        if frames:
            problems.append(_passed_over((frame.header for frame in frames), reason))

    leave_out(list(filter(_is_localiser, series)), "a localiser")
    images = [frame for frame in series if not _is_localiser(frame)]
    planes = _clustered([[frame] for frame in images], _parallel)
    # A short series in several planes is a localiser, unless the rest is the odd reference picture.
    kept = [p for p in planes if len(p) > min(2 * (len(images) - len(p)), _MAX_LOCALISER_SLICES)]
    leave_out(
        [frame for plane in planes if plane not in kept for frame in plane],
        "another plane or size than the rest of the series" if kept else "a localiser, in several planes",
    )
    parts = [part for plane in kept for part in split_contrasts(plane)]
    if len(parts) > MAX_PHASES:
        leave_out([frame for part in parts for frame in part], f"{len(parts)} contrasts of one place")
        return []
    return parts


def _is_localiser(frame: Frame) -> bool:
    return "LOCALIZER" in frame.image_type or bool(_LOCALISER.search(frame.header.description))


def _join_series(parts: list[list[Frame]]) -> list[list[Frame]]:
    """Join the series that are each a location, or each a phase, of one scan."""
    lone_slices, volumes, whole = [], [], []
    for part in parts:
        locations = by_location(part)
        if len(locations) == 1:
            lone_slices.append(part)
        elif median_high(map(len, locations)) == 1:
            volumes.append(part)
        else:
            whole.append(part)
    # Equal protocols first, so that two whole scans with similar ones stay apart.
    slabs = _clustered(lone_slices, lambda one, other: _alike(one, other, 0))
    return whole + _joined_slabs(slabs) + _clustered(volumes, _phases_of_one_scan)


def _joined_slabs(slabs: list[list[Frame]]) -> list[list[Frame]]:
    """Join the locations of one scan whose protocol the scanner changed a little on the way."""
    joined: list[list[Frame]] = []
    for slab in sorted(slabs, key=len, reverse=True):
        for home in joined:
            counts = [len(by_location(frames)) for frames in (home, slab, home + slab)]
            if counts[0] + counts[1] == counts[2] and _continues(home, slab):
                home += slab
                break
        else:
            joined.append(slab)
    return joined


def _continues(one: list[Frame], other: list[Frame]) -> bool:
    """Whether the slices could be of one stack: alike, not shifted sideways, and both still or both films."""
    offset = other[0].position - one[0].position
    is_film = [len(by_location(frames)) < len(frames) for frames in (one, other)]
    is_stacked = np.linalg.norm(np.cross(offset, one[0].normal)) < np.linalg.norm(one[0].pixel_steps[0])
    return bool(is_stacked) and is_film[0] == is_film[1] and _alike(one, other, LOCATION_TOLERANCE)


def _clustered(
    parts: list[list[Frame]], belong: Callable[[list[Frame], list[Frame]], bool]
) -> list[list[Frame]]:
    """Each part joins the first cluster whose first part it belongs with."""
    clusters: list[list[list[Frame]]] = []
    for part in sorted(parts, key=len, reverse=True):
        home = next((cluster for cluster in clusters if belong(cluster[0], part)), None)
        if home is None:
            clusters.append([part])
        else:
            home.append(part)
    return [[frame for part in cluster for frame in part] for cluster in clusters]


def _parallel(one: list[Frame], other: list[Frame]) -> bool:
    return one[0].shape == other[0].shape and np.abs(one[0].pixel_steps - other[0].pixel_steps).max() < 1e-3


def _alike(one: list[Frame], other: list[Frame], tolerance: float) -> bool:
    return _parallel(one, other) and same_protocol(one[0], other[0], tolerance)


def _phases_of_one_scan(larger: list[Frame], other: list[Frame]) -> bool:
    """Most positions are shared; one that is not is then reported as a missing slice."""
    if not _alike(larger, other, PHASE_TOLERANCE):
        return False
    offsets = np.array([frame.position for frame in larger])[:, None] - [frame.position for frame in other]
    return (np.abs(offsets).max(axis=2).min(axis=0) <= SAME_PLACE_MM).mean() > 0.75


def _scans(
    scan_id: str, frames: Sequence[Frame], ids: set[str], min_slices: int, problems: list[str]
) -> list[Scan]:
    """One scan, or several if not all its volumes are phases of one breath."""
    locations = by_location(frames)
    is_raw = _is_raw(locations)
    if "MOSAIC" in frames[0].image_type:
        raise PleuraError("Mosaic images are not supported. Convert them with dcm2niix.")
    if is_diffusion(frames[0]) if is_raw else len(locations) < min_slices:
        reason = (
            "a long diffusion series" if is_raw else f"{len(locations)} slice(s) are too few for a volume"
        )
        problems.append(_passed_over((frame.header for frame in frames), reason))
        return []
    voxels = math.prod(frames[0].shape) * len(frames)
    if voxels > MAX_FILE_VOXELS:
        raise PleuraError(
            f"Its headers declare {voxels:,} voxels, and the limit is {MAX_FILE_VOXELS:,} a scan."
        )
    grid = grid_of(locations)
    if is_raw:
        return [Scan(scan_id, grid, tuple(map(tuple, in_clock_order(locations))), is_raw)]
    cycles = split_cycles(list(zip(*in_phase_order(locations), strict=True)))
    names = [scan_id, *(_unused_id([f for volume in cycle for f in volume], ids) for cycle in cycles[1:])]
    if len(cycles) > 1:
        logger.warning(
            "%s are separate scans, not one cycle: their contrast differs, or a long pause lies between.",
            " and ".join(names),
        )
    return [
        Scan(name, grid, tuple(zip(*cycle, strict=True)), is_raw)
        for name, cycle in zip(names, cycles, strict=True)
    ]


def _is_raw(locations: Sequence[Sequence[Frame]]) -> bool:
    """Many frames a location; or fewer, but recorded for several breaths before the next location began."""
    count = median_high(map(len, locations))
    if count > MAX_PHASES:
        return True
    clocks = [[frame.clock_s or 0 for frame in location] for location in locations]
    spans = np.array(sorted((min(times), max(times)) for times in clocks))
    in_turn = (spans[1:, 0] >= spans[:-1, 1]).all()
    return bool(count > MAX_PHASES / 2 and in_turn and np.median(np.diff(spans)) > _RAW_AFTER_S)


def _rank(frame: Frame) -> tuple[int, str, int, int]:
    return frame.header.series_number, frame.header.series_uid, frame.header.instance_number, frame.index


def _unused_id(frames: Sequence[Frame], taken: set[str]) -> str:
    """A digest of UIDs. Where one series gives several scans, each next one digests the id before."""
    first = min(frames, key=_rank)
    scan_id = repr(
        (first.header.study_uid, first.header.series_uid, *first.image_type[2:], first.contrast[0])
    )
    while (scan_id := "dicom-" + hashlib.sha256(scan_id.encode()).hexdigest()[:10]) in taken:
        pass
    taken.add(scan_id)
    return scan_id
