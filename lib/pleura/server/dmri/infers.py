"""The dMRI app's models, as MONAI Label's InferTasks. None changes a stored label."""

import tempfile
import uuid
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from pleura.annotation.predictions import DEFAULT_METHOD
from pleura.annotation.scribbles import Scribbled, split_scribbles
from pleura.annotation.service import AnnotationService, Proposal, Target
from pleura.errors import PleuraError
from pleura.imaging.flattening import flattened, listing_order, unflattened
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import Unflatten, read_segments, write_label
from pleura.imaging.organs import ORGANS
from pleura.imaging.segments import UNREADABLE, mark_names
from pleura.imaging.structures import Structure
from pleura.motion.propagation import METHODS, check_method
from pleura.server.datastore import ORIGINAL
from pleura.server.dmri.messages import ClientParams, describe_proposal, proposal_notes
from pleura.server.http.uploads import parsed
from pleura.studies.history import NAMES_NOTE

Request = Mapping[str, Any]


class InferParams(ClientParams):
    method: str = DEFAULT_METHOD
    selected_label_name: str | None = None
    result_extension: Literal[".nii.gz", ".nii", ".nrrd", ".seg.nrrd"] = ".nii.gz"
    save_label: bool = False
    label_tag: str = ORIGINAL


class ProposalTask(InferTask):
    """A model whose result is a file with its `organs`, numbered from 1 in that order."""

    organs: tuple[Structure, ...] = ORGANS

    def __init__(
        self, annotation: AnnotationService, kind: str, description: str, config: dict[str, Any] | None = None
    ) -> None:
        super().__init__(kind, _numbered([organ.key for organ in self.organs]), 3, description, config)
        self._annotation = annotation

    def info(self) -> dict[str, Any]:
        return super().info() | {"labels": _numbered([structure.key for structure in self.structures()])}

    def structures(self, label: Label | None = None) -> Sequence[Structure]:
        """What a result replaces on screen: the model's `organs`, and the own structures in its `label`."""
        traced = label.traced_own if label else ()
        return listing_order(dict.fromkeys([*self.organs, *traced]))

    def is_valid(self) -> bool:
        return True

    def _target(self, request: Request) -> Target:
        file = Path(request["file"]) if request.get("file") else None
        return self._annotation.find_target(request["image"], request["client_id"], file)


class AutomaticTask(ProposalTask):
    """A model that needs nothing but the image, and so can also run in a batch."""

    @abstractmethod
    def propose(self, target: Target, person: str | None, request: Request) -> Proposal:
        """`person` is whom the result is shown to."""

    def __call__(self, request: Request) -> tuple[str, dict[str, Any]]:
        options, target = parsed(InferParams, request), self._target(request)
        proposal = self.propose(target, request["client_id"], request)
        if options.save_label and options.label_tag == ORIGINAL and target.phase and proposal.predicted:
            predicted = proposal.label.only(proposal.predicted)
            self._annotation.submissions.store_original(target.phase, predicted, request["model"])
        return _result(proposal, self.structures(proposal.label), options.result_extension)

    def store(self, request: Request) -> None:
        """For batch inference: keep the result as `original`, and fill in the organs that nobody checked."""
        subject, phase = self._annotation.catalogue.locate(request["image"])
        proposal = self.propose(self._annotation.target(subject, phase), None, request)
        if proposal.predicted:
            predicted, model = proposal.label.only(proposal.predicted), request["model"]
            self._annotation.submissions.store_original(phase, predicted, model)
            self._annotation.submissions.store_prediction(phase, predicted, model)


