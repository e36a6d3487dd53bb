import itertools

import numpy as np
import pytest
from scipy import ndimage

from pleura.errors import PleuraError
from pleura.imaging.formats import read_volume, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.motion import likeness
from pleura.motion.likeness import Likeness, likeness_of_images
from pleura.motion.propagation import DOUBTFUL_FLAG, propagate
from pleura.segmentation.prediction import Prediction
from pleura.studies.store import Studies

AFFINE = np.diag([6.0, 6, 6, 1])


def body(seed):
    """A smooth random texture, as unlike another seed's as two people's insides are."""
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(24, 24, 32)), 1.3)
    return Volume((500 + 200 * texture / texture.std()).astype(np.float32), AFFINE)


def breathed(image):
    return image.with_array(ndimage.shift(image.array, (0, 1, 3), mode="reflect"))


def seed_label():
    liver = np.zeros(body(0).array.shape, bool)
    liver[8:16, 8:16, 10:20] = True
    return Label.from_masks({Organ.LIVER: liver}, body(0).grid, absent=frozenset(Organ) - {Organ.LIVER})


class Echo:
    def segment(self, image, *, organs, boxes):
        return Prediction(seed_label(), {}, {Organ.LIVER: 0.99})


def propagated(image):
    return dict(propagate(Echo(), [body(0), image], {0: seed_label()}, method="boxes"))[1]


@pytest.mark.parametrize("method", ["carry", "boxes"])
def test_no_label_passes_to_another_body(method):
    with pytest.raises(PleuraError, match="Phases 1 and 0 do not show the same body"):
        list(propagate(Echo(), [body(0), body(1)], {0: seed_label()}, method=method))


def test_a_doubtful_body_is_flagged_and_a_moved_one_is_not(monkeypatch):
    moved = propagated(breathed(body(0)))
    assert not moved.flags and not moved.equivocal
    monkeypatch.setattr(likeness, "DIFFERENT_REGISTERED", 0)
    doubtful = propagated(body(1))
    assert doubtful.flags == {Organ.LIVER: (DOUBTFUL_FLAG,)} and doubtful.equivocal == (Organ.LIVER,)


def test_images_without_anatomy_are_not_told_apart():
    noise = [Volume(np.random.default_rng(seed).random((24, 24, 32)), AFFINE) for seed in (0, 1)]
    assert likeness_of_images(*noise) is likeness_of_images(body(0), body(0).with_array(0 * noise[0].array))
    assert likeness_of_images(*noise) is Likeness.SAME


def test_a_folder_of_strangers_is_left_out_unless_it_has_a_label(tmp_path, monkeypatch):
    for folder, second in {"one": breathed(body(0)), "two": body(1), "traced": body(1)}.items():
        write_volume(body(0), tmp_path / folder / "a.nii.gz")
        write_volume(second, tmp_path / folder / "b.nii.gz")
    write_label(seed_label(), tmp_path / "labels/final/traced_a.nii.gz")
    (tmp_path / ".pleura").mkdir()
    for _ in range(2):
        studies = Studies(tmp_path)
        assert [subject.id for subject in studies.subjects] == ["one", "traced"]
        assert not studies.subject("one").doubt and "b does not show" in studies.subject("traced").doubt
        assert "two is left out" in studies.problems[0]
        # The second time, nothing is compared.
        monkeypatch.setattr(likeness, "likeness_of_images", None)


def test_real_people_on_one_grid_differ_and_real_phases_do_not(real_data):
    first, *others = map(read_volume, sorted((real_data / "mri/chaos").glob("*.nii.gz"))[:4])
    for other in others:
        zoom = np.divide(first.array.shape, other.array.shape)
        stranger = first.with_array(ndimage.zoom(other.array, zoom, order=0))
        assert likeness_of_images(first, stranger) is Likeness.DIFFERENT
    for person in ("eth18", "eth23"):
        phases = map(read_volume, (real_data / "motion/liver" / person).glob("*.nii.gz"))
        assert [likeness_of_images(*pair) for pair in itertools.combinations(phases, 2)] == [
            Likeness.SAME
        ] * 3
