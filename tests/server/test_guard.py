"""Remote clients are simulated by the address in the ASGI scope; nothing listens on a network here."""

import os
import socket
import sys

import pytest
from starlette.testclient import TestClient
from typer.testing import CliRunner

from pleura.cli.main import app as cli
from pleura.errors import PleuraError
from pleura.server.dmri.app import DmriApp
from pleura.server.http import accounts, guard
from pleura.studies.users import Role

REMOTE = "192.0.2.7"
PASSWORD = "a long password"


@pytest.fixture
def service(studies):
    return DmriApp("", studies, {"allow_hosts": "pleura.example.org"})


def client_at(service, address, host="127.0.0.1:8000"):
    return TestClient(service.web_app(), f"http://{host}", client=(address, 50000))


def logged_in(service, name="annotator1"):
    service.users.add(name, PASSWORD, Role.ANNOTATOR)
    client = client_at(service, REMOTE, "pleura.example.org")
    token = client.post("/auth/token", data={"username": name, "password": PASSWORD}).json()["access_token"]
    client.headers["Authorization"] = f"Bearer {token}"
    return client


@pytest.mark.parametrize(
    ("address", "headers", "status"),
    [
        ("127.0.0.1", {}, 200),
        ("::1", {"Host": "[::1]:8000"}, 200),
        ("::ffff:127.0.0.1", {"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        (REMOTE, {}, 403),
        (REMOTE, {"X-Forwarded-For": "127.0.0.1"}, 403),
        ("127.0.0.1", {"Forwarded": f"for={REMOTE}"}, 403),
        ("127.0.0.1", {"Host": "127.0.0.1.example.org"}, 403),
        ("127.0.0.1", {"Host": "pleura.example.org"}, 403),
        ("127.0.0.1", {"Origin": "http://127.0.0.1:3000"}, 403),
        ("127.0.0.1", {"Origin": "null"}, 403),
        ("127.0.0.1", {"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_without_logins_only_this_machine_is_answered(service, address, headers, status):
    assert client_at(service, address).get("/info/", headers=headers).status_code == status


def test_with_logins_every_route_needs_one(service):
    client = logged_in(service)
    assert client.get("/info/").status_code == 200
    assert client.get("/info/", headers={"Host": "other.example.org"}).status_code == 403
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes = [route for route in routes if route[1] not in ("/auth", "/auth/", "/auth/token")]
    assert {("post", "/batch/infer/{model}"), ("get", "/pleura/worklist")} < set(routes)
    routes.append(("GET", "/openapi.json"))
    for stranger in (client_at(service, REMOTE), client_at(service, "127.0.0.1")):
        assert {stranger.request(method, path).status_code for method, path in routes} == {401}
        assert stranger.get("/auth/").json() == {"enabled": True}


def test_tokens_end_with_their_login(service):
    client = logged_in(service)
    expired = service.users.token("annotator1", seconds=-1)
    assert client.get("/info/", headers={"Authorization": f"Bearer {expired}"}).status_code == 401
    service.users.add("annotator1", "another password", Role.ANNOTATOR)
    assert client.get("/info/").status_code == 401
    service.users.remove("annotator1")
    assert client.get("/info/").status_code == 403


def test_repeated_wrong_passwords_bring_a_pause(service, monkeypatch):
    monkeypatch.setattr("pleura.server.http.logins.MAX_FAILURES", 2)
    client = logged_in(service)
    replies = [
        client.post("/auth/token", data={"username": "annotator1", "password": "no"}) for _ in range(3)
    ]
    assert [reply.status_code for reply in replies] == [401, 401, 429]


def test_next_sample_gives_a_remote_plugin_a_ticket_for_that_image_only(service):
    client, downloader = logged_in(service), client_at(service, REMOTE)
    sample = client.post("/activelearning/next_phase").json()
    assert "path" not in sample
    assert downloader.get("/datastore/image", params={"image": sample["id"]}).status_code == 200
    assert client.get("/datastore/image", params={"image": sample["id"]}).status_code == 200
    _, ticket = guard.split_ticket(sample["id"])
    for image in ("cycle_ph00", f"loose~{ticket}"):
        assert downloader.get("/datastore/image", params={"image": image}).status_code == 401
    assert downloader.get(f"/as/{ticket}/info/").status_code == 401


def test_the_users_command(service, studies):
    def pleura(*arguments, **options):
        return CliRunner().invoke(cli, ["users", *arguments, "--studies", str(studies)], **options).output

    pleura("add", "reviewer1", "--reviewer", input=f"{PASSWORD}\n{PASSWORD}\n")
    assert pleura("list").split() == ["reviewer1", "reviewer"]
    logins = studies / ".pleura/users.json"
    assert PASSWORD not in logins.read_text() and logins.stat().st_mode & 0o077 == 0
    address = pleura("address", "reviewer1").strip()
    assert client_at(service, REMOTE).get(f"{address}/auth/token/valid").json()["username"] == "reviewer1"
    pleura("remove", "reviewer1")
    assert service.users.all() == []


def test_large_uploads_are_refused(service, monkeypatch):
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 1000)
    client = client_at(service, "127.0.0.1")
    assert client.put("/datastore/label?image=loose", files={"label": bytes(2000)}).status_code == 413
    chunked = client.post("/activelearning/random", content=iter([bytes(2000)]))
    assert chunked.status_code == 413


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a connection's owner")
def test_without_logins_only_the_servers_own_account_is_answered(server, monkeypatch, tmp_path):
    client, own = server.client, os.geteuid()
    assert client.get("/datastore/image?image=loose").status_code == 200
    monkeypatch.setattr(os, "geteuid", lambda: own + 1)
    refused = client.get("/datastore/image?image=loose")
    assert refused.status_code == 403 and "only the account that started it" in refused.json()["detail"]
    assert client.get("/auth/").status_code == 200
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(accounts, "TABLES", tmp_path / "none")
        assert client.get("/info/").status_code == 200
    server.service.users.add("annotator1", PASSWORD, Role.ANNOTATOR)
    client.log_in("annotator1", PASSWORD)
    assert client.get("/info/").status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a connection's owner")
@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_connections_owner_is_found_in_either_table(address, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        try:
            connection = socket.create_connection((address, listener.getsockname()[1]))
        except OSError:
            pytest.skip("there is no IPv6")
        with connection, listener.accept()[0] as accepted:
            scope = {"client": accepted.getpeername(), "server": accepted.getsockname()}
            assert not accounts.is_from_another_account(scope)
            monkeypatch.setattr(os, "geteuid", lambda: -1)
            assert accounts.is_from_another_account(scope)


def test_logins_differ_by_more_than_letter_case(service):
    service.users.add("Ann", PASSWORD, Role.ANNOTATOR)
    with pytest.raises(PleuraError, match="more than letter case"):
        service.users.add("ann", PASSWORD, Role.REVIEWER)
    service.users.add("Ann", PASSWORD, Role.REVIEWER)
    assert [(user.name, user.role) for user in service.users.all()] == [("Ann", Role.REVIEWER)]
