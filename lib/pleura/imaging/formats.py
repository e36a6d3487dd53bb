"""NIfTI, NRRD and MetaImage files, 3D or 4D. The header is checked before any voxel is read."""

import bz2
import gzip
import io
import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import nibabel
import nrrd
import numpy as np
from isal import igzip

from pleura.errors import PleuraError
from pleura.files import replacing
from pleura.imaging.volume import RAS_TO_LPS, SQUARE_COSINE, Grid, Volume

# Longest first, so that `a.seq.nrrd` has the stem `a`.
EXTENSIONS = (".seq.nrrd", ".seg.nrrd", ".nii.gz", ".nrrd", ".nii", ".mha")
# A large study is 512x512x70 with 20 phases: a seventh of the first limit and a third of the second.
MAX_PHASE_VOXELS = 512**3
MAX_FILE_VOXELS = 1024**3

_MAX_HEADER_BYTES = 1 << 20
_MM_PER_NIFTI_UNIT = {"meter": 1000.0, "micron": 0.001}
_NIFTI_COMMENT = 6
_NIFTI_SCANNER = 1
_NRRD_SPACES = {
    "right-anterior-superior": "ras",
    "left-anterior-superior": "las",
    "left-posterior-superior": "lps",
}
_NRRD_DECOMPRESSORS: dict[str, Any] = {
    "gzip": igzip.open,
    "gz": igzip.open,
    "bzip2": bz2.open,
    "bz2": bz2.open,
}
_NO_ORIENTATION = "its header gives no orientation, so left cannot be told from right"
_NOT_GREY = "it holds colours, vectors or complex numbers, not one value a voxel"
_DETACHED = "its voxels are kept in another file; save it as a single file"


@dataclass(frozen=True)
class ImageHeader:
    """What a file says of itself.

    `notes` are the fields of an NRRD or MetaImage header, or the `key:=value` lines of a NIfTI comment.
    `sform_only` marks a NIfTI file without a qform, which ITK and Slicer never write.
    """

    grid: Grid
    phase_count: int
    notes: Mapping[str, Any] = field(default_factory=dict)
    sform_only: bool = False


# A header, and a function that reads the phases in order.
_Opened = tuple[ImageHeader, Callable[[], Iterable[np.ndarray]]]


def extension_of(name: str) -> str | None:
    """The image extension that a file name ends with, in lower case; None for any other file."""
    return next((extension for extension in EXTENSIONS if name.lower().endswith(extension)), None)


def stem_of(name: str) -> str:
    return name[: len(name) - len(extension_of(name) or "")]


def read_header(path: Path) -> ImageHeader:
    with _opened(path) as (header, _):
        return header


def read_phases(path: Path, *, first: int | None = None) -> list[Volume]:
    """The 3D volumes in a file: one for a 3D image, several for a 4D one, or only the `first` so many."""
    with closing(phases_in_turn(path)) as phases:
        return list(islice(phases, first))


def phases_in_turn(path: Path) -> Generator[Volume, None, None]:
    """Reads no further than it is asked to, where the format allows. The file stays open meanwhile."""
    with _opened(path) as (header, read_voxels):
        for stored in read_voxels():
            # Always a copy, so that one phase never keeps the whole file in memory.
            phase = np.array(stored, stored.dtype.newbyteorder("="), order="C")
            # Resampling tools leave NaN outside the field of view.
            yield Volume(np.nan_to_num(phase, copy=False, posinf=0, neginf=0), header.grid.affine)


def read_volume(path: Path) -> Volume:
    if (count := read_header(path).phase_count) != 1:
        raise PleuraError(f"{Path(path).name} holds {count} phases, where one 3D image is expected.")
    return read_phases(path)[0]


def nifti_gz_bytes(volume: Volume, *, compress: bool) -> bytes:
    """The content of a `.nii.gz` file. Compressing a scan takes longer than sending it across one machine."""
    content = _nifti_bytes(volume.array, volume.grid, {})
    # Only zlib's level 0 stores the bytes as they are.
    return igzip.compress(content, 1, mtime=0) if compress else gzip.compress(content, 0, mtime=0)


def write_volume(volume: Volume, path: Path, *, notes: Mapping[str, str] | None = None) -> None:
    write_phases([volume], path, notes=notes)


