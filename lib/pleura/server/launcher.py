"""Runs an app without the stock launcher, which needs an app folder and is slow to start."""

import pkgutil
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from monailabel.utils.others.class_utils import get_class_of_subclass_from_file

from pleura.errors import PleuraError
from pleura.server.app import BaseApp

APPS = {"dmri": "pleura.server.dmri.app:DmriApp", "cxr": "pleura.server.cxr.app:CxrApp"}
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def load_app(name: str, studies: Path, conf: Mapping[str, Any]) -> BaseApp:
    """One of `APPS`, or the app in a folder, found as the stock launcher finds it."""
    if name in APPS:
        return pkgutil.resolve_name(APPS[name])("", studies, conf)
    main = Path(name, "main.py").absolute()
    kind = main.is_file() and get_class_of_subclass_from_file("main", str(main), "MONAILabelApp")
    if not (kind and issubclass(kind, BaseApp)):
        raise PleuraError(f"--app must be {', '.join(APPS)} or a folder whose main.py holds a Pleura app.")
    return kind(str(main.parent), studies, conf)


def serve(
    app: BaseApp,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    tls: tuple[Path, Path] | None = None,
    on_ready: Callable[[str], None],
) -> None:
    """Serve until interrupted. `tls` is a certificate and its key; `on_ready` is given the address."""
    if host not in LOOPBACK and not app.users.all():
        raise PleuraError(f"Listening on {host} needs logins. Create one with `pleura users add` first.")
    certificate, key = tls or (None, None)
    config = uvicorn.Config(
        app.web_app(), lifespan="off", log_level="warning", ssl_certfile=certificate, ssl_keyfile=key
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
        app.start()
        try:
            on_ready(f"{'https' if tls else 'http'}://{name}:{listener.getsockname()[1]}")
            uvicorn.Server(config).run([listener])
        finally:
            app.stop()
