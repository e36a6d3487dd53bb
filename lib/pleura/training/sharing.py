"""Handing a model version to another hospital, and taking one in after scoring it on the local labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

from pleura.errors import PleuraError
from pleura.imaging.new_structures import new_structure
from pleura.imaging.organs import ORGANS
from pleura.imaging.structures import UNSPECIFIC_TERMS, OwnStructure, Structure, StructureTable
from pleura.segmentation.model import Model
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child
from pleura.studies.folder import NotFoundError, StudiesFolder
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure, read_structures
from pleura.training.driver import training_lock
from pleura.training.examples import Example, with_structures
from pleura.training.gate import CLEARLY_WORSE, LEAST_USEFUL_DICE, SIMULATED_SEEDS, judge, judge_structure
from pleura.training.model_file import model_digest, read_model_file, write_model_file
from pleura.training.retrain import validation_examples
from pleura.training.split import TrainingImages
from pleura.training.versions import SHIPPED, ModelVersions, Verdict


class ImportOutcome(NamedTuple):
    """`added` are the structures that the studies folder has gained."""

    verdict: Verdict
    added: Sequence[OwnStructure] = ()


class _Definition(TypedDict):
    is_sheet: bool
    colour: str
    terminology: str | None


def export_model(folder: StudiesFolder, path: Path, number: int | None = None) -> tuple[int, Model]:
    """Write that version, by default the served one. Returns its number and the model."""
    folder.check_outside(path)
    versions = ModelVersions(folder)
    number = versions.current() if number is None else number
    if not versions.folder(number).is_dir():
        raise NotFoundError(f"There is no model version {number}. `pleura models` lists them.")
    model = Model.load(versions.folder(number))
    write_model_file(model, _forerunners(versions, number), path)
    return number, model


def import_model(studies: Studies, path: Path) -> ImportOutcome:
    """Store the file's model as a new version, and serve it if it passes validation here."""
    shared, versions = read_model_file(path), ModelVersions(studies)
    with training_lock(studies):
        numbers = [SHIPPED, *(verdict.version or SHIPPED for verdict in versions.all())]
        local = {model_digest(versions.folder(number)): number for number in numbers}
        if (same := local.get(shared.digest)) is not None:
            reason = f"This model is here already, as version {same}, so nothing has changed."
            return ImportOutcome(Verdict(same == versions.current(), reason, same))
        model = _in_local_names(shared.model, studies.structures)
        _try_out(model, path)
        # A model that comes back from elsewhere has still learnt from this folder's images.
        ours = [versions.folder(local[digest]) for digest in shared.forerunners if digest in local]
        learnt = TrainingImages.of(ours, studies)
        validation = validation_examples(studies, learnt)
        verdict = _judge(Segmenter.load(versions.folder()), Segmenter(model), validation)
        data = {
            "imported": True,
            "validation": [example.id for example in validation],
            "forerunners": " ".join(shared.forerunners),
        }
        # Another structure makes every labelled subject unfinished, which a rejected model must not do.
        is_wanted = verdict.served or next(studies.labelled([]), None) is None
        added = add_structures(studies, model.structures) if is_wanted else []
        verdict = replace(verdict, data=data, trained_on=sorted(learnt.checksums))
        return ImportOutcome(versions.add(model.save, verdict, keep_unfinished=True), added)


def add_structures(folder: StudiesFolder, structures: Iterable[OwnStructure]) -> list[OwnStructure]:
    """Give the folder those of a model's structures that it lacks."""
    missing = [one for one in structures if not read_structures(folder.path).named(one.key)]
    return [add_structure(folder, structure.key, **_definition(structure)) for structure in missing]


def _forerunners(versions: ModelVersions, number: int) -> list[str]:
    """The digests of this version and of those that it was retrained from, here or elsewhere."""
    records, digests = {verdict.version: verdict for verdict in versions.all()}, []
    while record := records.pop(number, None):
        digests += [model_digest(versions.folder(number)), *record.data.get("forerunners", "").split()]
        number = record.data.get("from_version", SHIPPED)
    return list(dict.fromkeys(digests))


def _definition(structure: OwnStructure) -> _Definition:
    _, code, side = structure.terms
    terminology = ":".join([*code, *([side.meaning] if side else [])])
    return {
        "is_sheet": structure.is_sheet,
        "colour": ",".join(map(str, structure.colour)),
        "terminology": None if structure.terms == UNSPECIFIC_TERMS else terminology,
    }


def _in_local_names(model: Model, table: StructureTable) -> Model:
    """A structure that the folder has takes its definition. Any other must be one that a user could add."""
    structures = {}
    for theirs, learnt in model.structures.items():
        try:
            ours = table.named(theirs.key) or new_structure(theirs.key, table, **_definition(theirs))
        except PleuraError as error:
            raise PleuraError(f"A structure of this model cannot be added. {error}") from error
        if not isinstance(ours, OwnStructure) or ours.is_sheet or ours in structures:
            raise PleuraError(f"The model's solid structure {theirs.key} clashes with {ours.key} here.")
        structures[ours], table = learnt, table.including([ours])
    return replace(model, structures=structures)


def _try_out(model: Model, path: Path) -> None:
    """Any version can be served by hand, so none is stored that fails to run."""
    image, _ = breathing_child(SIMULATED_SEEDS[0], phases=1, shape=(80, 80, 35), spacing=(4, 4, 6))[0]
    try:
        Segmenter(model).segment(image)
    except Exception as error:
        raise PleuraError(
            f"{path.name} cannot be imported: it fails on a simulated scan ({error})."
        ) from error


def _judge(old: Segmenter, new: Segmenter, validation: Sequence[Example]) -> Verdict:
    """As in retraining, but the model passes or fails whole, and a gain may lie in an own structure."""
    if not validation:
        return Verdict(False, "It is not served, because no corrected label here can score it.")
    objections = [
        f"it lacks the {one.key}" for one in old.model.structures if one not in new.model.structures
    ]
    verdicts, notes, is_gain = [], "", False
    for structure in new.model.structures:
        examples = with_structures(validation, frozenset([structure]))
        verdict = judge_structure(old, new, structure, examples, lambda: None)
        if (dice := verdict.scores.get(structure.key)) is None:
            notes += f" The {structure.key} is not scored, because no validation label has it."
            is_gain |= structure not in old.model.structures
        elif dice < max(LEAST_USEFUL_DICE, verdict.previous_scores[structure.key] - CLEARLY_WORSE):
            objections.append(f"its {structure.key} has a validation Dice of only {dice:.3f}")
        is_gain |= verdict.served
        verdicts.append(verdict)
    organs = with_structures(validation, frozenset[Structure](ORGANS))
    verdicts.insert(0, judge(old, new, organs, lambda: None, may_tie=is_gain))
    reason = verdicts[0].reason
    if objections and verdicts[0].served:
        reason = f"The previous model stays, since the new one is worse here: {'; '.join(objections)}."
    return Verdict(
        verdicts[0].served and not objections,
        reason + notes,
        scores={name: score for verdict in verdicts for name, score in verdict.scores.items()},
        previous_scores={name: score for one in verdicts for name, score in one.previous_scores.items()},
    )
