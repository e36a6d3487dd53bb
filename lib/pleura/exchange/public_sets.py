"""The two public sets that users can download. Their layouts are known second-hand: names match loosely."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.exchange.importer import Importer
from pleura.exchange.keys import Origin
from pleura.exchange.mask_import import describe
from pleura.exchange.mask_parts import only_segment
from pleura.exchange.masks import checked_label, mask_parts, stack_parts
from pleura.imaging.dicom.headers import read_file
from pleura.imaging.dicom.scans import files_under, only_scan
from pleura.imaging.dicom.stacks import Stack
from pleura.imaging.formats import extension_of, read_header, read_volume, stem_of
from pleura.imaging.label import Label
from pleura.imaging.new_structures import new_structure
from pleura.imaging.organs import Organ, name_words
from pleura.imaging.structures import HEMIDIAPHRAGMS, ONLY_ORGANS, Structure
from pleura.imaging.volume import Volume

_ORGAN_SPELLINGS = {
    Organ.SKIN: r"(?:body|outer)?(?:skin|skn)|body",
    Organ.LEFT_LUNG: r"(?:l|lt|left)(?:lung|lng|lg)|lung(?:l|left)|ll|lps",
    Organ.RIGHT_LUNG: r"(?:r|rt|right)(?:lung|lng|lg)|lung(?:r|right)|rl|rps",
    Organ.LEFT_KIDNEY: r"(?:l|lt|left)(?:kidney|kid|kd|kn)|kidney(?:l|left)|lk",
    Organ.RIGHT_KIDNEY: r"(?:r|rt|right)(?:kidney|kid|kd|kn)|kidney(?:r|right)|rk",
    Organ.LIVER: r"liver|liv|lvr",
    Organ.SPLEEN: r"spleen|spln|spl",
}
_DIAPHRAGM = new_structure("diaphragm", ONLY_ORGANS)
_DIAPHRAGM_WORD = re.compile(
    r"(l|lt|left|r|rt|right)?(hemi|h(?=d))?(?:dia(?:ph(?:ragm|ram|gm)?|m)?|dph|dpm|(?<=h)d)(l|left|r|right)?"
)
_SIDES = {"l": 0, "lt": 0, "left": 0, "r": 1, "rt": 1, "right": 1}
_MASK_WORDS = re.compile(r"label|mask|seg|(?<![a-z])gt(?![a-z])", re.I)
_END_PHASES = ("EE", "EI")


def find_vgc_children(folder: Path) -> list[Path]:
    """The folders that hold an EE or an EI folder."""
    children = sorted({end.parent for end in folder.rglob("*/") if _end_phase(end)})
    children = [child for child in children if not any(parent in children for parent in child.parents)]
    if not children:
        raise PleuraError("No folder there holds EE and EI folders, as each child's does in dMRI-VGC.")
    return children


def import_vgc(children: Sequence[Path], root: Path, importer: Importer, runner: TaskRunner) -> list[str]:
    """Lines that say what was matched. A folder's name may be a child's, so a failure gives its number."""
    importer.check_key_table()
    return runner.map(
        lambda child: _import_vgc_child(child, root, importer),
        children,
        name=lambda child: f"child folder {children.index(child) + 1}, in alphabetical order",
    )


def _import_vgc_child(child: Path, root: Path, importer: Importer) -> str:
    """Under a pseudonym, as for any DICOM: the key table links it to the folder's name."""
    images, labels, matches = {}, {}, {}
    for phase in _END_PHASES:
        if files := [
            f for folder in child.glob("*/") if _end_phase(folder) == phase for f in files_under(folder)
        ]:
            images[phase], labels[phase], matches[phase] = _read_vgc_phase(child, files, phase)
    if not images:
        raise PleuraError("Its EE and EI folders are empty.")
    place = child.resolve().name if child == root else child.relative_to(root).as_posix()
    origin = Origin("vgc-" + hashlib.sha256(place.encode()).hexdigest()[:10], place)
    subject = importer.add_scan(origin, images).subject
    importer.add_structures(sorted({own for label in labels.values() for own in label.traced_own}))
    importer.add_labels(subject, images, labels)
    return "\n".join(
        f"{subject}_{phase}: {describe(labels[phase])}\n  matched {matches[phase]}" for phase in images
    )


def _end_phase(folder: Path) -> str | None:
    named = [phase for phase in _END_PHASES if phase.lower() in name_words(folder.name)]
    return named[0] if len(named) == 1 else None


