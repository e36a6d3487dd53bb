"""Processor time of Submit on the server, with the seven organs and with five own structures besides.

    python benchmarks/submit_speed.py

A simulated 320x320x35 phase is proposed, its liver and one own structure are edited, and the file is read
and saved as the routes do it: flat from the stock plugin, and layered from our extension.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from pleura.annotation.predictions import Predictor
from pleura.annotation.service import AnnotationService
from pleura.imaging.boxes import Box
from pleura.imaging.flattening import flattened, listing_order
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.hemidiaphragms import draft_hemidiaphragms
from pleura.segmentation.prediction import Prediction
from pleura.simulation.phantom import breathing_child
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure

REPEATS = 5


def own_masks(label: Label) -> dict[str, np.ndarray]:
    """Both hemidiaphragms, a heart that overlaps the lungs, a lobe and a lesion."""
    canonical = label.on(label.grid.canonical())
    places = np.indices(canonical.grid.shape, sparse=True)

    def ball(centre: np.ndarray, radius_mm: float) -> np.ndarray:
        steps = zip(places, centre, canonical.grid.spacing, strict=True)
        return sum(((place - at) * size) ** 2 for place, at, size in steps) < radius_mm**2

    left, right, liver = (
        Box.around(canonical.mask(organ)).centre for organ in (Organ.LEFT_LUNG, Organ.RIGHT_LUNG, Organ.LIVER)
    )
    masks = {
        "heart": ball((left + right) / 2, 42),
        "lobe": canonical.mask(Organ.RIGHT_LUNG) & (places[2] > right[2]),
        "lesion": ball(liver, 12),
    } | {sheet.key: mask for sheet, mask in draft_hemidiaphragms(canonical).items()}
    return {name: canonical.flat.with_array(mask).on(label.grid).array for name, mask in masks.items()}


def trimmed(label: Label, structure: Structure, voxels: int) -> Label:
    mask = label.mask(structure).copy()
    mask.flat[np.flatnonzero(mask)[:voxels]] = False
    return label.with_masks(label.masks() | {structure: mask})


class Proposing(Predictor):
    """Stands in for the networks, whose time is no part of Submit."""

    label: Label

    def segment(self, image: Volume, **options: Any) -> Prediction:
        return Prediction(replace(self.label), {}, {})


def submit_seconds(image: Volume, label: Label, own: dict[str, np.ndarray], *, flat: bool) -> float:
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = Path(scratch, "studies"), Path(scratch, "label.nii.gz" if flat else "label.seg.nrrd")
        for number in range(REPEATS):
            write_volume(image.with_array(image.array + number), folder / f"scan{number}.nii.gz")
        studies = Studies(folder)
        label = replace(label, own={add_structure(studies, name): mask for name, mask in own.items()})
        service, order = (
            AnnotationService(studies, make_predictor=Proposing),
            listing_order(studies.structures),
        )
        service.predictor.label = label
        edited = label
        for structure in (Organ.LIVER, *label.traced_own[:1]):
            edited = trimmed(edited, structure, 500)
        if flat:
            write_volume(label.flat.with_array(flattened(edited, order)), file)
        else:
            write_label(edited, file)
        names = tuple(structure.key for structure in order) if flat else ()
        for subject in studies.subjects:
            [phase] = subject.phases
            service.segment(service.target(subject, phase), "annotator")
            started = time.process_time()
            sent = service.submissions.read(phase, file, names, "annotator")
            service.submissions.submit(phase, sent, "annotator")
            times.append(time.process_time() - started)
    return median(times)


def main(image: Volume, label: Label) -> None:
    own = own_masks(label)
    print("| client | seven organs, s | five own structures besides, s | ratio |\n|---|---|---|---|")
    for client, flat in (("stock plugin", True), ("extension", False)):
        seven, twelve = (submit_seconds(image, label, masks, flat=flat) for masks in ({}, own))
        print(f"| {client} | {seven:.2f} | {twelve:.2f} | {twelve / seven:.2f} |", flush=True)


if __name__ == "__main__":
    main(*breathing_child(11, phases=2)[0])
