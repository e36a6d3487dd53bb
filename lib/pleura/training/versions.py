"""The retrained models of a studies folder: numbered, published atomically, and reversible."""

import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pleura.files import move, shipped_model, write_json
from pleura.studies.folder import NotFoundError, StudiesFolder, read_side_file, signature_of

SHIPPED = 0
RECORD_FILE = "version.json"

Loaded = TypeVar("Loaded")
_loading = threading.Lock()


@dataclass(frozen=True)
class Verdict:
    """How a training run ended. `version` is None if it made no model, as when it was stopped."""

    served: bool
    reason: str
    version: int | None = None
    # Validation scores of the new model and of the one that it was compared with.
    scores: Mapping[str, float] = field(default_factory=dict)
    previous_scores: Mapping[str, float] = field(default_factory=dict)
    # What it was trained on, and how.
    data: Mapping[str, Any] = field(default_factory=dict)
    time: str = ""
    # Checksums of the images that it and its forerunners were trained on. Earlier releases kept none.
    trained_on: Sequence[str] | None = None


class ModelVersions:
    """`models/<kind>/v0001/` and so on, and `current.json`, which names the one that is served."""

    def __init__(self, studies: StudiesFolder, kind: str = "dmri", *, fixed: int | None = None) -> None:
        """With `fixed`, that version counts as the served one."""
        self._studies, self._kind, self._fixed = studies, kind, fixed
        self.path = studies.path / "models" / kind
        # A run's checkpoints, kept until it ends so that a stopped one can resume.
        self.unfinished = self.path / "unfinished"

    def current(self) -> int:
        """The served version; 0 is the shipped model. With no pointer, the latest that passed validation."""
        if self._fixed is not None:
            return self._fixed
        number = read_side_file(self.path / "current.json").get("version")
        if isinstance(number, int):
            return number
        return max((verdict.version or SHIPPED for verdict in self.all() if verdict.served), default=SHIPPED)

    def pinned(self) -> "PinnedModel":
        """The served model."""
        return PinnedModel.at(self.folder())

    def folder(self, number: int | None = None) -> Path:
        number = self.current() if number is None else number
        return shipped_model(self._kind) if number == SHIPPED else self.path / f"v{number:04d}"

    def all(self) -> list[Verdict]:
        """Oldest first, with those that were never served."""
        damaged = Verdict(False, f"Its {RECORD_FILE} is missing or damaged.")
        return [
            replace(read_record(folder) or damaged, version=int(folder.name[1:]))
            for folder in sorted(self.path.glob("v[0-9][0-9][0-9][0-9]"))
        ]

    def add(
        self, save: Callable[[Path], None], verdict: Verdict, *, keep_unfinished: bool = False
    ) -> Verdict:
        """Store the model that `save` writes to a folder, and serve it if the verdict says so.

        The checkpoints are dropped, unless the model came from elsewhere and `keep_unfinished` is set.
        """
        with self._studies.lock(f"models-{self._kind}"):
            number = 1 + max((earlier.version or SHIPPED for earlier in self.all()), default=SHIPPED)
            verdict = replace(verdict, version=number, time=datetime.now(UTC).isoformat(timespec="seconds"))
            partial = self.path / ".partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            save(partial)
            write_json(partial / RECORD_FILE, asdict(verdict))
            move(partial, self.folder(number))
            if verdict.served:
                self.use(number)
            if not keep_unfinished:
                shutil.rmtree(self.unfinished, ignore_errors=True)
        return verdict

    def use(self, number: int) -> None:
        """Serve this version from now on."""
        if not self.folder(number).is_dir():
            raise NotFoundError(f"There is no model version {number}. `pleura models` lists them.")
        write_json(self.path / "current.json", {"version": number})


def model_folder(path: Path | None, kind: str = "dmri") -> Path:
    """What `--model` stands for: a model folder, a studies folder's current model, or the shipped one."""
    if path is None:
        return shipped_model(kind)
    if not path.is_dir():
        raise NotFoundError(f"The model folder {path} does not exist.")
    if any(path.glob("*.safetensors")) or (path / "model.json").exists():
        return path
    if not any((path / name).exists() for name in ("pleura.json", "labels", "models")):
        raise NotFoundError(f"{path} is neither a model folder nor a studies folder with labels or models.")
    return ModelVersions(StudiesFolder(path), kind).folder()


def model_files(folder: Path) -> list[Path]:
    """The files that decide a model's answers."""
    return sorted([*folder.glob("[!.]*.safetensors"), *folder.glob("model.json")])


def read_record(folder: Path) -> Verdict | None:
    """The record in a model's folder; None if it is damaged or there is none."""
    try:
        return Verdict(**read_side_file(folder / RECORD_FILE))
    except TypeError:
        return None


@dataclass(frozen=True)
class PinnedModel:
    """A model as it is now, whichever version is served later. It can be sent to another process.

    A command pins its model once. A server pins again for each request, so a new version or a rollback
    takes over at once: `ModelVersions(studies).pinned().load(Segmenter.load)`.
    """

    folder: Path
    signature: str

    @classmethod
    def of(cls, path: Path | None, kind: str = "dmri") -> "PinnedModel":
        """The model that `--model` stands for."""
        return cls.at(model_folder(path, kind).absolute())

    @classmethod
    def at(cls, folder: Path) -> "PinnedModel":
        return cls(folder, signature_of(*model_files(folder)))

    @property
    def version(self) -> str:
        """Tells models apart without loading one, and is fit for a file name."""
        return f"{self.folder.name}-{self.signature[:8]}"

    def load(self, read: Callable[[Path], Loaded]) -> Loaded:
        """What `read` makes of the folder. A process keeps its latest models, and its threads share them."""
        with _loading:
            return cast(Loaded, _latest(self, read))


# The served model, and the earlier ones that independent readings use.
@lru_cache(maxsize=3)
def _latest(model: PinnedModel, read: Callable[[Path], object]) -> object:
    return read(model.folder)
