"""Real servers for tests, always on 127.0.0.1."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

BIN = Path(sys.executable).parent


def isolated():
    """The start of a command that runs the rest in a network of its own, with nothing but loopback."""
    start = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*start, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not allowed")
    return start


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextmanager
def in_thread(app):
    """Serve in this process, and yield the address."""
    server = uvicorn.Server(uvicorn.Config(app.web_app(), lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app.start()
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
            app.stop()


@contextmanager
def in_process(*command, **options):
    """Run a launcher of this environment on a free port; yield the address and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    process = subprocess.Popen(arguments, env=environment, start_new_session=True, **options)

    def answers():
        assert process.poll() is None, "the server exited"
        try:
            return httpx.get(f"{address}/auth/", timeout=120, trust_env=False).is_success
        except httpx.TransportError:
            time.sleep(0.2)
            return False

    try:
        wait_until(answers, 300)
        yield address, process
    finally:
        kill(process)


def kill(process):
    """End a server that `in_process` started, and its training, without warning."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