def _read_vgc_phase(child: Path, files: Sequence[Path], phase: str) -> tuple[Volume, Label, str]:
    image_files, mask_files, spellings, unmatched = [], defaultdict(list), {}, 0
    for file in files:
        if not (dicom := read_file(file)):
            continue
        parts = file.relative_to(child).parts
        if not any(map(_MASK_WORDS.search, parts[:-1])):
            image_files.append(file)
        elif match := _spelled_organ([*parts[:-1], file.stem, dicom.header.description]):
            mask_files[match[0]].append(file)
            spellings[match[0]] = match[1]
        else:
            unmatched += 1
    if not image_files or not mask_files:
        raise PleuraError(
            f"Its {phase} folder needs DICOM images, and a label folder with masks named after organs. "
            "For other layouts use `pleura import dicom`, then `pleura import masks`."
        )
    image = _one_stack(image_files, f"{phase} image").read()
    segments = []
    for organ, own in sorted(mask_files.items()):
        segments += only_segment(stack_parts(_one_stack(own, f"{phase} {organ.key}"), image.grid), organ.key)
    matches = ", ".join(f"'{spelling}' as {organ.key}" for organ, spelling in sorted(spellings.items()))
    label = checked_label(segments, image.grid, ONLY_ORGANS.including(mask_files))
    return image, label, f"{matches}; {unmatched} other mask file(s) left out"


def _one_stack(files: Sequence[Path], what: str) -> Stack:
    try:
        stacks = only_scan(files, may_be_cropped=True).phases
    except PleuraError as error:
        raise PleuraError(f"{what}: {error}") from None
    if len(stacks) > 1:
        raise PleuraError(f"{len(stacks)} volumes could be its {what}.")
    return stacks[0]


def _spelled_organ(names: Sequence[str]) -> tuple[Structure, str] | None:
    """The one organ spelled by a word, or two in a row, of the first name that spells any."""
    for name in names:
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        if spelled := next(filter(None, map(_DIAPHRAGM_WORD.fullmatch, words)), None):
            return _spelled_diaphragm(spelled, words, names)
        if any(word.startswith("dia") for word in words):
            return None
        candidates = [*words, *map("".join, pairwise(words))]
        found = {
            o: c for o, spelling in _ORGAN_SPELLINGS.items() for c in candidates if re.fullmatch(spelling, c)
        }
        if len(found) == 1:
            return found.popitem()
    return None


def _spelled_diaphragm(
    word: re.Match[str], words: Sequence[str], names: Sequence[str]
) -> tuple[Structure, str] | None:
    """Its side is in the same name or, as in `Diaphragm/Left`, is another of the names."""
    beside = [part for part in (word[1], word[3], *words) if part in _SIDES]
    beside = beside or [name.lower() for name in names if name.lower() in _SIDES]
    sides = {_SIDES[side] for side in beside}
    if len(sides) == 1:
        return HEMIDIAPHRAGMS[sides.pop()], word[0] if word[1] or word[3] else f"{beside[0]} {word[0]}"
    return None if sides or word[2] or "hemi" in words else (_DIAPHRAGM, word[0])


def find_totalsegmentator_cases(folder: Path) -> list[Path]:
    """The folders that hold a `segmentations` folder."""
    cases = sorted(masks.parent for masks in folder.rglob("*/") if masks.name.lower() == "segmentations")
    if not cases:
        raise PleuraError("No folder there holds a segmentations folder, as each TotalSegmentator case does.")
    return cases


def import_totalsegmentator(cases: Sequence[Path], importer: Importer, runner: TaskRunner) -> list[str]:
    """Lines that say what was matched. A case that shows none of our organs is passed over."""
    return runner.map(lambda case: _import_case(case, importer), cases, name=lambda case: case.name)


def _import_case(case: Path, importer: Importer) -> str:
    images = [file for file in case.iterdir() if extension_of(file.name)]
    images = [file for file in images if stem_of(file.name).lower() == "mri"] or images
    if len(images) != 1:
        raise PleuraError(f"Expected one image, such as mri.nii.gz, and found {len(images)}.")
    image, grid, subject = read_volume(images[0]), read_header(images[0]).grid, case.resolve().name
    files = [
        f for folder in case.glob("*/") if folder.name.lower() == "segmentations" for f in folder.iterdir()
    ]
    structures = importer.structures
    organs = {file: organ for file in sorted(files) if (organ := structures.named(stem_of(file.name)))}
    segments = [
        segment
        for file, organ in organs.items()
        for segment in only_segment(mask_parts(file, grid), organ.key)
    ]
    if not segments:
        return f"{subject}: none of our organs is in view; left out"
    label = checked_label(segments, image.grid, structures)
    importer.add_image(subject, image)
    importer.add_labels(subject, {"": image}, {"": label})
    matches = (
        f"{', '.join(file.name for file in organs)}; {len(files) - len(organs)} other mask file(s) left out"
    )
    return f"{subject}: {describe(label)}\n  matched {matches}"
