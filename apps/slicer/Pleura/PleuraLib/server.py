"""The client of a Pleura server (docs/http-api.md). Each request runs in a thread of its own."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import requests

from PleuraLib.problem import Problem
from PleuraLib.tasks import in_thread

# To connect, and then between two bytes of the reply.
_TIMEOUT_SECONDS = (5, 300)

# Slicer hands every log record to Qt, and these would come from other threads, several times a second.
logging.getLogger("urllib3.connectionpool").setLevel(logging.WARNING)


class Reply(NamedTuple):
    """`result` is the JSON body or, where the body is a file, the JSON that comes with it."""

    result: Any
    file: bytes = b""


def route(*parts: str) -> str:
    return "/pleura/" + "/".join(quote(part, safe="") for part in parts)


class Server:
    def __init__(self, address: str, user: str) -> None:
        address = address.strip().rstrip("/")
        self.address = address if "://" in address else f"http://{address}"
        self.user = user.strip()
        self.is_reviewer = False
        self._headers: dict[str, str] = {}

    async def log_in(self, password: str, model: str) -> None:
        """Log in if the server asks for it, and check that it serves `model`."""
        if not self.user:
            raise Problem("Enter your name: it is recorded with your work.")
        if (await self.ask("GET", "/auth/"))["enabled"]:
            if not password:
                raise Problem("This server needs a password.", HTTPStatus.UNAUTHORIZED)
            login = await self.ask("POST", "/auth/token", data={"username": self.user, "password": password})
            self._headers = {"Authorization": f"Bearer {login['access_token']}"}
            self.is_reviewer = (await self.ask("GET", "/auth/token/valid"))["role"] == "reviewer"
        info = await self.ask("GET", "/info/")
        if model not in info["models"]:
            raise Problem(f"{self.address} serves “{info['name']}”, which this module cannot work with.")

    async def ask(self, method: str, path: str, **options: Any) -> Any:
        return (await self.request(method, path, **options)).result

    async def upload(
        self, method: str, path: str, labels: Sequence[bytes], *, field: str = "label", **params: Any
    ) -> Reply:
        """Send `.seg.nrrd` files with their `params`."""
        form = {"params": json.dumps({**params, "client_id": self.user})}
        files = [(field, ("label.seg.nrrd", label)) for label in labels]
        return await self.request(method, path, data=form, files=files)

    async def request(
        self, method: str, path: str, query: dict[str, str] | None = None, **options: Any
    ) -> Reply:
        params = {**(query or {}), "client_id": self.user}
        try:
            response = await in_thread(self._send, method, path, params=params, **options)
        except requests.exceptions.SSLError as error:
            raise Problem(f"No secure connection to {self.address} could be made: {error}") from error
        except (requests.RequestException, ValueError) as error:
            raise Problem(f"No server answers at {self.address}.") from error
        return self._reply(response)

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        with requests.Session() as session:
            # Scans go to the server alone: not through a proxy that the system names, nor after a redirect.
            session.trust_env = False
            return session.request(
                method,
                self.address + path,
                headers=self._headers,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
                verify=os.environ.get("REQUESTS_CA_BUNDLE") or True,
                **options,
            )

    def _reply(self, response: requests.Response) -> Reply:
        status, kind = response.status_code, response.headers.get("Content-Type", "")
        if status == HTTPStatus.OK and kind == "application/octet-stream":
            return Reply(json.loads(response.headers.get("Pleura-Result", "{}")), response.content)
        if kind != "application/json":
            raise Problem(f"{self.address} did not answer as a Pleura server does (HTTP {status}).")
        if status == HTTPStatus.OK:
            return Reply(response.json())
        if status == HTTPStatus.UNAUTHORIZED and self._headers:
            raise Problem("Your login has expired. Connect again.", status)
        raise Problem(str(response.json().get("detail", f"HTTP {status}")), status)