def write_phases(volumes: Sequence[Volume], path: Path, *, notes: Mapping[str, str] | None = None) -> None:
    """Write volumes on one grid atomically, in the format that the extension names. MetaImage drops notes."""
    path = Path(path)
    grid = volumes[0].grid
    if not all(grid.matches(volume.grid) for volume in volumes):
        raise PleuraError(f"Cannot write {path.name}: its phases lie on different grids.")
    array = volumes[0].array if len(volumes) == 1 else np.stack([v.array.T for v in volumes]).T
    if array.dtype == bool:
        array = array.astype(np.uint8)
    write = _WRITERS[_format_of(path)]
    with replacing(path) as partial:
        write(array, grid, partial, notes or {})


def _format_of(path: Path) -> str:
    extension = extension_of(path.name)
    if extension is None:
        raise PleuraError(f"{path.name} is not a .nii.gz, .nii, .nrrd or .mha file.")
    return extension.removesuffix(".gz").rpartition(".")[2]


@contextmanager
def _opened(path: Path) -> Iterator[_Opened]:
    path = Path(path)
    open_format = _OPENERS[_format_of(path)]
    try:
        with open_format(path) as (header, read_voxels):
            _check_size(header)
            yield header, read_voxels
    # The libraries raise a dozen unrelated types on damaged files.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or "it is empty or damaged"
        raise PleuraError(f"Cannot read {path.name}: {cause.splitlines()[-1].rstrip('.')}.") from error


def _check_size(header: ImageHeader) -> None:
    voxels = math.prod(header.grid.shape)
    if header.phase_count < 1:
        raise ValueError("it holds no image")
    if voxels > MAX_PHASE_VOXELS or voxels * header.phase_count > MAX_FILE_VOXELS:
        size = "x".join(map(str, header.grid.shape))
        raise ValueError(
            f"its header declares {header.phase_count} x {size} voxels, and the limit is "
            f"{MAX_PHASE_VOXELS:,} a phase and {MAX_FILE_VOXELS:,} a file"
        )


@contextmanager
def _open_nifti(path: Path) -> Iterator[_Opened]:
    opener: Any = igzip.open if path.name.lower().endswith(".gz") else open
    with opener(path, "rb") as stream:
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        kinds = (nibabel.Nifti1Image, nibabel.Nifti2Image)
        kind = next((kind for kind in kinds if kind.header_class.may_contain_header(start)), None)
        if kind is None:
            raise ValueError("it is not a NIfTI image")
        image = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        header = image.header
        if not header["sform_code"] and not header["qform_code"]:
            raise ValueError(_NO_ORIENTATION)
        if header.get_data_dtype().kind not in "iuf" or math.prod(image.shape[4:]) > 1:
            raise ValueError(_NOT_GREY)
        comments = b"\n".join(e.content for e in header.extensions if e.get_code() == _NIFTI_COMMENT)
        notes = dict(re.findall(r"^(\w+):=([^\n\0]*)", comments.decode("latin-1"), re.MULTILINE))
        grid = _nifti_grid(header, path)

        def read_voxels() -> Iterator[np.ndarray]:
            stored = image.dataobj.reshape((*grid.shape, -1))
            for index in range(stored.shape[3]):
                array = stored[..., index]
                yield array if (stored.slope, stored.inter) == (1, 0) else array.astype(np.float32)

        yield ImageHeader(grid, int(math.prod(image.shape[3:])), notes, not header["qform_code"]), read_voxels


def _nifti_grid(header: Any, path: Path) -> Grid:
    """The grid that Slicer shows. A header has room for two geometries, the sform and the qform."""
    shape = tuple(int(size) for size in header.get_data_shape()[:3])
    to_mm = np.diag([_MM_PER_NIFTI_UNIT.get(header.get_xyzt_units()[0], 1.0)] * 3 + [1])
    stated = Grid(shape, to_mm @ header.get_best_affine())
    if not header["sform_code"]:
        return stated
    others = []
    # A qform may be void, and the sform is then all there is.
    with suppress(PleuraError, ValueError, nibabel.spatialimages.HeaderDataError):
        # ITK takes an sform's directions, but the voxel size from pixdim.
        resized = Grid(shape, stated.affine * [*(to_mm[0, 0] * header["pixdim"][1:4] / stated.spacing), 1])
        others = [] if resized.matches(stated) else [resized.affine]
        qform = Grid(shape, to_mm @ header.get_qform()) if header["qform_code"] else stated
        if not qform.matches(stated):
            is_plain = header["sform_code"] == _NIFTI_SCANNER and stated.skew < SQUARE_COSINE
            if not is_plain and _itk_reads(path, qform):
                return Grid(shape, qform.affine, (stated.affine, stated.squared().affine), is_qform=True)
            others.append(qform.affine)
    return Grid(shape, stated.affine, tuple(others)).squared()


