"""Against a stand-in server that misbehaves. `test_orthanc.py` has a real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import pytest

from pleura.errors import PleuraError
from pleura.exchange import dicomweb
from pleura.exchange.dicomweb import Archive
from scanner import PATIENT_ID, classic, noise_phases, save


@pytest.fixture
def serve():
    """Starts a server whose `reply(request)` gives a status and a body."""
    servers = []

    def start(reply, headers=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = reply(self)
                self.send_response(status)
                self.send_header("Content-Type", 'multipart/related; type="application/dicom"; boundary="b"')
                for header in (headers or {}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.do_GET()

            def log_message(self, *_):
                pass

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return Archive(f"http://127.0.0.1:{servers[-1].server_port}/dicom-web")

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def results(numbers, tag="0020000D"):
    return [{tag: {"vr": "UI", "Value": [f"1.2.{number}"]}} for number in numbers]


def offset_of(request):
    return int(parse_qs(urlparse(request.path).query)["offset"][0])


def test_pages_shorter_than_asked_for_are_all_fetched(serve):
    archive = serve(lambda request: (200, results(range(7)[offset_of(request) :][:2])))
    assert archive.studies({}) == [f"1.2.{number}" for number in range(7)]


def test_a_server_that_cannot_page_neither_hangs_nor_hides_studies(serve):
    assert len(serve(lambda _: (200, results(range(3)))).studies({})) == 3
    with pytest.raises(PleuraError, match="repeats its first page"):
        serve(lambda _: (200, results(range(dicomweb.PAGE_SIZE)))).studies({})


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(401, b"", "TOKEN"), (500, b"", "HTTP 500"), (503, b"", "busy"), (200, b"<html>", "does not answer as")],
)
def test_errors_are_explained_without_the_query(serve, status, body, message):
    with pytest.raises(PleuraError, match=message) as error:
        serve(lambda _: (status, body)).studies({"PatientID": PATIENT_ID})
    assert PATIENT_ID not in str(error.value)


def test_a_silent_server_times_out(serve, monkeypatch):
    monkeypatch.setattr(dicomweb, "TIMEOUT_S", 0.05)
    with pytest.raises(PleuraError, match="stopped answering"):
        serve(lambda _: threading.Event().wait(0.3) or (204, b"")).studies({})


def test_the_token_is_sent(serve, monkeypatch):
    monkeypatch.setenv(dicomweb.TOKEN_VARIABLE, "abc")
    archive = serve(lambda request: (200 if request.headers["Authorization"] == "Bearer abc" else 401, []))
    assert archive.studies({}) == []


def test_a_series_that_arrives_incomplete_is_refused(serve, tmp_path):
    series = [results([5], "0020000E")[0] | {"00201209": {"vr": "IS", "Value": [35]}}]
    part = b"\r\n--b\r\nContent-Type: application/dicom\r\n\r\n"
    body = part + save(classic(noise_phases(1)), tmp_path)[0].read_bytes() + b"\r\n--b--"
    archive = serve(lambda request: (200, series[offset_of(request) :] if "?" in request.path else body))
    with pytest.raises(PleuraError, match="sent only 1 "), archive.pulled("1.2.1"):
        pass


def test_a_series_that_is_sent_in_part_is_refused_without_a_count(serve, tmp_path):
    part = b"\r\n--b\r\nContent-Type: application/dicom\r\n\r\n"
    body = part + save(classic(noise_phases(1)), tmp_path)[0].read_bytes() + b"\r\n--b--"
    series = results([5], "0020000E")
    archive = serve(
        lambda request: (200, series[offset_of(request) :]) if "?" in request.path else (206, body)
    )
    with pytest.raises(PleuraError, match="HTTP 206"), archive.pulled("1.2.1"):
        pass


def test_a_server_that_ignores_the_offset_is_reported(serve):
    archive = serve(lambda _: (200, results(range(3))))
    archive.studies({})
    assert "repeats its first page" in archive.problems[0]
    warning = {"Warning": '299 pacs: "There are 4 additional results that can be requested"'}
    with pytest.raises(PleuraError, match="repeats its first page"):
        serve(lambda _: (200, results(range(3))), warning).studies({})


def test_other_modalities_are_listed(serve):
    series = [results([5], "0020000E")[0] | {"00080060": {"vr": "CS", "Value": ["CT"]}}]
    archive = serve(lambda request: (200, series[offset_of(request) :]))
    with archive.pulled("1.2.1") as files:
        assert not files
    assert "its modality is CT" in archive.problems[0]


def test_a_file_that_is_refused_as_a_duplicate_counts_as_stored(serve):
    dataset, other = classic(noise_phases(1), SOPInstanceUID="1.2.7")[0], classic(noise_phases(1))[0]
    for each in (dataset, other):
        each.fix_meta_info()
        each.preamble = bytes(128)
    archive = serve(
        lambda request: (200, results([7], "00080018")) if request.command == "GET" else (409, b"")
    )
    archive.store(dataset)
    with pytest.raises(PleuraError, match="HTTP 409"):
        archive.store(other)
