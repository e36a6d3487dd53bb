"""Checks that a scan is an MRI of a trunk, and that what was found in it makes anatomical sense."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import ndimage, special

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, KIDNEYS, LUNGS, Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.recognition import THINNEST_SLICE_MM, SliceBoxes, merge

NO_TRUNK = "The image does not look like an MRI of a trunk, or the voxel size in its header is wrong."
DOUBTFUL = "Most outlines are doubtful: check that this is an MRI of a trunk, and its orientation."
CT = "The image has the values of a CT, not of an MRI."
WRONG_SIDES = (
    "The liver and the spleen have changed sides: the header mirrors the image, or this is situs inversus."
)
UPSIDE_DOWN = "The lungs lie below the abdomen: check the orientation in the header."
BACK_TO_FRONT = "The kidneys lie at the front: check the orientation in the header."
READS_BETTER_FLIPPED = {
    1: "Front and back seem to be swapped: check the orientation in the header.",
    2: "Head and feet seem to be swapped: check the orientation in the header.",
}
TOO_LARGE = "The organs are too large even for an adult: check the voxel size in the header."
TOO_SMALL = "The organs are too small even for an infant: check the voxel size in the header."
# From a small infant to a very large adult.
TRUNK_DEPTH_MM = (75, 450)
VOLUME_ML: dict[Structure, tuple[int, int]] = {
    **dict.fromkeys(LUNGS, (45, 5500)),
    **dict.fromkeys(KIDNEYS, (5, 600)),
    Organ.LIVER: (100, 5000),
    Organ.SPLEEN: (5, 3000),
}
# Their volumes tell the scale, whereas disease can make a kidney or a spleen almost any size.
LARGE_ORGANS = (*LUNGS, Organ.LIVER)
# Air is -1000 in a CT, and a magnitude image is never negative.
CT_AIR_BELOW = -800
# Fat and soft tissue in a CT whose intercept of -1024 was lost. An MRI's tissues spread far wider.
UNSIGNED_CT_TISSUE = (850, 1250)
# The liver and the spleen must lie this part of the trunk's width apart to tell the sides.
SIDES_APART = 0.1
DOUBTFUL_BELOW = 0.72
# By axis. A flipped scan leaves some organ less confident than this, so other scans are spared the test.
FLIPS_TRIED_BELOW = {1: 0.95, 2: 0.9}
# In DL-R's logits, summed over the organs.
FLIP_GAIN = 1.5
SLICES_APART_MM = 18


def scan_problems(image: Volume, scan: Volume, label: Label, found: Sequence[SliceBoxes]) -> tuple[str, ...]:
    """Why no organ of this scan is to be trusted. `found` are DL-R's boxes by class, if it ran."""
    if _has_ct_values(image.array):
        return (CT,)
    boxes = {organ: box for organ in label.traced_organs if (box := Box.around(label.mask(organ)))}
    if found and (merge(found[0]) is None or Organ.SKIN not in boxes or _lacks_organs(boxes, scan)):
        return (NO_TRUNK,)
    problems = [
        _wrong_depth(boxes, scan) or _wrong_volumes(boxes, label),
        NO_TRUNK if _lungs_are_bright(scan, label) else "",
        WRONG_SIDES if found and _sides_are_swapped(found, boxes) else "",
        _wrong_way_round(boxes, scan),
    ]
    return tuple(filter(None, problems))


def flipped_header(
    detect: Callable[[Volume], Sequence[SliceBoxes]],
    scan: Volume,
    found: Sequence[SliceBoxes],
    confidence: Mapping[Structure, float],
) -> tuple[str, ...]:
    """Whether DL-R is clearly surer of the organs in the two fullest slices once these are flipped.

    The outlines cannot tell, because the networks draw kidneys at the back of a body that faces either way.
    """
    inner = [value for organ, value in confidence.items() if organ in INNER_ORGANS]
    axes = [axis for axis, limit in FLIPS_TRIED_BELOW.items() if min(inner, default=1) < limit]
    if not found or not axes:
        return ()
    fullness, thickness = (
        ndimage.uniform_filter1d(sum(one.scores for one in found[1:]), 3),
        found[0].thickness,
    )
    apart_mm = np.abs(np.arange(len(fullness)) - fullness.argmax()) * thickness * scan.grid.spacing[0]
    chosen = np.array([fullness.argmax(), np.where(apart_mm >= SLICES_APART_MM, fullness, -1).argmax()])
    slices = np.stack([scan.array[int(at) : int(at + thickness)].mean(axis=0) for at in chosen * thickness])
    affine = np.diag([THINNEST_SLICE_MM, *scan.grid.spacing[1:], 1])

    def sureness(array: np.ndarray) -> float:
        scores = np.array([one.scores for one in detect(Volume(array.copy(), affine))[1:]])
        return float(special.logit(scores.clip(0.3, 0.999)).mean(axis=1).sum())

    flipped = {axis: sureness(np.flip(slices, axis)) for axis in axes}
    best = max(flipped, key=flipped.__getitem__)
    return (READS_BETTER_FLIPPED[best],) if flipped[best] > sureness(slices) + FLIP_GAIN else ()


def mostly_doubtful(confidence: Mapping[Structure, float]) -> tuple[str, ...]:
    """Where most organs fail, one that looks right is probably so by chance."""
    inner = [value for organ, value in confidence.items() if organ in INNER_ORGANS]
    return (DOUBTFUL,) if len(inner) >= 3 and np.median(inner) < DOUBTFUL_BELOW else ()


