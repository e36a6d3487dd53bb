"""Writing files so that a crash leaves the old content or the new, never a part."""

import json
import os
import platform
import re
import secrets
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

IS_WINDOWS = sys.platform == "win32"
SCRATCH_PREFIX = ".pleura-partial-"
_OWN_SCRATCH = f"{SCRATCH_PREFIX}{zlib.crc32(platform.node().encode()):08x}-"
# A folder's lock does not reach other machines that share a disk, so their folders go by age.
_ABANDONED_AFTER_S = 24 * 3600
# Pleura 0.1 put eight hexadecimal digits before a partial file's name, and took no lock. A date is not its.
_FORMER_PARTIAL = re.compile(
    r"\.(?!(19|20)\d{6})[0-9a-f]{8}\..+\.(nii|gz|nrrd|mha|dcm|csv|json|png|html|safetensors|pt|key)"
)
_FORMER_ABANDONED_AFTER_S = 60
_PATIENCE_S = 5.0

Outcome = TypeVar("Outcome")


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a path of the same name to write to, which replaces `path` if the block succeeds.

    Only its owner can read a private file.
    """
    with scratch_folder(path.parent, private=private) as scratch:
        partial = scratch / path.name
        if private:
            partial.touch(mode=0o600)
        yield partial
        with patiently(lambda: partial.open("rb+"), path) as written:
            os.fsync(written.fileno())
        patiently(lambda: partial.replace(path), path)


def move(source: Path, target: Path) -> None:
    """Rename a file or folder. A file takes the place of one that is there."""
    patiently(lambda: source.replace(target), source)


def delete(file: Path) -> None:
    """Delete a file, if it exists."""
    patiently(lambda: file.unlink(missing_ok=True), file)


def patiently(action: Callable[[], Outcome], path: Path) -> Outcome:
    """Do something to `path`, waiting a few seconds if Windows refuses.

    It refuses to replace, move or delete a file for as long as anyone reads it, be that another request or a
    virus scanner, and to open a file that is being replaced.
    """
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return action()
        except PermissionError as error:
            if not IS_WINDOWS:
                raise
            if time.monotonic() > deadline:
                cause = f"{path.name} is open in another program, or you may not use it"
                raise PermissionError(error.errno, cause) from error
        time.sleep(0.02)


def is_device_name(name: str) -> bool:
    """Whether Windows takes a file of this name, with any extension, for a device."""
    return bool(re.fullmatch(r"(con|prn|aux|nul|(com|lpt)\d) *(\..*)?", name, re.IGNORECASE))


def is_writable(folder: Path) -> bool:
    """Found by trying, since on Windows `os.access` says yes for every folder."""
    try:
        with scratch_folder(folder):
            return True
    except OSError:
        return False


@contextmanager
def scratch_folder(parent: Path | None = None, *, private: bool = False) -> Iterator[Path]:
    """Yield a hidden folder in `parent`, by default the system's temporary one, and delete it.

    If the process is killed first, the next one that writes in `parent` deletes it.
    """
    # On Windows a file keeps the access rights of the folder that it was made in, wherever it is moved.
    mode = 0o777 if IS_WINDOWS and parent and not private else 0o700
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    with ExitStack() as locks:
        while True:
            folder = parent / f"{_OWN_SCRATCH}{secrets.token_hex(5)}"
            folder.mkdir(mode)
            # Until it is locked, another process may take it for abandoned.
            with suppress(FileNotFoundError):
                locks.enter_context(_locked(folder, wait=True))
                if folder.exists():
                    break
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Delete the scratch folders and partial files that killed processes left in `parent`."""
    for path in parent.glob(".*"):
        with suppress(OSError):
            age_s = time.time() - path.stat().st_mtime
            if path.name.startswith(SCRATCH_PREFIX):
                with _locked(path, wait=False) as unused:
                    is_ours = unused and path.name.startswith(_OWN_SCRATCH)
                    if is_ours or (unused is not False and age_s > _ABANDONED_AFTER_S):
                        shutil.rmtree(path)
            elif _FORMER_PARTIAL.fullmatch(path.name) and age_s > _FORMER_ABANDONED_AFTER_S:
                path.unlink()


def remove_abandoned_below(root: Path) -> None:
    """As `remove_abandoned`, in every folder of a tree, for places that may never be written to again."""
    for parent, folders, files in os.walk(root):
        if any(name.startswith(".") for name in folders + files):
            remove_abandoned(Path(parent))


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[bool | None]:
    """Yield whether the lock was free, or None where folders cannot be locked. It ends with the process."""
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    taken: bool | None = True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        taken = False if isinstance(error, BlockingIOError) else None
    try:
        yield taken
    finally:
        os.close(descriptor)


def write_json(path: Path, content: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def shipped_model(name: str) -> Path:
    """The folder of a shipped model: inside the package in a wheel, beside `lib` in a checkout."""
    package = Path(__file__).parent
    root = package if (package / "model").is_dir() else package.parents[1]
    return root / "model" / name
