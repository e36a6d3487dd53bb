import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time

import httpx
import pytest
import uvicorn
from typer.testing import CliRunner

from live_server import wait_until
from pleura.cli.main import app as cli
from pleura.imaging.formats import read_phases
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation import demo
from toy_server import ToyModel


@pytest.fixture
def visit(monkeypatch):
    """Runs a command whose server stops after one `/info` request; gives its output and the reply."""
    monkeypatch.setattr(Segmenter, "load", lambda folder: ToyModel())
    run = uvicorn.Server.run

    def visiting(*arguments, scheme="http", verify=True):
        replies = []

        def run_once(server, sockets):
            address = f"{scheme}://127.0.0.1:{sockets[0].getsockname()[1]}"
            thread = threading.Thread(target=run, args=[server, sockets])
            thread.start()
            try:
                replies.append(httpx.get(f"{address}/info/", verify=verify, trust_env=False, timeout=60))
            finally:
                server.should_exit = True
                thread.join()

        monkeypatch.setattr(uvicorn.Server, "run", run_once)
        result = CliRunner().invoke(cli, [*map(str, arguments), "--port", "0"], catch_exceptions=False)
        return result.output, replies[0]

    return visiting


def test_the_demo_says_what_to_enter_in_slicer(visit, monkeypatch, tmp_path, child):
    monkeypatch.setattr(demo, "breathing_child", lambda *_, **__: child[:2])
    output, reply = visit("demo", "--studies", tmp_path / "demo")
    assert re.search(r"server: +(\S+)", output)[1] == str(reply.url).removesuffix("/info/")
    assert reply.json()["datastore"]["subjects"] >= 1


def test_an_interrupted_demo_leaves_whole_children_and_the_next_one_adds_the_rest(
    monkeypatch, tmp_path, child
):
    begun, seeds = threading.Event(), []

    def simulate(seed, **_):
        seeds.append(seed)
        if seed == 2:
            begun.set()
            time.sleep(0.3)
        return child[:2]

    monkeypatch.setattr(demo, "breathing_child", simulate)
    with pytest.raises(KeyboardInterrupt), demo.writing_demo(tmp_path):
        begun.wait(60)
        raise KeyboardInterrupt
    assert [len(read_phases(path)) for path in tmp_path.iterdir()] == [2, 2]
    with demo.writing_demo(tmp_path):
        wait_until((tmp_path / "child_c_scoliosis.nii.gz").exists)
    assert seeds == [1, 2, 3]


def test_the_apps_load_without_monais_optional_packages_and_can_still_import_them():
    code = """
import sys
from pleura.server.preloading import preload
preload(whole_monai=False)
import pleura.server.dmri.app, torch
from monai.inferers import sliding_window_inference
assert sliding_window_inference(torch.ones(1, 1, 6, 6, 6), (4, 4, 4), 1, torch.neg).mean() == -1
assert not {"mlflow", "timm", "torchvision"} & sys.modules.keys()
import pleura.server.cxr.app, scipy.signal
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_https(visit, studies, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=pleura -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    options = ["--studies", studies, "--tls-cert", certificate, "--tls-key", key]
    output, reply = visit(
        "serve", *options, scheme="https", verify=ssl.create_default_context(cafile=certificate)
    )
    assert "https://127.0.0.1" in output and reply.is_success


def test_a_port_in_use_is_named(studies):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = CliRunner().invoke(cli, ["serve", "--studies", str(studies), "--port", str(port)])
    assert f"Cannot listen on port {port}" in str(result.exception)


def test_listening_on_a_network_needs_logins(studies, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    result = CliRunner().invoke(cli, ["serve", "--studies", str(studies), "--host", "0.0.0.0"])
    assert "needs logins" in str(result.exception)
