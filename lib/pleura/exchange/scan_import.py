"""Importing a scanner's DICOM as plain images: the voxels and their geometry arrive, and nothing else."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.exchange.dicomweb import Archive, is_url
from pleura.exchange.importer import DryRun, Importer
from pleura.exchange.keys import Codes, Origin
from pleura.imaging.dicom.scans import Scan, files_under, find_scans
from pleura.imaging.placement import place
from pleura.imaging.volume import Volume
from pleura.motion.construction.construct import construct
from pleura.motion.construction.outputs import write_choices
from pleura.motion.construction.raw import RawSeries
from pleura.motion.timing import dicom_timing, write_timing
from pleura.notices import PassedOver, failures_among


@dataclass(frozen=True)
class ScanImport:
    """Imports scans one at a time. What fails or is passed over is added to the runner's failures."""

    importer: Importer
    codes: Codes
    runner: TaskRunner
    allow_incomplete: bool = False

    def run(self, source: str, match: Sequence[str] = ()) -> list[str]:
        """A line for each scan from a folder, or from the studies on a server that fit KEYWORD=VALUE."""
        if match and not is_url(source):
            raise PleuraError("--match searches a DICOMweb server; it cannot filter a folder.")
        self.importer.check_key_table()
        lines = self._from_server(source, match) if is_url(source) else self._from_folder(Path(source))
        if not lines and not failures_among(self.runner.failures):
            raise PleuraError("The source holds no DICOM scan. Check its path, or the search.")
        return lines

    def _from_folder(self, folder: Path) -> list[str]:
        lines = self._from_files(files_under(folder))
        errors: list[OSError] = []
        links = [
            name
            for top, names, _ in os.walk(folder, onerror=errors.append)
            for name in names
            if Path(top, name).is_symlink()
        ]
        if links:
            self.runner.failures.append(
                PassedOver(f"Left out {len(links)} link(s) to folders. Import those by name.")
            )
        # Unnamed: a folder of DICOM files is often called after the patient.
        self.runner.failures += [
            f"A sub-folder cannot be read: {e.strerror}." for e in errors if folder.is_dir()
        ]
        return lines

    def _from_server(self, url: str, match: Sequence[str]) -> list[str]:
        archive = Archive(url, self.runner.failures)

        def pull(study: tuple[int, str]) -> list[str]:
            with archive.pulled(study[1]) as files:
                return self._from_files(files)

        uids = archive.studies(dict(pair.partition("=")[::2] for pair in match))
        pulled = self.runner.map(
            pull, enumerate(uids, 1), name=lambda study: f"study {study[0]}", unit="study"
        )
        return [line for study in pulled for line in study]

    def _from_files(self, files: Sequence[Path]) -> list[str]:
        scans, problems = find_scans(
            self.runner.progress(files, len(files), "file"), keep_incomplete=lambda _: self.allow_incomplete
        )
        self.runner.failures += problems
        return self.runner.map(self._add, scans, unit="scan")

    def _add(self, scan: Scan) -> str:
        """Add a scan, building its cycle first if it is raw."""
        if min(scan.grid.shape) == 1:
            raise PleuraError("It is a film of one slice, not a volume.")
        importer, header = self.importer, scan.locations[0][0].header
        origin = Origin(scan.id, header.patient_id, header.study_uid, header.study_date)
        subject = importer.name(origin, self.codes).subject
        content = f"{len(scan.locations[0])} {'raw frames' if scan.is_raw else 'phase(s)'}"
        summary = f"series {header.series_number}, {'x'.join(map(str, scan.grid.shape))}, {content}"
        if isinstance(importer, DryRun):
            return f"{subject}: {summary}"
        construction = construct(RawSeries.from_scan(scan)) if scan.is_raw else None
        images = construction.phases if construction else [stack.read() for stack in scan.phases]
        present, again = importer.images_of(subject), False
        if present and not scan.is_raw and not _are_equal(present, images):
            # Pleura 0.1 kept unused bits, dropped some locations and joined some contrasts.
            former = [stack.read(unused_bits=True) for stack in scan.phases]
            if _are_equal(present, former):
                return f"{subject}: {summary}"
            if again := any(_is_part_of(old, new) for old in present for new in former):
                summary += f". {subject} is another reading of this scan, and stays with its labels"
        phases = {f"ph{index:02d}" if len(images) > 1 else "": image for index, image in enumerate(images)}
        subject = importer.add_scan(origin, phases, self.codes, again=again).subject
        if construction:
            write_choices(construction, importer.studies.path / subject)
            summary += f", built into {len(images)} phases. {construction.advice}"
        timing = construction.timing if construction else dicom_timing(scan.phases)
        write_timing(timing, importer.studies.path / subject)
        return f"{subject}: {summary}".strip()


def _are_equal(some: Sequence[Volume], others: Sequence[Volume]) -> bool:
    return len(some) == len(others) and all(
        one.array.size == other.array.size and _is_part_of(one, other)
        for one, other in zip(some, others, strict=True)
    )


def _is_part_of(part: Volume, whole: Volume) -> bool:
    placement = place(part.grid, whole.grid)
    if placement is None or not placement.is_inside:
        return False
    return np.array_equal(placement.part_inside(part.array), whole.array[placement.region])
