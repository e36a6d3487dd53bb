"""The main job: the stock launcher, the stock plugin and the shipped model."""

import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from live_server import in_process
from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import Organ
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child
from stock_plugin import Annotator
from toy_body import tilted
from toy_server import TRUTH, Client, ToyModel, same


@pytest.fixture(scope="module")
def cycle():
    return breathing_child(5, phases=3, shape=(80, 80, 35), spacing=(4, 4, 6))


@pytest.fixture(scope="module")
def stock_server(tmp_path_factory, cycle):
    root = tmp_path_factory.mktemp("stock")
    write_phases([image for image, _ in cycle], root / "studies/sagittal.nii.gz")
    for index, (image, _) in enumerate(cycle):
        write_volume(tilted(image), root / f"studies/oblique/ph{index:02d}.nrrd")
    (root / "studies/broken.nii.gz").write_text("not an image")
    # A copy, because the launcher makes folders in the app's.
    shutil.copytree(Path(__file__).parents[2] / "apps/dmri", root / "app")
    command = ["monailabel", "start_server", "--app", root / "app", "--studies", root / "studies"]
    with in_process(*command, "--conf", "background_scoring", "false", cwd=root) as (address, _):
        yield address, root


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.mark.parametrize("subject", ["oblique", "sagittal"])
def test_next_sample_run_edit_submit_next_sample_run(stock_server, cycle, subject, tmp_path):
    address, root = stock_server
    images = [tilted(image) if subject == "oblique" else image for image, _ in cycle]
    annotator = Annotator(address, tmp_path, clientId=subject)
    annotator.grid = grid = images[0].grid
    assert (
        annotator.next_sample(**({"image": "sagittal_ph00"} if subject == "sagittal" else {}))
        == f"{subject}_ph00"
    )
    np.testing.assert_array_equal(annotator.image.array, images[0].array)

    annotator.run()
    for organ in (Organ.SKIN, Organ.LEFT_LUNG, Organ.RIGHT_LUNG, Organ.LIVER):
        assert dice(annotator.mask(organ.key), cycle[0][1].flat.array == organ) > 0.7, organ.key

    liver = annotator.mask("liver")
    centre = np.argwhere(liver).mean(axis=0)
    lesion = (
        np.linalg.norm((np.moveaxis(np.indices(liver.shape), 0, -1) - centre) * grid.spacing, axis=-1) < 16
    )
    annotator.paint("liver", liver & ~lesion)
    on_screen = {organ: annotator.mask(organ.key) for organ in Organ}
    annotator.submit()

    final = root / f"studies/labels/final/{subject}_ph00.nii.gz"
    saved = read_label(final, grid)
    for organ in list(Organ)[1:]:
        np.testing.assert_array_equal(saved.mask(organ), on_screen[organ])
    assert (saved.mask(Organ.SKIN) >= (on_screen[Organ.SKIN] | liver)).all()
    corner = sitk.ReadImage(final).TransformIndexToPhysicalPoint([size - 1 for size in grid.shape])
    np.testing.assert_allclose(
        np.multiply(corner, [-1, -1, 1]), grid.to_world(np.array(grid.shape) - 1), atol=0.01
    )
    states = httpx.get(f"{address}/pleura/subjects/{subject}", trust_env=False).json()["phases"][0]["states"]
    assert (states["liver"], states["right_lung"]) == ("edited", "accepted")

    assert annotator.next_sample() == f"{subject}_ph01"
    np.testing.assert_array_equal(annotator.image.array, images[1].array)
    annotator.run()
    carried = annotator.mask("liver")
    assert dice(annotator.mask("right_lung"), cycle[1][1].mask(Organ.RIGHT_LUNG)) > 0.7
    annotator.run("segmentation")
    assert (annotator.mask("liver") & lesion).sum() > (carried & lesion).sum() + lesion.sum() / 4


def test_scribbles_and_doubt_with_the_shipped_model(stock_server, cycle, tmp_path):
    address, _ = stock_server
    truth = cycle[2][1]
    annotator = Annotator(address, tmp_path, clientId="sagittal")
    annotator.grid = truth.grid
    annotator.next_sample(image="sagittal_ph02")
    annotator.run("segmentation")
    lung = truth.mask(Organ.RIGHT_LUNG)
    heights = truth.grid.to_world(np.moveaxis(np.indices(lung.shape), 0, -1))[..., 2]
    base = lung & (heights < np.percentile(heights[lung], 30))
    annotator.paint("right_lung", lung & ~base)
    liver, stroke = annotator.mask("liver"), np.zeros_like(base)
    stroke.flat[ndimage.distance_transform_edt(base, truth.grid.spacing).argmax()] = True
    annotator.refine("right_lung", inside=stroke)
    assert (annotator.mask("right_lung") & base).sum() > 10
    np.testing.assert_array_equal(annotator.mask("liver"), liver)

    canonical = Label(truth.flat.canonical())
    sagittal = canonical.mask(Organ.RIGHT_LUNG).sum(axis=(1, 2)).argmax()
    canonical.flat.array[sagittal][canonical.mask(Organ.RIGHT_LUNG)[sagittal]] = Organ.SKIN
    with Client(address, tmp_path) as client:
        reply = client.upload("POST", "/pleura/phases/sagittal_ph02/doubt", canonical, organ="right_lung")
    assert round(canonical.grid.to_index(reply.json()["point"])[0]) == sagittal


def test_the_stock_launcher_is_guarded_too(stock_server):
    address, root = stock_server
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        assert "Cannot read broken.nii.gz" in client.get("/info/").json()["datastore"]["problems"][0]
        for headers in ({"Origin": "http://example.org"}, {"Host": "example.org"}):
            reply = client.get("/info/", headers=headers)
            assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (403, None)
        for path in ("/logs/", "/model/segmentation", "/ohif/", "/docs", "/static/favicon.ico"):
            assert client.get(path).status_code == 404
        assert client.post("/reload").status_code == 404
        outside = shutil.copy(root / "studies/oblique/ph00.nrrd", root / "outside.nrrd")
        assert client.post("/infer/segmentation", params={"image": str(outside)}).status_code == 404


def test_the_app_also_works_without_a_server(studies, monkeypatch):
    from pleura.server.dmri.app import DmriApp

    monkeypatch.setattr(Segmenter, "load", lambda folder: ToyModel())
    app = DmriApp("", str(studies), {})
    assert list(app.info()["models"]) == ["propagation", "segmentation", "refine", "spread"]
    result = Path(app.infer({"model": "segmentation", "image": app.next_sample({})["id"]})["file"])
    assert same(read_label(result, TRUTH.grid), TRUTH)
    result.unlink()