class PropagationTask(AutomaticTask):
    def __init__(self, annotation: AnnotationService) -> None:
        description = "Carries the subject's submitted labels to this phase, and reopens a labelled phase."
        super().__init__(annotation, InferType.SEGMENTATION, description, {"method": list(METHODS)})

    def structures(self, label: Label | None = None) -> Sequence[Structure]:
        return listing_order(self._annotation.studies.structures.including(label.traced if label else ()))

    def propose(self, target: Target, person: str | None, request: Request) -> Proposal:
        check_method(method := parsed(InferParams, request).method)
        if target.phase and person is not None:
            self._annotation.warn_if_withheld(target.phase, person)
        return self._annotation.propagate(target, person, method)


class SegmentationTask(AutomaticTask):
    def __init__(self, annotation: AnnotationService) -> None:
        super().__init__(annotation, InferType.SEGMENTATION, "DL-R and ABCNet on this phase alone.")

    def propose(self, target: Target, person: str | None, request: Request) -> Proposal:
        return self._annotation.segment(target, person)


class ScribblesTask(ProposalTask):
    """A model that is sent the label on screen with strokes in it, and returns the selected structure."""

    @abstractmethod
    def correct(self, target: Target, scribbled: Scribbled, structure: Structure) -> Proposal: ...

    def __call__(self, request: Request) -> tuple[str, dict[str, Any]]:
        options, target = parsed(InferParams, request), self._target(request)
        # A script names the file as MONAI Label does; a client cannot.
        file = request.get("label_file") or ("caller" not in request and request.get("label"))
        if not file or options.selected_label_name is None or not options.label_info:
            raise PleuraError(
                "This model needs a label with scribbles, its label_info and selected_label_name."
            )
        structures, grid = self._annotation.studies.structures, target.image.grid
        organ = structures[options.selected_label_name]
        names = {value: segment.name for value, segment in enumerate(options.label_info, 1)}
        unflatten: Unflatten = unflattened
        if target.phase:
            unflatten = partial(self._annotation.submissions.unflattened, target.phase, request["client_id"])
        scribbled = split_scribbles(read_segments(Path(file), grid, names), grid, structures, unflatten)
        proposal = self.correct(target, scribbled, organ)
        if options.result_extension != ".seg.nrrd":
            # The plugin takes back the selected organ alone.
            proposal = replace(proposal, label=Label(proposal.label.flat, own=proposal.label.own))
        return _result(proposal, (organ,), options.result_extension)


class RefineTask(ScribblesTask):
    def __init__(self, annotation: AnnotationService) -> None:
        description = "Corrects the selected organ near strokes inside and outside it."
        super().__init__(annotation, InferType.SCRIBBLES, description)

    def correct(self, target: Target, scribbled: Scribbled, structure: Structure) -> Proposal:
        label, inside, outside = scribbled
        return self._annotation.refine(target, label, structure, inside, outside)


class SpreadTask(ScribblesTask):
    def __init__(self, annotation: AnnotationService) -> None:
        description = "Put a dab on each slice where the selected organ is right; its other slices follow."
        super().__init__(annotation, InferType.SCRIBBLES, description)

    def correct(self, target: Target, scribbled: Scribbled, structure: Structure) -> Proposal:
        return self._annotation.spread(target, scribbled.label, structure, scribbled.slices())[0]


def _result(proposal: Proposal, organs: Sequence[Structure], extension: str) -> tuple[str, dict[str, Any]]:
    """A temporary file, and its details. The plugin gives value k to the k-th of `label_names`."""
    label, notes = proposal.label, proposal_notes(proposal)
    names = [organ.key for organ in organs] + [UNREADABLE] * (label.unreadable is not None)
    path = Path(tempfile.gettempdir(), uuid.uuid4().hex + extension)
    if extension == ".seg.nrrd" or (tuple(organs) == ORGANS and label.unreadable is None):
        write_label(label, path, notes=notes)
    else:
        flat = flattened(label, organs)
        write_volume(label.flat.with_array(flat), path, notes=notes | {NAMES_NOTE: " ".join(names)})
    names += mark_names(label)
    return str(path), {"label_names": _numbered(names)} | describe_proposal(proposal)


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: value for value, name in enumerate(names, 1)}
