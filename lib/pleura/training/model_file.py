"""A dMRI model as one ZIP file that holds weights and settings, and nothing about any patient."""

import hashlib
import json
import math
import re
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError
from safetensors.torch import load_file

from pleura.errors import PleuraError
from pleura.files import replacing, scratch_folder, write_json
from pleura.imaging.new_structures import MOST_OWN_STRUCTURES
from pleura.segmentation.model import SETTINGS_FILE, Model
from pleura.studies.folder import read_json
from pleura.training.versions import model_files

FORMAT = 1
# The largest model, with the paper's networks and 32 own structures, takes about 120 MB.
MOST_BYTES = 250_000_000

_ABOUT_FILE = "about.json"
_MEMBER = re.compile(r"(model|about)\.json|[a-z][a-z0-9_-]{0,63}\.safetensors")
_MOST_MEMBERS = 100
_MOST_JSON_BYTES = 1_000_000


class SharedModel(NamedTuple):
    """`forerunners` are the digests of the retrained models that it descends from."""

    model: Model
    digest: str
    forerunners: Sequence[str]


class _About(BaseModel):
    format: int
    forerunners: list[Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]] = []


class _NetworkSize(BaseModel):
    """Networks are built before their weights are read, so their size is bounded first."""

    layers: Annotated[list[Annotated[int, Field(ge=1, le=16)]], Field(max_length=4)]
    growth: Annotated[list[Annotated[int, Field(ge=1, le=64)]], Field(max_length=4)]
    widths: Annotated[list[Annotated[int, Field(ge=1, le=256)]], Field(max_length=4)]
    bottleneck: int = Field(ge=1, le=4)


class _Settings(BaseModel):
    abcnet: _NetworkSize
    structures: list[object] = Field([], max_length=MOST_OWN_STRUCTURES)


def write_model_file(model: Model, forerunners: Sequence[str], path: Path) -> None:
    """The model is saved afresh, so nothing else in its folder comes along. Members carry no date."""
    with scratch_folder() as folder, replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        model.save(folder)
        write_json(folder / _ABOUT_FILE, _About(format=FORMAT, forerunners=list(forerunners)).model_dump())
        for file in (folder / _ABOUT_FILE, *model_files(folder)):
            archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())


def read_model_file(path: Path) -> SharedModel:
    """Safe on a file from anywhere: no code is run, nothing is written elsewhere, and sizes are bounded."""
    if path.stat().st_size > MOST_BYTES:
        raise _refusal(path, f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
    with scratch_folder() as folder:
        try:
            _unpack(path, folder)
            about = _About.model_validate_json((folder / _ABOUT_FILE).read_bytes())
            if about.format != FORMAT:
                raise _refusal(path, f"it has format {about.format}, so update Pleura")
            _Settings.model_validate(
                json.loads((folder / SETTINGS_FILE).read_bytes(), parse_constant=_finite, parse_float=_finite)
            )
        except ValidationError as error:
            found = error.errors()[0]
            raise _refusal(
                path, f"{'.'.join(map(str, found['loc']))} is not valid: {found['msg']}"
            ) from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise _refusal(path, f"it is damaged, or not from `pleura models export` ({error})") from error
        try:
            model = Model.load(folder)
            weights = (tensor for file in folder.glob("*.safetensors") for tensor in load_file(file).values())
            is_finite = all(tensor.isfinite().all() for tensor in weights)
        except Exception as error:
            cause = str(error).replace(str(folder), path.name).splitlines()[0].rstrip(".:")
            raise _refusal(path, f"its networks cannot be loaded ({cause})") from error
        if not is_finite:
            raise _refusal(path, "some of its weights are not numbers")
        return SharedModel(model, model_digest(folder), about.forerunners)


def model_digest(folder: Path) -> str:
    """The same for a model's folder wherever it has been exported and imported to."""
    settings = {key: value for key, value in read_json(folder / SETTINGS_FILE).items() if key != "structures"}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for file in sorted(folder.glob("[!.]*.safetensors")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _unpack(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members, names = archive.infolist(), archive.namelist()
        if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > MOST_BYTES:
            raise _refusal(path, f"it unpacks to over {_MOST_MEMBERS} files or {MOST_BYTES // 10**6} MB")
        for member in members:
            # The other methods cannot be stopped at the size that a member states.
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            is_small = member.file_size <= _MOST_JSON_BYTES or not member.filename.endswith(".json")
            if not (_MEMBER.fullmatch(member.filename) and is_plain and is_small):
                raise _refusal(path, f"it holds {member.filename[:80]!r}, which is no part of a model")
        if len(set(names)) < len(names) or not {_ABOUT_FILE, SETTINGS_FILE} <= set(names):
            raise _refusal(path, f"it must hold {_ABOUT_FILE}, {SETTINGS_FILE} and each network once")
        for member in members:
            with archive.open(member) as source, (folder / member.filename).open("wb") as target:
                shutil.copyfileobj(source, target)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{SETTINGS_FILE} holds {text}")
    return number


def _refusal(path: Path, cause: str) -> PleuraError:
    return PleuraError(f"{path.name} cannot be imported: {cause}.")