def _itk_reads(path: Path, grid: Grid) -> bool:
    """Whether ITK puts a NIfTI file on this grid. Its choice between the two forms follows no simple rule."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("NiftiImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return False
    return Grid(grid.shape, _itk_affine(reader)).matches(grid)


def _itk_affine(reader: Any) -> np.ndarray:
    count = min(reader.GetDimension(), 3)
    steps = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * reader.GetSpacing()
    affine = np.eye(4)
    affine[:count, :count], affine[:count, 3] = steps[:count, :count], reader.GetOrigin()[:count]
    return RAS_TO_LPS @ affine


def segment_prefixes(notes: Mapping[str, Any]) -> list[str]:
    """`Segment0`, `Segment1` and so on, if the header is that of a Slicer segmentation."""
    numbers = [int(match[1]) for key in notes if (match := re.fullmatch(r"Segment(\d+)_Name", key))]
    return [f"Segment{number}" for number in sorted(numbers)]


@contextmanager
def _open_nrrd(path: Path) -> Iterator[_Opened]:
    with path.open("rb") as stream:
        start = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
        # Slicer writes names in UTF-8. Given bytes, pynrrd would drop every letter outside ASCII.
        fields = nrrd.read_header(line.decode("utf-8", "backslashreplace") for line in start)
        stream.seek(start.tell())
        if "data file" in fields or "datafile" in fields:
            raise ValueError(_DETACHED)
        affine, axes = _nrrd_geometry(fields)
        sizes = [int(fields["sizes"][axis]) for axis in axes]

        def read_voxels() -> np.ndarray:
            decompress = _NRRD_DECOMPRESSORS.get(fields["encoding"])
            if decompress is None:
                return _phases_first(nrrd.read_data(fields, stream).transpose(axes))
            # pynrrd would inflate the whole stream, however little the header declares.
            raw = io.BytesIO(decompress(stream).read(8 * math.prod(sizes)))
            return _phases_first(nrrd.read_data({**fields, "encoding": "raw"}, raw).transpose(axes))

        yield ImageHeader(Grid(tuple(sizes[:3]), affine).squared(), math.prod(sizes[3:]), fields), read_voxels


def _nrrd_geometry(fields: Mapping[str, Any]) -> tuple[np.ndarray, list[int]]:
    """The affine, and the file's axes with the three spatial ones first."""
    space = fields.get("space", "lps").lower().removesuffix("-time")
    space = _NRRD_SPACES.get(space, space)[:3]
    if "space directions" not in fields or space not in _NRRD_SPACES.values():
        raise ValueError(_NO_ORIENTATION)
    directions = np.asarray(fields["space directions"], float)[:, :3]
    spatial = [axis for axis, step in enumerate(directions) if np.nan_to_num(step).any()]
    others = [axis for axis in range(len(directions)) if axis not in spatial]
    if len(spatial) != 3 or len(others) > 1:
        raise ValueError("it is not a 3D image or a series of 3D images")
    # ITK saves the layers of a segmentation as the components of a vector or a colour.
    kinds = [] if segment_prefixes(fields) else fields.get("kinds", [])
    if any(re.search("color|vector|complex|matrix", kind) for kind in kinds):
        raise ValueError(_NOT_GREY)
    affine = np.eye(4)
    affine[:3, :3] = directions[spatial].T
    affine[:3, 3] = fields.get("space origin", np.zeros(3))[:3]
    affine[:3] *= [[1 if letter in "ras" else -1] for letter in space]
    return affine, spatial + others


