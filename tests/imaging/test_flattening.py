"""Own structures in label files, and through Slicer's flattening."""

from dataclasses import replace

import numpy as np
import pytest

from pleura.errors import PleuraError
from pleura.imaging.flattening import flattened, listing_order, unflattened
from pleura.imaging.formats import read_header, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.segments import with_holes_filled
from toy_body import CANONICAL, SAGITTAL, toy_label
from toy_structures import (
    HEART,
    LEFT_SHEET,
    LESION,
    LOBE,
    RIGHT_SHEET,
    TABLE,
    block,
    contents,
    toy_label_with_own,
)

WHOLE, ORDER = toy_label_with_own(), listing_order(TABLE)


def random_label(seed):
    """The toy organs, with own structures anywhere, and some structures marked."""
    random = np.random.default_rng(seed)
    own = {}
    for structure in TABLE.own:
        lower = random.integers(0, np.array(CANONICAL.shape) - 1)
        box = block(tuple(slice(start, start + random.integers(1, 12)) for start in lower))
        own[structure] = box & (random.random(SAGITTAL.shape) < 0.9)
    absent, out_of_view = (frozenset([ORDER[index]]) for index in random.permutation(range(1, 12))[:2])
    label = replace(toy_label(), own=own).without(absent | out_of_view)
    return replace(label, absent=absent, out_of_view=out_of_view)


def screen_of(label):
    """The segments that the stock plugin makes of the server's flat map."""
    flat = flattened(label, ORDER)
    return {structure: flat == value for value, structure in enumerate(ORDER, 1)}


def overlapping(label):
    return {structure: label.mask(structure) for structure in ORDER}


def submitted(segments, earlier=None, predicted=None, **marks):
    """As Slicer flattens them: the later one wins."""
    flat = np.zeros(SAGITTAL.shape, np.uint8)
    for value, mask in enumerate(segments.values(), 1):
        flat[mask] = value
    masks = {one: flat == value for value, one in enumerate(segments, 1) if (flat == value).any()}
    visible = Label.from_masks(masks, SAGITTAL, **marks)
    return with_holes_filled(unflattened(visible, list(segments), earlier=earlier, predict=lambda: predicted))


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".seg.nrrd"])
@pytest.mark.parametrize("seed", range(4))
def test_a_file_holds_the_whole_label_without_a_table(tmp_path, extension, seed):
    label = random_label(seed)
    write_label(label.on(CANONICAL), path := tmp_path / f"label{extension}")
    read = read_label(path, SAGITTAL)
    assert contents(read) == contents(label)
    assert all(np.array_equal(read.mask(own), label.mask(own)) for own in TABLE.own)
    assert {repr(own) for own in read.traced_own} <= {repr(own) for own in TABLE.own}


def test_notes_outlast_cropping_and_damage_is_named(tmp_path):
    write_label(WHOLE.on(CANONICAL), path := tmp_path / "label.nii.gz")
    notes, flat = read_header(path).notes, WHOLE.on(CANONICAL).flat
    write_volume(flat.with_array(flat.array[:15, :18, :23]), path, notes=notes)
    assert contents(read_label(path, SAGITTAL)) == contents(WHOLE)
    write_volume(flat, path, notes=notes | {"pleura_mask_heart": notes["pleura_mask_heart"][:12]})
    with pytest.raises(PleuraError, match="note of heart is damaged"):
        read_label(path, SAGITTAL)


@pytest.mark.parametrize("seed", range(30))
def test_what_was_shown_comes_back_whole(seed):
    label = random_label(seed)
    marks = {"absent": label.absent, "out_of_view": label.out_of_view}
    assert contents(submitted(screen_of(label), label, **marks)) == contents(label)
    # Segments that overlap on screen, in any order that leaves the skin first.
    order = [Organ.SKIN, *np.random.default_rng(seed).permutation(np.array(ORDER[1:], object))]
    assert contents(submitted({one: label.mask(one) for one in order}, label, **marks)) == contents(label)


def test_drawing_moving_and_erasing_own_structures_leaves_the_organs():
    drawn = screen_of(toy_label()) | WHOLE.own
    result = submitted(drawn, toy_label())
    assert np.array_equal(result.flat.array, WHOLE.flat.array)
    assert all(np.array_equal(result.mask(own), WHOLE.mask(own)) for own in (LOBE, LESION, *TABLE.own[:2]))

    moved, nothing = block(np.s_[9:14, 4:16, 10:12]), np.zeros(SAGITTAL.shape, bool)
    result = submitted(screen_of(WHOLE) | {RIGHT_SHEET: moved, HEART: nothing}, WHOLE)
    expected = replace(WHOLE, own={**WHOLE.own, RIGHT_SHEET: moved}).without({HEART})
    assert contents(result) == contents(expected)


def test_an_organ_that_its_lobes_cover_is_kept():
    covered = replace(WHOLE, own={LOBE: WHOLE.mask(Organ.RIGHT_LUNG)})
    assert not screen_of(covered)[Organ.RIGHT_LUNG].any()
    assert contents(submitted(screen_of(covered), covered)) == contents(covered)


def test_an_outline_that_is_moved_across_a_sheet_leaves_no_sliver_beneath():
    earlier = replace(toy_label(), own={LEFT_SHEET: block(np.s_[1:8, 4:16, 16:17])})
    screen, cut = screen_of(earlier), block(np.s_[:, :, :18]) & earlier.mask(Organ.LEFT_LUNG)
    screen[Organ.LEFT_LUNG] &= ~cut
    screen[Organ.SKIN] |= cut & ~screen[LEFT_SHEET]
    result = submitted(screen, earlier)
    assert np.array_equal(result.mask(Organ.LEFT_LUNG), earlier.mask(Organ.LEFT_LUNG) & ~cut)
    assert np.array_equal(result.mask(LEFT_SHEET), earlier.mask(LEFT_SHEET))


def test_with_no_earlier_label_an_organ_goes_on_beneath_what_lies_inside_it():
    own = {
        LEFT_SHEET: block(np.s_[1:8, 4:16, 16:17]),
        HEART: block(np.s_[7:9, 9:17, 14:19]),
        LOBE: WHOLE.mask(LOBE),
        LESION: WHOLE.mask(LESION),
    }
    label = replace(toy_label(), own=own)
    # The model only says which organ holds the lobe. None of its voxels is taken.
    rough = Label.from_masks({Organ.RIGHT_LUNG: block(np.s_[8:15, 6:17, 15:23])}, SAGITTAL)
    assert contents(submitted(overlapping(label), predicted=rough)) == contents(label)
    assert contents(submitted(overlapping(label.without({LOBE})))) == contents(label.without({LOBE}))


def test_a_skin_that_is_listed_after_an_own_structure_is_refused(tmp_path):
    write_volume(WHOLE.flat.with_array(WHOLE.flat.array + (WHOLE.flat.array > 0)), path := tmp_path / "a.nii")
    names = dict(enumerate(["heart", *(organ.key for organ in ORGANS)], 1))
    with pytest.raises(PleuraError, match="skin has swallowed heart"):
        read_label(path, SAGITTAL, names, structures=TABLE)
