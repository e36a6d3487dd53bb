"""Runs a service without the stock launcher, which needs an app folder and is slow to start."""

import pkgutil
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import uvicorn

from pleura.errors import PleuraError
from pleura.server.service import Service

SERVICES = {"dmri": "pleura.server.dmri.service:DmriService", "cxr": "pleura.server.cxr.app:CxrApp"}
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def serve(
    app: str,
    studies: Path,
    conf: Mapping[str, Any],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    tls: tuple[Path, Path] | None = None,
    on_ready: Callable[[str], None],
) -> None:
    """Serve until interrupted. `tls` is a certificate and its key; `on_ready` is given the address."""
    kind = pkgutil.resolve_name(SERVICES[app])
    service = kind(studies, conf) if issubclass(kind, Service) else kind("", studies, conf)
    if host not in LOOPBACK and not service.users.all():
        raise PleuraError(f"Listening on {host} needs logins. Create one with `pleura users add` first.")
    certificate, key = tls or (None, None)
    config = uvicorn.Config(
        service.web_app(), lifespan="off", log_level="warning", ssl_certfile=certificate, ssl_keyfile=key
    )
    config.load()
    ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET)
    except OSError as error:
        raise PleuraError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
        ) from error
    # Without this a reply's body waits for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ipv6 else host
    with listener:
        service.start()
        try:
            on_ready(f"{'https' if tls else 'http'}://{name}:{listener.getsockname()[1]}")
            uvicorn.Server(config).run([listener])
        finally:
            service.stop()
