"""The checks that every request passes before it reaches a route."""

import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pleura.errors import PleuraError
from pleura.server.http.accounts import is_from_another_account
from pleura.server.http.callers import SCOPE_KEY, Identity
from pleura.studies.users import User, Users

MAX_UPLOAD_BYTES = 1 << 30
# Slicer's downloader and the stock Reviewer send no login, so it travels in the address:
# `/as/<token>/...` for any route, `<image id>~<token>` for the one image that Next Sample handed out.
PERSONAL_PREFIX = "/as/"
TICKET_SEPARATOR = "~eyJ"

_OPEN_PATHS = frozenset({"/auth", "/auth/", "/auth/token"})
_MAX_LOGIN_BYTES = 4096
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


class Guard:
    """Answers only the server's own account, or with logins only people who have one. Web pages never."""

    def __init__(self, app: ASGIApp, users: Users, hosts: Iterable[str] = ()) -> None:
        """`hosts` are further names under which a server with logins is reached."""
        self._app, self._users = app, users
        self._hosts = {host.strip().lower() for host in (*hosts, socket.gethostname())}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            scope, limit = self._admit(scope)
        except (HTTPException, PleuraError) as error:
            refusal = error if isinstance(error, HTTPException) else HTTPException(500, str(error))
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await response(scope, receive, send)
        return await self._app(scope, _limited(receive, limit), send)

    def _admit(self, scope: Scope) -> tuple[Scope, int]:
        """The scope with its caller, and the most bytes that it may send."""
        request = HTTPConnection(scope)
        has_logins = bool(self._users.all())
        host = _host_name(request.headers.get("host", ""))
        from_here = bool(request.client and _is_loopback(request.client.host)) and not any(
            header in request.headers for header in _PROXY_HEADERS
        )
        if not has_logins and not from_here:
            raise HTTPException(
                403,
                "This server answers only its own machine. To share it, create logins: `pleura users add`.",
            )
        local_name = host in ("localhost", "0.0.0.0") or _is_loopback(host)
        if not local_name and not (has_logins and (host in self._hosts or _address(host))):
            raise HTTPException(
                403,
                f"This server does not answer to the name {host!r}. Use 127.0.0.1, or create logins and "
                "start it with `--allow-host NAME`.",
            )
        _refuse_web_pages(request)

        path, token = _split_personal_address(scope["path"].removeprefix(scope.get("root_path", "")))
        if not has_logins and path not in _OPEN_PATHS and is_from_another_account(scope):
            raise HTTPException(
                403,
                "This server answers only the account that started it. To share it, create logins: "
                "`pleura users add`.",
            )
        user = self._user(request, path, token) if has_logins and path not in _OPEN_PATHS else None
        limit = _MAX_LOGIN_BYTES if path in _OPEN_PATHS else MAX_UPLOAD_BYTES
        _check_size(int(request.headers.get("content-length") or 0), limit)
        caller = Identity(user, from_here and local_name)
        return {**scope, "path": path, "root_path": "", SCOPE_KEY: caller}, limit

    def _user(self, request: HTTPConnection, path: str, token: str) -> User:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        user = self._users.holder(bearer if scheme.lower() == "bearer" else token)
        if user is None and (request.scope["method"], path) == ("GET", "/datastore/image"):
            image, ticket = split_ticket(request.query_params.get("image", ""))
            user = self._users.holder(ticket, image=image) if image else None
        if user is None:
            message = "This server needs a login, and the name or password is missing, wrong or expired."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        return user


def split_ticket(image: str) -> tuple[str, str]:
    """An image id as a client sends it back, without and then with the token that may follow it."""
    image_id = image.partition(TICKET_SEPARATOR)[0]
    return image_id, image[len(image_id) + 1 :]


def _split_personal_address(path: str) -> tuple[str, str]:
    if not path.startswith(PERSONAL_PREFIX):
        return path, ""
    token, _, rest = path.removeprefix(PERSONAL_PREFIX).partition("/")
    return "/" + rest.lstrip("/"), token


def _refuse_web_pages(request: HTTPConnection) -> None:
    host = request.headers.get("host")
    foreign_origin = request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}")
    if foreign_origin or request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise HTTPException(403, "This server does not answer requests that come from a web page.")


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address is not None and address.is_loopback


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The request is larger than the limit of {limit:,} bytes.")


def _limited(receive: Receive, limit: int) -> Receive:
    """A chunked request declares no length."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        _check_size(received, limit)
        return message

    return counting
