"""The dMRI app on toy bodies, with a stand-in for the networks, so that tests know every right answer."""

import json
import uuid
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from live_server import in_thread
from pleura.annotation import predictions
from pleura.annotation.motions import Motions
from pleura.imaging.boxes import Box
from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.organs import ORGANS, Organ
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter
from pleura.server.dmri.app import DmriApp
from toy_body import SAGITTAL, toy_image, toy_label

TRUTH = toy_label()
NAMES = [{"name": organ.key} for organ in Organ]


class ToyModel:
    """Knows the toy body. Its confidence is read from the image's first voxel, so that tests can set it."""

    proposable = frozenset(ORGANS)

    def __init__(self):
        self.calls, self.hold = [], None

    def warm_up(self):
        """It has no networks."""

    def segment(self, image, *, organs=ORGANS, boxes=None):
        if self.hold:
            self.hold()
        label = Label(image.with_array(TRUTH.flat.array)).only(frozenset(organs))
        canonical = label.on(label.grid.canonical())
        boxes = {organ: Box.around(canonical.mask(organ)) for organ in label.traced}
        return Prediction(label, boxes, dict.fromkeys(label.traced, 1 - image.array[0, 0, 0] / 1000))

    def propagate(
        self, segmenter, cycle, seeds, *, method, wanted, should_stop=lambda: False, structures=ORGANS
    ):
        """Copies the nearest seed."""
        for index in wanted:
            if should_stop():
                return
            fresh = self.segment(cycle.image(index))
            self.calls.append((index, method))
            label = fresh.label
            for seed in sorted(seeds, key=lambda seed: -abs(seed - index)):
                label = seeds[seed].completed_with(label)
            yield index, Prediction(label, fresh.boxes, fresh.confidence)

    def refine(self, segmenter, image, label, organ, inside, outside, scope):
        """Takes the marks literally."""
        flat = label.flat.array.copy()
        flat[outside & (flat == organ)], flat[inside] = Organ.SKIN, organ
        return replace(label, flat=label.flat.with_array(flat))


def write_toy_studies(folder):
    """`cycle` has five phases in one file, `folder` two files, and `loose` is a single image."""
    write_phases([toy_image(seed) for seed in range(5)], folder / "cycle.nii.gz")
    for seed, name in enumerate(["folder/ph1.nrrd", "folder/ph2.nrrd", "loose.mha"], 5):
        write_volume(toy_image(seed), folder / name)
    return folder


@contextmanager
def toy_server(studies, app_dir="", prepares_motion=False, **conf):
    model = ToyModel()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Segmenter, "load", lambda folder: model)
        patch.setattr(predictions, "propagate", model.propagate)
        patch.setattr(predictions, "refine", model.refine)
        if not prepares_motion:
            patch.setattr(Motions, "plan", lambda *arguments: None)
        service = DmriApp(app_dir, studies, {"background_scoring": False} | conf)
        with in_thread(service) as address, Client(address, studies.parent) as client:
            yield SimpleNamespace(
                address=address, client=client, model=model, service=service, folder=studies, patch=patch
            )


class Client(httpx.Client):
    """The requests that the stock plugin makes, without the plugin."""

    def __init__(self, address, scratch):
        super().__init__(base_url=address, timeout=120, trust_env=False, verify=False)
        self.scratch = scratch

    def log_in(self, name, password):
        token = self.post("/auth/token", data={"username": name, "password": password}).json()["access_token"]
        self.headers["Authorization"] = f"Bearer {token}"

    def next_id(self, person="first", strategy="next_phase", **options):
        reply = self.post(f"/activelearning/{strategy}", json={"client_id": person, **options})
        return reply.raise_for_status().json().get("id")

    def run(self, image, model="propagation", person="first", **params):
        form = {"params": json.dumps({"client_id": person, **params})}
        return self.post(f"/infer/{model}", params={"image": image, "output": "image"}, data=form)

    def submit(self, image, label=TRUTH, person="first", tag="final", **params):
        form = {"params": json.dumps({"client_id": person, "label_info": NAMES} | params)}
        query = {"image": image, "tag": tag}
        return self.put("/datastore/label", params=query, data=form, files={"label": self.file_of(label)})

    def upload(self, method, path, label, extension=".seg.nrrd", **params):
        form = {"params": json.dumps(params)}
        return self.request(method, path, data=form, files={"label": self.file_of(label, extension)})

    def file_of(self, label, extension=".nii.gz"):
        if isinstance(label, bytes):
            return f"upload{extension}", label
        path = self.scratch / f"{uuid.uuid4().hex}{extension}"
        write_label(label, path)
        return path.name, path.read_bytes()

    def label_in(self, reply, grid=SAGITTAL):
        assert reply.is_success, reply.text
        path = self.scratch / (uuid.uuid4().hex + reply.headers["content-disposition"].partition("''")[2])
        path.write_bytes(reply.content)
        return read_label(path, grid, dict(enumerate((organ.key for organ in Organ), 1)))


def edited(label=TRUTH, rows=1, organ=Organ.LIVER):
    """With some rows of an organ given to the skin."""
    flat = label.flat.array.copy()
    first = np.flatnonzero((flat == organ).any(axis=(1, 2)))[0]
    flat[: first + rows][flat[: first + rows] == organ] = Organ.SKIN
    return replace(label, flat=label.flat.with_array(flat))


def same(one, other):
    return np.array_equal(one.flat.array, other.flat.array)