@contextmanager
def _open_mha(path: Path) -> Iterator[_Opened]:
    import SimpleITK as sitk

    with path.open("rb") as stream:
        start = stream.read(_MAX_HEADER_BYTES)
    source = re.search(rb"ElementDataFile\s*[=:]\s*(\S+)", start)
    if source is None or source[1].upper() != b"LOCAL":
        raise ValueError(_DETACHED if source else "it is not a MetaImage")
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    # ITK would cut the letters outside ASCII off the end of a segment's name.
    text = start[: source.start()].decode("utf-8", "backslashreplace")
    notes = dict(re.findall(r"^(\S+) = (.*?)\r?$", text, re.MULTILINE))
    sizes, layers = reader.GetSize(), reader.GetNumberOfComponents()
    if layers > 1 and (len(sizes) > 3 or not segment_prefixes(notes)):
        raise ValueError(_NOT_GREY)
    if len(sizes) not in (3, 4):
        raise ValueError("it is not a 3D image or a series of 3D images")

    def read_voxels() -> np.ndarray:
        array = sitk.GetArrayFromImage(reader.Execute()).T
        return array if layers > 1 else _phases_first(array)

    grid = Grid(sizes[:3], _itk_affine(reader)).squared()
    yield ImageHeader(grid, layers * math.prod(sizes[3:]), notes), read_voxels


def _phases_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 3, 0) if array.ndim == 4 else array[np.newaxis]


def _nifti_bytes(array: np.ndarray, grid: Grid, notes: Mapping[str, str]) -> bytes:
    image = nibabel.Nifti1Image(array, grid.affine, dtype=array.dtype)
    image.header.set_xyzt_units("mm")
    image.set_sform(grid.affine, "scanner")
    image.set_qform(grid.affine, "scanner")
    if notes:
        comment = "".join(f"{key}:={value}\n" for key, value in notes.items()).encode("ascii")
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(_NIFTI_COMMENT, comment))
    return image.to_bytes()


def _write_nifti(array: np.ndarray, grid: Grid, path: Path, notes: Mapping[str, str]) -> None:
    content = _nifti_bytes(array, grid, notes)
    # A label's history takes equal bytes for equal voxels, and holds files that the slower zlib wrote.
    compress = igzip.compress if array.ndim == 4 and array.itemsize > 1 else gzip.compress
    path.write_bytes(compress(content, 1, mtime=0) if path.name.lower().endswith(".gz") else content)


def _write_nrrd(array: np.ndarray, grid: Grid, path: Path, notes: Mapping[str, str]) -> None:
    affine = RAS_TO_LPS @ grid.affine
    directions, kinds = list(affine[:3, :3].T), ["domain"] * 3
    if array.ndim == 4:
        # Every Slicer 5 reads sequences and layers from the first axis; only the newest from the last.
        array = np.moveaxis(array, 3, 0)
        if array.itemsize == 1:
            # A label's layers are interleaved here, several times faster than pynrrd would do it.
            array = np.stack(list(array), out=np.empty(array.shape, array.dtype, order="F"))
        directions, kinds = [np.full(3, np.nan), *directions], ["list", *kinds]
    fields = {
        "space": "left-posterior-superior",
        "space directions": np.array(directions),
        "space origin": affine[:3, 3],
        "kinds": kinds,
        **notes,
    }
    with path.open("wb") as stream:
        nrrd.write(stream, array, fields, compression_level=1)


def _write_mha(array: np.ndarray, grid: Grid, path: Path, notes: Mapping[str, str]) -> None:
    import SimpleITK as sitk

    affine, extra = RAS_TO_LPS @ grid.affine, array.ndim - 3
    direction = np.eye(array.ndim)
    direction[:3, :3] = affine[:3, :3] / grid.spacing
    image = sitk.GetImageFromArray(array.T, isVector=False)
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing(grid.spacing.tolist() + [1.0] * extra)
    image.SetOrigin(affine[:3, 3].tolist() + [0.0] * extra)
    # ITK writes a detached header unless the extension is in lower case.
    lower_case = path.with_suffix(".mha")
    sitk.WriteImage(image, str(lower_case), useCompression=True, compressionLevel=1)
    lower_case.replace(path)


_OPENERS = {"nii": _open_nifti, "nrrd": _open_nrrd, "mha": _open_mha}
_WRITERS = {"nii": _write_nifti, "nrrd": _write_nrrd, "mha": _write_mha}
