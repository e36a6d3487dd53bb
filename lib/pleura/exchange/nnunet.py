"""An nnU-Net v2 raw dataset."""

import logging
import re
import weakref
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pleura.errors import PleuraError
from pleura.files import move, remove_abandoned_below, scratch_folder, write_json
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.structures import Structure
from pleura.studies.states import SCORABLE
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject

logger = logging.getLogger(__name__)

# nnU-Net splits a fold that is missing at random, by image.
FOLDS = 5


class _Case(NamedTuple):
    id: str
    person: str
    scorable: bool


def datasets(studies: Studies, folder: Path, structures: Collection[Structure]) -> list["Dataset"]:
    """One for the organs, and one for each own structure, since a label map holds no overlap."""
    organs = [structure for structure in structures if isinstance(structure, Organ)]
    own = [structure for structure in studies.structures.own if structure in structures]
    if not _is_dataset(folder):
        number = {structure: number for number, structure in enumerate(studies.structures.own, 2)}
        others = [Dataset(studies, folder / f"Dataset{number[one]:03d}_{one.key}", [one]) for one in own]
        return [Dataset(studies, folder, organs), *others] if organs else others
    if left_out := own[0 if organs else 1 :]:
        logger.warning(
            "%s is one dataset, so it cannot also hold %s. Export to the folder above it for one each.",
            folder.name, ", ".join(structure.key for structure in left_out),
        )  # fmt: skip
    return [Dataset(studies, folder, organs or own[:1])]


def _is_dataset(folder: Path) -> bool:
    return bool(re.fullmatch(r"Dataset\d{3}_.+", folder.name))


class Dataset:
    """Organs are numbered from 1 in our order, and what is not known gets nnU-Net's ignore label.

    Files appear in `folder` only at `finish`, so an export that is killed leaves no part of a dataset.
    """

    def __init__(self, studies: Studies, folder: Path, organs: Collection[Structure] = ORGANS) -> None:
        """`organs` are some of the seven, or one own structure."""
        self.folder = folder if _is_dataset(folder) else folder / "Dataset001_Pleura"
        studies.people.check()
        remove_abandoned_below(self.folder)
        if any(path.is_file() or path.name[0] == "." for path in self.folder.rglob("*")):
            raise PleuraError(f"{self.folder} is not empty: cases left in it would be trained on.")
        self._studies = studies
        self._values = {organ: value for value, organ in enumerate(sorted(set(organs)), 1)}
        self._ignore = len(self._values) + 1
        self._cases: list[_Case] = []
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)

    def add(self, subject: Subject, labels: Mapping[Phase, Label]) -> None:
        for phase, whole in labels.items():
            if not (label := whole.only(self._values)).known:
                continue
            image, version = self._studies.image(phase), self._studies.current(phase)
            scorable = version is not None and all(
                version.states[organ] in SCORABLE for organ in label.traced
            )
            target = image.with_array(self._target(label.on(image.grid)))
            write_volume(image, self._unfinished / "imagesTr" / f"{phase.id}_0000.nii.gz")
            write_volume(target, self._unfinished / "labelsTr" / f"{phase.id}.nii.gz")
            self._cases.append(_Case(phase.id, self._studies.person(subject), scorable))

    @property
    def structures(self) -> Collection[Structure]:
        return self._values.keys()

    def finish(self) -> None:
        if not self._cases:
            return
        labels: dict[str, int | list[int]] = {"background": 0}
        labels |= {organ.key: value for organ, value in self._values.items()}
        description: dict[str, object] = {
            "channel_names": {"0": "MRI"},
            "numTraining": len(self._cases),
            "file_ending": ".nii.gz",
            # The default reader takes the axes as they are stored, which differs from scan to scan.
            "overwrite_image_reader_writer": "NibabelIOWithReorient",
        }
        if Organ.SKIN in self._values and len(self._values) > 1:
            # The skin holds the organs, which nnU-Net calls a region.
            labels[Organ.SKIN.key] = description["regions_class_order"] = list(self._values.values())
        description["labels"] = labels | {"ignore": self._ignore}
        write_json(self._unfinished / "splits_final.json", [self._split(people) for people in self._folds()])
        write_json(self._unfinished / "dataset.json", description)
        for name in ("imagesTr", "labelsTr", "splits_final.json", "dataset.json"):
            move(self._unfinished / name, self.folder / name)
        self._held.close()

    @cached_property
    def _unfinished(self) -> Path:
        return self._held.enter_context(scratch_folder(self.folder))

    def _folds(self) -> list[list[str]]:
        """The people whom each fold holds out. With fewer than five to hold out, folds repeat."""
        people = sorted({case.person for case in self._cases if case.scorable})
        if not people or len({case.person for case in self._cases}) == 1:
            logger.warning("No person can be held out for validation. Train nnU-Net with the fold `all`.")
            return [[]] * FOLDS
        return [people[fold % len(people) :: FOLDS] for fold in range(FOLDS)]

    def _split(self, held_out: Collection[str]) -> dict[str, list[str]]:
        return {
            "train": [case.id for case in self._cases if case.person not in held_out],
            "val": [case.id for case in self._cases if case.person in held_out and case.scorable],
        }

    def _target(self, label: Label) -> np.ndarray:
        """An untraced organ may be anywhere in the body that no other organ is."""
        unknown = self._values.keys() - label.known
        rest = self._values.get(Organ.SKIN, 0)
        lookup = np.array([0, *(self._values.get(organ, rest) for organ in Organ)], np.uint8)
        if unknown:
            lookup[Organ.SKIN] = self._ignore
            lookup[0] = 0 if Organ.SKIN in label.traced else self._ignore
        target = lookup[label.flat.array]
        for structure, mask in label.own.items():
            target[mask] = self._values[structure]
        if label.unreadable is not None:
            target[label.unreadable] = self._ignore
        return target
