"""Putting imported images and tracings into a studies folder, or only drawing what would be put there."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from pleura.errors import PleuraError
from pleura.exchange.keys import Codes, KeyTable, Name, Origin
from pleura.exchange.masks import check_sides
from pleura.files import move, scratch_folder
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.structures import ONLY_ORGANS, PAIRS, Structure, StructureTable
from pleura.imaging.volume import Volume
from pleura.studies.folder import check_name
from pleura.studies.provenance import fingerprints
from pleura.studies.states import CHECKED, State, States, states_of
from pleura.studies.store import StoredLabel, Studies
from pleura.studies.structures_file import add_structure
from pleura.studies.subjects import Phase, checksum_of


class Importer:
    """Importing the same thing twice changes nothing, and no image is ever replaced."""

    def __init__(self, studies: Path, *, key: Path | None = None, replace: bool = False) -> None:
        """`replace` lets an imported organ take the place of one that a person has checked."""
        self.keys = KeyTable(studies, key)
        studies.mkdir(parents=True, exist_ok=True)
        self.studies, self._replace = Studies(studies), replace

    @property
    def structures(self) -> StructureTable:
        return self.studies.structures

    def add_structures(self, structures: Iterable[Structure]) -> None:
        """Give the folder those of a public set's structures that it lacks."""
        for structure in structures:
            if structure not in self.structures:
                add_structure(self.studies, structure.key)

    def check_key_table(self) -> None:
        self.keys.check_belongs_to(self.studies)

    def name(self, origin: Origin, codes: Codes | None = None) -> Name:
        """The name that a scan has or would get. Nothing is recorded."""
        return self.keys.name(origin, self.studies, codes)

    def images_of(self, subject_id: str) -> list[Volume]:
        """Empty if there is no such subject."""
        return [self.studies.image(p) for s in self.studies.subjects if s.id == subject_id for p in s.phases]

    def add_scan(
        self, origin: Origin, images: Mapping[str, Volume], codes: Codes | None = None, *, again: bool = False
    ) -> Name:
        """Add images under a name from the key table. `again` gives a scan that is there a second name."""
        with self.keys.recording(origin, self.studies, codes, again=again) as name:
            self._add_images(name.subject, images)
        self.studies.set_person(name.subject, name.child)
        return name

    def add_image(self, subject_id: str, image: Volume) -> None:
        """Add a lone image of a public set, whose id names no patient."""
        self._add_images(subject_id, {"": image})
        self.studies.set_person(subject_id, subject_id)

    def add_labels(self, subject_id: str, images: Mapping[str, Volume], labels: Mapping[str, Label]) -> None:
        """Label images that were just added. Both go by phase name; a lone image has the name ""."""
        for phase, label in labels.items():
            self.add_label(self.studies.phase(_phase_id(subject_id, phase)), label)

    def add_label(
        self, phase: Phase, label: Label, noted: Mapping[Structure, State] | None = None
    ) -> set[Structure]:
        """Join a label to the phase's. Returns the organs that are a model's unchanged output.

        Those are the ones that this folder has proposed, and those whose state their file has `noted`.
        """
        self.structures.check_has(label.known)
        label, stored = label.on(phase.grid), self.studies.read_label(phase)
        by_model = dict.fromkeys(self.studies.model_output(phase, label), State.PREDICTED) | {**(noted or {})}
        if merged := _merged(label, states_of(label, State.EDITED) | by_model, stored, self._replace):
            self._save(phase, *merged, stored.version.number if stored else None)
        return set(by_model)

    def _save(self, phase: Phase, label: Label, states: Mapping[Structure, State], base: int | None) -> None:
        self.studies.save_label(phase, label, states, author="import", source="import", base=base)

    def _add_images(self, subject_id: str, images: Mapping[str, Volume]) -> None:
        studies = self.studies
        if "" in images:
            studies.add_image(subject_id, images[""])
            return
        folder = studies.path / check_name(subject_id, "a subject id")
        with studies.lock("images"):
            studies.refresh()
            present = [p for subject in studies.subjects if subject.id == subject_id for p in subject.phases]
            if list(map(studies.checksum, present)) == list(map(checksum_of, images.values())):
                return
            if present or folder.exists():
                raise PleuraError(f"The studies folder already has other images under the id {subject_id}.")
            # A server that is running sees the whole cycle or nothing.
            with scratch_folder(studies.private) as scratch:
                for phase, image in images.items():
                    write_volume(image, Path(scratch, subject_id, f"{phase}.nii.gz"))
                move(scratch / subject_id, folder)
            studies.refresh()


