"""Chest X-rays, on real films of 256 pixels."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from options import TRIAL
from serving import serving
from timing import call, command

from pleura.cxr.classifier import Classifier
from pleura.cxr.network import BACKBONE, as_colour
from pleura.cxr.preprocessing import read_film, with_gamma
from pleura.networks.runtime import device

FILMS, COHORT = (2, 20) if TRIAL else (16, 20_000)


def data() -> Path:
    return Path(os.environ["PLEURA_DATA"], "cxr").absolute()


def copies(folder: Path, count: int) -> Path:
    films = sorted((data() / "rsna" / "images").iterdir())
    folder.mkdir(exist_ok=True)
    for number in range(count):
        shutil.copyfile(films[number % len(films)], folder / f"{number}.jpg")
    return folder


def main(scratch: Path) -> None:
    files, classifier = sorted(copies(scratch / "few", FILMS).iterdir()), Classifier.load()
    network = timm.create_model(BACKBONE, num_classes=3).eval().to(device())

    @torch.inference_mode()
    def plain(size: int) -> None:
        for batch in torch.from_numpy(with_gamma(np.stack([read_film(file) for file in files]))).split(size):
            network(as_colour(batch.to(device())).contiguous()).cpu()

    given = f"{FILMS} films"
    peer = min(
        call(f"plain DenseNet121, batches of {size}", given, partial(plain, size), 3) for size in (1, 16)
    )
    ours = call(
        "`Classifier.classify`", given, lambda: [classifier.classify([read_film(f)]) for f in files], 3
    )
    command("cxr classify", "1 film", scratch, "few/0.jpg -o alerts.csv")
    command("cxr explain", "1 film, both maps", scratch, "few/0.jpg -o maps")
    command("cxr evaluate", "99 films", data() / "cohen", f"labels.csv -o {scratch / 'scores'}")
    command("cxr recalibrate", "99 films", data() / "cohen", f"labels.csv -o {scratch / 'recalibrated'}")
    command("cxr label-reports", "2,246 reports", data(), f"openi_reports.csv -o {scratch / 'labels.csv'}")
    with serving(copies(scratch / "many", COHORT), "cxr") as server:
        client = server.client
        client.params = {"client_id": "reader"}
        for _ in range(3):
            film = {
                "image": server.time("next film", client.post, "/activelearning/uncertainty").json()["id"]
            }
            server.time("film download", client.get, "/datastore/image", params=film)
            server.time("a read", client.put, "/cxr/read", params=film, json={"read": "absent"})
            server.time("the model's answer", client.post, "/infer/bilateral_opacities", params=film)
            server.time("Grad-CAM", client.get, "/cxr/saliency", params=film)
            server.time("`/info/`", client.get, "/info/")
        server.report(f"served from {COHORT:,} films")
    print(f"\nTimes faster than plain DenseNet121: {peer / ours:.1f}.")


def cohort(scratch: Path) -> None:
    for count in (max(COHORT // 200, 1), COHORT // 20):
        command(
            "cxr classify", f"{count:,} films", scratch, f"{copies(scratch / 'some', count)} -o alerts.csv"
        )
    few = copies(scratch / "few", count := max(COHORT // 200, 1))
    command("cxr classify --scheduler local", f"{count:,} films", scratch, f"{few} -o spread.csv")
