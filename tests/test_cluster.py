"""Commands on Dask, with real worker processes on loopback."""

import csv
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from PIL import Image
from typer.testing import CliRunner

from cxr_films import case
from live_server import BIN, wait_until
from pleura.batch import cluster
from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.imaging.formats import read_volume, write_phases
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.studies.states import State
from pleura.studies.store import Studies


@pytest.fixture(scope="module")
def scheduler():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as running:
        yield running.scheduler_address


@pytest.fixture(scope="module")
def workers(scheduler, tmp_path_factory):
    """Two processes that nothing restarts, in another working directory than the command's."""
    options = "--no-nanny --nthreads 1 --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    command, folder = (
        [BIN / "dask", "worker", scheduler, *options.split()],
        tmp_path_factory.mktemp("workers"),
    )
    with ExitStack() as stack, Client(scheduler) as client:
        started = [stack.enter_context(subprocess.Popen(command, cwd=folder)) for _ in range(2)]
        for process in started:
            stack.callback(process.kill)
        client.wait_for_workers(2, 120)
        yield started


@pytest.fixture
def scans(tmp_path, monkeypatch, child):
    monkeypatch.chdir(tmp_path)
    write_phases([image for image, _ in child], tmp_path / "in" / "child.nii.gz")
    return tmp_path


@pytest.fixture(scope="module")
def plain(tmp_path_factory, child):
    """What `segment` writes without a scheduler."""
    folder = tmp_path_factory.mktemp("plain")
    write_phases([image for image, _ in child], folder / "in" / "child.nii.gz")
    run(f"segment {folder / 'in'} -o {folder / 'out'}")
    assert len(contents(folder / "out")) == len(child)
    return folder / "out"


def run(arguments):
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.nii.gz")}


def test_classify_gives_the_plain_table_and_does_only_new_films(scheduler, workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (films := tmp_path / "films").mkdir()
    for seed, read in enumerate(["absent", "bilateral", "left", "absent"]):
        Image.fromarray(case(seed, read).film).save(films / f"{seed}.png")
    (films / "broken.png").write_bytes((films / "0.png").read_bytes()[:99])
    spread = f"cxr classify films -o spread.csv --scheduler {scheduler}"
    for result in (run("cxr classify films -o plain.csv"), run(spread)):
        assert result.exit_code == 1 and "broken.png" in result.stderr
    assert (tmp_path / "spread.csv").read_bytes() == (tmp_path / "plain.csv").read_bytes()

    Image.fromarray(case(9, "bilateral").film).save(films / "broken.png")
    assert "4 of 5 were done before" in run(spread).stderr
    assert len(list(csv.DictReader((tmp_path / "spread.csv").read_text().splitlines()))) == 5


def test_propagate_gives_the_plain_files_and_follows_a_changed_label(scheduler, workers, scans, child):
    write_phases([image for image, _ in child[:2]], scans / "in" / "child.nii.gz")
    write_label(child[0][1], scans / "label.nii.gz")
    command = "propagate in/child.nii.gz --label label.nii.gz --from 0 --fields -o"
    run(f"{command} plain"), run(f"{command} spread --scheduler {scheduler}")
    assert len(contents(scans / "plain")) == 4
    assert contents(scans / "spread") == contents(scans / "plain")

    write_label(child[0][1].only(frozenset({Organ.LIVER})), scans / "label.nii.gz")
    assert "done before" not in run(f"{command} spread --scheduler {scheduler}").stderr
    assert contents(scans / "spread") != contents(scans / "plain")


def test_a_studies_folder_is_propagated_from_its_checked_labels(scheduler, workers, scans, child):
    for name in ("child", "unseen"):
        write_phases([image for image, _ in child[:2]], scans / "in" / f"{name}.nii.gz")
    studies, (_, truth) = Studies(scans / "in"), child[1]
    studies.save_label(studies.phase("child_ph01"), truth, State.EDITED, author="test")
    studies.save_label(studies.phase("unseen_ph01"), truth, State.UNSEEN, author="test")
    assert run(f"propagate in -o out --scheduler {scheduler}").exit_code == 0
    assert sorted(map(str, contents(scans / "out"))) == ["child_ph00.nii.gz", "child_ph01.nii.gz"]
    assert np.array_equal(read_volume(scans / "out" / "child_ph01.nii.gz").array, truth.flat.array)
    with pytest.raises(PleuraError, match="inside the studies folder"):
        run("propagate in -o in/out")


def test_segment_survives_a_lost_worker_and_resumes(scheduler, workers, scans, plain):
    def kill_one_at_work():
        with Client(scheduler, set_as_default=False) as client:
            wait_until(lambda: all(client.processing().values()))
        workers[0].kill()

    killer = threading.Thread(target=kill_one_at_work)
    killer.start()
    assert run(f"segment in -o spread --scheduler {scheduler}").exit_code == 0
    killer.join()
    assert workers[0].wait(10) == -9
    assert contents(scans / "spread") == contents(plain)

    kept = (scans / "spread" / "child_ph00.nii.gz").stat()
    (scans / "spread" / "child_ph02.nii.gz").unlink()
    (scans / "spread" / "summary.csv").unlink()
    assert "3 of 4 were done before" in run(f"segment in -o spread --scheduler {scheduler}").stderr
    assert contents(scans / "spread") == contents(plain)
    assert (scans / "spread" / "child_ph00.nii.gz").stat().st_mtime_ns == kept.st_mtime_ns
    assert (scans / "spread" / "summary.csv").read_bytes() == (plain / "summary.csv").read_bytes()


def test_a_local_cluster_stays_on_loopback_and_gives_the_plain_files(scans, plain, child):
    write_phases([image for image, _ in child[:2]], scans / "in" / "child.nii.gz")
    command = [sys.executable, "-m", "pleura", "segment", "in", "-o", "spread", "--scheduler", "local:2"]
    with psutil.Popen(command) as process:
        wait_until(lambda: contents(scans / "spread") or process.poll() is not None)
        sockets = [found for one in (process, *process.children()) for found in one.net_connections()]
    assert process.returncode == 0
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
    assert contents(scans / "spread") == dict(sorted(contents(plain).items())[:2])


@pytest.mark.parametrize("name", ["locl", "local:0", "missing.json"])
def test_a_mistyped_scheduler_is_explained(name):
    with pytest.raises(PleuraError, match="Give local"):
        list(cluster.run(name, []))
