"""Not named tests/slicer: slicer-core imports every module of any folder of that name on the path."""

import pytest

from desktop_slicer import desktop_slicer
from extension_user import Annotator
from toy_server import toy_server, write_toy_studies


@pytest.fixture
def app(request, tmp_path):
    with desktop_slicer(tmp_path, **getattr(request, "param", {})) as application:
        yield application


@pytest.fixture
def newcomer(app):
    """Has opened the module, and not yet connected."""
    annotator = Annotator(app)
    yield annotator
    annotator.module.cleanup()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """For tests that submit nothing, since a server takes longer to start than most of them to run."""
    studies = write_toy_studies(tmp_path_factory.mktemp("shared") / "studies")
    with toy_server(studies) as server:
        yield server
        assert not any(row["labelled"] for row in server.client.get("/pleura/worklist").json()["subjects"])


@pytest.fixture
def user(request, newcomer):
    """Has the five-phase subject open, with its first phase segmented.

    The server is the test's own if the test asks for `server` or `studies`, as `stored` does.
    """
    own = "studies" in request.fixturenames
    newcomer.connect(request.getfixturevalue("server" if own else "shared_server").address)
    newcomer.open()
    return newcomer


@pytest.fixture
def stored(studies):
    """Reads a phase's label from the server's disk."""
    from pleura.studies.store import Studies

    def read(phase_id):
        folder = Studies(studies)
        return folder.read_label(folder.phase(phase_id))

    return read
