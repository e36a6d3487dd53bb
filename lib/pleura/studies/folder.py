"""What the studies folder of any app has: a format version, secret keys, locks and caches."""

import hashlib
import hmac
import json
import os
import re
import secrets
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from filelock import BaseFileLock, FileLock

from pleura.errors import PleuraError
from pleura.files import is_device_name, patiently, remove_abandoned_below, replacing, write_json

FORMAT_VERSION = 1
# A folder is in this format from its first own structure or mark of out of view, which Pleura 0.1 would drop.
STRUCTURES_FORMAT = 2
# Sub-folders that never hold a subject.
RESERVED_FOLDERS = frozenset({"labels", "models", "reads"})

_MARKER = "pleura.json"


class NotFoundError(PleuraError):
    """No such subject, phase, version or job."""


class ConflictError(PleuraError):
    """The request would undo someone else's work."""


class StudiesFolder:
    """Opening and reading a folder writes nothing, so a read-only one works too."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        if not self.path.is_dir():
            raise PleuraError(f"The studies folder {path} does not exist.")
        self._marker = self.path / _MARKER
        version = read_side_file(self._marker).get("format", FORMAT_VERSION)
        if version not in (FORMAT_VERSION, STRUCTURES_FORMAT):
            raise PleuraError(
                f"{path} is in studies format {version}; this Pleura reads format {FORMAT_VERSION} "
                f"and {STRUCTURES_FORMAT}."
            )
        self.private = self.path / ".pleura"
        self._is_cleared = False

    def lock(self, name: str) -> BaseFileLock:
        """Take this before writing. It holds across threads and processes, and dies with its process."""
        if not self._is_cleared:
            self._is_cleared = True
            self._remove_partial_files()
        if not self._marker.exists():
            write_json(self._marker, {"format": FORMAT_VERSION})
        (self.private / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.private / "locks" / f"{name}.lock", poll_interval=0.005)

    def raise_format(self) -> None:
        """Keep older releases from opening the folder, and so from dropping what they do not know."""
        if (marker := read_side_file(self._marker)).get("format") != STRUCTURES_FORMAT:
            write_json(self._marker, marker | {"format": STRUCTURES_FORMAT})

    def _remove_partial_files(self) -> None:
        """What killed processes left, also where nothing will be written again."""
        remove_abandoned_below(self.path)
        # Pleura 0.1 gathered the phases of an import there.
        for folder in self.private.glob("tmp????????"):
            shutil.rmtree(folder, ignore_errors=True)

    def check_outside(self, output: Path) -> None:
        """Refuse an output folder in here, where its files would be taken for images or for tracings."""
        if output.resolve().is_relative_to(self.path):
            raise PleuraError(f"{output} is inside the studies folder. Write somewhere else.")

    def cache(self, name: str) -> Path:
        """A folder for what can be deleted without losing a label."""
        path = self.private / "cache" / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def secret(self, name: str) -> bytes:
        """A random key, made on first use, that only the folder's owner can read."""
        path = self.private / f"{name}.key"
        if _is_missing_or_empty(path):
            with self.lock("keys"):
                if _is_missing_or_empty(path):
                    write_private(path, secrets.token_hex(32))
        return path.read_bytes()

    def pseudonym(self, patient_id: str) -> str:
        """The same for the same patient in this folder, and not reversible without the folder's key."""
        return "p-" + hmac.new(self._pseudonym_key, patient_id.encode(), "sha256").hexdigest()[:12]

    @cached_property
    def _pseudonym_key(self) -> bytes:
        return self.secret("pseudonyms")


def is_studies_folder(path: Path) -> bool:
    """Whether Pleura has ever saved anything in this folder."""
    return (path / _MARKER).is_file()


def studies_folder_of(image: Path) -> Path | None:
    """The studies folder that a file lies in, at any depth."""
    return next(filter(is_studies_folder, image.absolute().parents), None)


def _is_missing_or_empty(path: Path) -> bool:
    return not path.exists() or not path.read_bytes().strip(b"\0 \r\n")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file; an empty one if there is no file."""
    try:
        content = json.loads(patiently(path.read_bytes, path))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise PleuraError(f"{path.name} is damaged: {error}.") from error
    if not isinstance(content, dict):
        raise PleuraError(f"{path.name} is damaged: it does not hold a JSON object.")
    return content


def read_side_file(path: Path) -> dict[str, Any]:
    """Like `read_json`, for a file whose content can be rebuilt: a damaged one reads as empty."""
    try:
        return read_json(path)
    except PleuraError:
        return {}


def write_private(path: Path, text: str) -> None:
    with replacing(path, private=True) as partial:
        partial.write_text(text, encoding="utf-8")


def signature_of(*files: Path | str) -> str:
    """A short text that changes whenever one of the files does, found without reading them."""
    marks = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, files)]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def natural_key(name: str) -> list[str | int]:
    """Sorts `ph2` before `ph10`, whatever the letter case."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def folded(name: str) -> str:
    """The same for names that differ only by letter case, outer spaces or the way a letter is encoded."""
    return normalize("NFKC", name).strip().casefold()


def check_name(name: str, what: str) -> str:
    """Refuse a name from a client that could not be a plain file name on every system."""
    if not re.fullmatch(r'[^\x00-\x1f<>:"/\\|?*.~ ][^\x00-\x1f<>:"/\\|?*~]*(?<![. ])', name) or (
        len(name.encode(errors="replace")) > 150
    ):
        raise PleuraError(f"{name!r} cannot be {what}: use letters, digits, spaces, dots, '-' and '_'.")
    if is_device_name(name):
        raise PleuraError(f"{name!r} cannot be {what}: Windows allows no file of that name.")
    return name