class DryRun(Importer):
    """Changes neither the studies folder nor the key table; draws an overlay of each label."""

    def __init__(
        self, studies: Path, overlays: Path, *, key: Path | None = None, replace: bool = False
    ) -> None:
        self.keys, self._overlays, self._replace = KeyTable(studies, key), overlays, replace
        self._numbers: dict[str, int] = {}
        self._present = Studies(studies) if studies.exists() else None
        if self._present:
            self.studies = self._present
            self.studies.check_outside(overlays)

    @property
    def structures(self) -> StructureTable:
        return self._present.structures if self._present else ONLY_ORGANS

    def add_structures(self, structures: Iterable[Structure]) -> None:
        pass

    def check_key_table(self) -> None:
        self.keys.check_belongs_to(self._present)

    def name(self, origin: Origin, codes: Codes | None = None) -> Name:
        child, visit = self.keys.checked_codes(origin, self._present, codes)
        child = child or f"new{self._numbers.setdefault(origin.scan, len(self._numbers) + 1)}"
        return Name(f"{child}_{visit or 'v1'}", child, visit)

    def add_scan(
        self, origin: Origin, images: Mapping[str, Volume], codes: Codes | None = None, *, again: bool = False
    ) -> Name:
        return self.name(origin, codes)

    def add_image(self, subject_id: str, image: Volume) -> None:
        check_name(subject_id, "an image id")

    def add_labels(self, subject_id: str, images: Mapping[str, Volume], labels: Mapping[str, Label]) -> None:
        for phase, label in labels.items():
            self._draw(images[phase], label, _phase_id(subject_id, phase))

    def add_label(
        self, phase: Phase, label: Label, noted: Mapping[Structure, State] | None = None
    ) -> set[Structure]:
        self._draw(self.studies.image(phase), label, phase.id)
        return super().add_label(phase, label, noted)

    def _save(self, phase: Phase, label: Label, states: Mapping[Structure, State], base: int | None) -> None:
        pass

    def _draw(self, image: Volume, label: Label, name: str) -> None:
        from pleura.imaging.overlay import draw_overlay

        draw_overlay(image, label, self._overlays / f"{name}.png")


def open_importer(
    studies: Path, *, dry_run: bool, overlays: Path, key: Path | None = None, replace: bool = False
) -> Importer:
    if dry_run:
        return DryRun(studies, overlays, key=key, replace=replace)
    return Importer(studies, key=key, replace=replace)


def _phase_id(subject_id: str, phase: str) -> str:
    return f"{subject_id}_{phase}" if phase else subject_id


def _merged(
    new: Label, states: Mapping[Structure, State], stored: StoredLabel | None, replace: bool
) -> tuple[Label, Mapping[Structure, State]] | None:
    """The stored label with the imported organs in it; None if they are all there already."""
    if stored is None:
        return new, states
    old, brought = stored.label, new.known
    checked = {organ for organ, state in stored.states.items() if state in CHECKED}
    kept = {organ: old.mask(organ) for organ in old.traced if organ not in brought}
    # Later masks win: an import may take voxels from a prediction, never from another checked organ.
    masks = {o: m for o, m in kept.items() if o not in checked} | new.masks()
    masks |= {o: m for o, m in kept.items() if o in checked}
    regions = [region for region in (old.unreadable, new.unreadable) if region is not None]
    unreadable = np.logical_or.reduce(regions) if regions else None
    label = Label.from_masks(
        masks,
        old.grid,
        absent=(old.absent - brought) | new.absent,
        unreadable=unreadable,
        out_of_view=(old.out_of_view - brought) | new.out_of_view,
    )
    # Each side may come in an import of its own.
    check_sides(
        label.only(frozenset(o for pair in PAIRS if brought & {*pair} for o in pair) & (brought | checked))
    )
    before, after = fingerprints(old), fingerprints(label)
    changed = {
        one
        for one in brought & checked
        if (after.get(one), one in label.absent) != (before.get(one), one in old.absent)
    }
    if changed and not replace:
        raise PleuraError(
            f"It already has another {min(changed).key}, checked by {stored.version.author}. "
            "Pass --replace to import over it; the history keeps the old one."
        )
    taken = changed | (brought - checked)
    merged = States({**stored.states, **{structure: states[structure] for structure in taken}})
    is_same = merged == stored.states and after == before
    if is_same and np.array_equal(unreadable, old.unreadable):  # type: ignore[arg-type]
        return None
    return label, merged
