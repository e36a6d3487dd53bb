"""The routes behind the stock plugin's login dialog."""

import threading
from typing import Annotated, Any

from cachetools import TTLCache
from fastapi import APIRouter, Form, HTTPException, Request

from pleura.server.http.callers import Caller
from pleura.studies.users import Users

# The stock plugin logs in again by itself when its token has expired.
TOKEN_SECONDS = 12 * 3600
MAX_FAILURES = 10
PAUSE_SECONDS = 60


def login_routes(users: Users) -> APIRouter:
    router = APIRouter(prefix="/auth")
    attempts = TTLCache[tuple[str, str], int](10_000, PAUSE_SECONDS)
    # One password at a time: hashing one takes 32 MB.
    checking = threading.Lock()

    @router.get("")
    @router.get("/")
    def enabled() -> dict[str, bool]:
        return {"enabled": bool(users.all())}

    @router.post("/token")
    def token(request: Request, username: Annotated[str, Form()], password: Annotated[str, Form()]) -> Any:
        source = (request.client.host if request.client else "", username)
        with checking:
            if attempts.get(source, 0) >= MAX_FAILURES:
                raise HTTPException(429, f"Too many wrong passwords. Try again in {PAUSE_SECONDS} seconds.")
            if not users.has_password(username, password):
                attempts[source] = attempts.get(source, 0) + 1
                raise HTTPException(401, "The name or password is wrong.")
            attempts.pop(source, None)
        access_token = users.token(username, seconds=TOKEN_SECONDS)
        return {"access_token": access_token, "token_type": "Bearer", "expires_in": TOKEN_SECONDS}

    @router.get("/token/valid")
    def valid(caller: Caller) -> dict[str, Any]:
        return {"username": caller.name(), "role": caller.user and caller.user.role}

    return router
