"""What can be checked of the images without a Docker engine."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from live_server import in_thread
from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.server.dmri.app import DmriApp
from pleura.studies.users import Role

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", "")


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def test_the_default_command_refuses_to_serve_without_logins(studies, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    command = [word.replace("/studies", str(studies)) for word in json.loads(*instruction("CMD"))]
    with pytest.raises(PleuraError, match="needs logins"):
        CliRunner().invoke(app, command, catch_exceptions=False)


def test_the_health_check_needs_no_login_and_fails_without_a_server(studies):
    service = DmriApp("", studies, {"background_scoring": False})
    service.users.add("someone", "a long password", Role.ANNOTATOR)
    with in_thread(service) as address:
        check = instruction("HEALTHCHECK")[0].partition("CMD")[2].replace("8000", address.rpartition(":")[2])
        assert subprocess.run(check, shell=True).returncode == 0
    assert subprocess.run(check, shell=True).returncode != 0


def test_the_build_context_holds_what_is_copied_and_no_more():
    allowed = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    copied = {name for line in instruction("COPY") if "--from" not in line for name in line.split()[:-1]}
    assert copied == allowed
    assert all((ROOT / name).exists() for name in copied)


def test_compose_builds_existing_targets_and_publishes_on_loopback():
    for file in (ROOT / "docker").glob("compose*.yaml"):
        for service in yaml.safe_load(file.read_text())["services"].values():
            assert "build" not in service or f" AS {service['build']['target']}\n" in DOCKERFILE
            assert all(re.match(r"(\$\{\w+:-)?127\.0\.0\.1", port) for port in service.get("ports", []))