def organ_problems(organ: Structure, label: Label) -> tuple[str, ...]:
    """Whether an organ is too large for any person or, if wholly in view, too small."""
    if organ not in VOLUME_ML or (box := Box.around(label.mask(organ))) is None:
        return ()
    volume_ml, (least, most) = _volume_ml(label, organ), VOLUME_ML[organ]
    if volume_ml > most:
        return (f"Its volume is over {most} mL, which is too large even for an adult.",)
    if volume_ml < least and _is_whole(box, label):
        return (f"Its volume is under {least} mL, which is too small even for an infant.",)
    return ()


def _volume_ml(label: Label, organ: Structure) -> float:
    return np.count_nonzero(label.mask(organ)) * label.grid.voxel_ml


def _is_whole(box: Box, label: Label) -> bool:
    return bool((box.lower > 0).all() and (box.upper < label.grid.shape).all())


def _has_ct_values(array: np.ndarray) -> bool:
    sample = array[::4, ::4, ::4]
    if (sample < CT_AIR_BELOW).mean() > 0.02:
        return bool((np.abs(sample) < 150).mean() > 0.05)
    least, most = UNSIGNED_CT_TISSUE
    body = sample[sample > 500]
    return bool(body.size > 0.05 * sample.size and ((body > least) & (body < most)).mean() > 0.8)


def _lacks_organs(boxes: Mapping[Organ, Box], scan: Volume) -> bool:
    """A view that holds an abdominal organ from its top to its bottom also shows one of its neighbours."""
    inner = [organ for organ in boxes if organ is not Organ.SKIN]
    if len(inner) != 1 or inner[0] in LUNGS:
        return not inner
    return bool(boxes[inner[0]].lower[2] > 0 and boxes[inner[0]].upper[2] < scan.grid.shape[2])


def _wrong_volumes(boxes: Mapping[Organ, Box], label: Label) -> str:
    volumes_ml = {organ: _volume_ml(label, organ) for organ in LARGE_ORGANS if organ in boxes}
    if any(ml > VOLUME_ML[organ][1] for organ, ml in volumes_ml.items()):
        return TOO_LARGE
    small = all(ml < VOLUME_ML[organ][0] for organ, ml in volumes_ml.items())
    return TOO_SMALL if small and any(_is_whole(boxes[organ], label) for organ in volumes_ml) else ""


def _wrong_depth(boxes: Mapping[Organ, Box], scan: Volume) -> str:
    if (trunk := boxes.get(Organ.SKIN)) is None:
        return ""
    depth_mm = trunk.size[1] * scan.grid.spacing[1]
    # A few coronal slices do not span the trunk.
    cut = trunk.lower[1] == 0 and trunk.upper[1] == scan.grid.shape[1]
    if depth_mm > TRUNK_DEPTH_MM[1] or (depth_mm < TRUNK_DEPTH_MM[0] and not cut):
        return f"The trunk is {depth_mm:.0f} mm deep: check the voxel size in the header."
    return ""


def _lungs_are_bright(scan: Volume, label: Label) -> bool:
    values, flat = scan.array[:, ::2, ::2], label.flat.array[:, ::2, ::2]
    lungs, rest = values[np.isin(flat, LUNGS)], values[flat == Organ.SKIN.value]
    # The darkest quarter, since much of a lung may have collapsed.
    return bool(lungs.size and rest.size and np.quantile(lungs, 0.25) > np.median(rest))


def _sides_are_swapped(found: Sequence[SliceBoxes], boxes: Mapping[Organ, Box]) -> bool:
    """DL-R reads sagittal slices, so unlike ABCNet it finds an organ on whichever side it lies."""
    trunk, liver, spleen = (merge(found[index]) for index in (0, -2, -1))
    if trunk and liver and spleen:
        return bool(spleen.centre[0] - liver.centre[0] > SIDES_APART * trunk.size[0])
    # In half a body, the one kidney shares its slices with the organ of the other side.
    for organ, kidney, other_side in (
        (liver, KIDNEYS[0], (KIDNEYS[1], LUNGS[1])),
        (spleen, KIDNEYS[1], (KIDNEYS[0], LUNGS[0])),
    ):
        if organ and kidney in boxes and not set(other_side) & set(boxes):
            return bool(
                organ.lower[0] < boxes[kidney].lower[0] + 1 and boxes[kidney].upper[0] - 1 < organ.upper[0]
            )
    return False


def _wrong_way_round(boxes: Mapping[Organ, Box], scan: Volume) -> str:
    def middle(organs: Sequence[Organ], axis: int) -> float:
        places = [boxes[organ].centre[axis] for organ in organs if organ in boxes]
        return float(np.mean(places)) if places else np.nan

    if middle(LUNGS, 2) < middle((*KIDNEYS, Organ.LIVER), 2):
        return UPSIDE_DOWN
    trunk = boxes.get(Organ.SKIN)
    # A view that leaves out the front of the body has the kidneys in its front half.
    if trunk is None or trunk.upper[1] == scan.grid.shape[1]:
        return ""
    return BACK_TO_FRONT if middle(KIDNEYS, 1) > trunk.centre[1] + 0.12 * trunk.size[1] else ""
