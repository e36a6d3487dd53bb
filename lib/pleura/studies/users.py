"""The logins of a studies folder, and the tokens that stand for them."""

import hashlib
import hmac
import json
import re
import secrets
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import jwt

from pleura.errors import PleuraError
from pleura.studies.folder import NotFoundError, StudiesFolder, folded, read_json, write_private

MIN_PASSWORD_LENGTH = 8
# The author of work by a client that has no login and gives no name.
NAMELESS = "local"


class Role(StrEnum):
    ANNOTATOR = "annotator"
    REVIEWER = "reviewer"


@dataclass(frozen=True)
class User:
    name: str
    role: Role


class Users:
    """Every call reads the file again, so a running server sees a change at once."""

    def __init__(self, folder: StudiesFolder) -> None:
        self._folder = folder
        self._path = folder.private / "users.json"

    def all(self) -> list[User]:
        return [User(name, Role(record["role"])) for name, record in read_json(self._path).items()]

    def add(self, name: str, password: str, role: Role) -> None:
        """Create a login, or replace one. Replacing ends its tokens."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise PleuraError(f"{name!r} cannot be a login name: use letters, digits, '.', '@', '-' and '_'.")
        if len(password) < MIN_PASSWORD_LENGTH:
            raise PleuraError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters.")
        salt = secrets.token_hex(16)
        record = {"role": role.value, "salt": salt, "scrypt": _hashed(password, salt)}
        with self._folder.lock("users"):
            records = read_json(self._path)
            alike = [other for other in records if folded(other) == folded(name)]
            if alike and name not in alike:
                raise PleuraError(
                    f"There is a login {alike[0]} already, and names must differ by more than letter case."
                )
            write_private(self._path, json.dumps(records | {name: record}, indent=2))

    def remove(self, name: str) -> None:
        with self._folder.lock("users"):
            self._record(name)
            others = {other: record for other, record in read_json(self._path).items() if other != name}
            write_private(self._path, json.dumps(others, indent=2))

    def has_password(self, name: str, password: str) -> bool:
        # An unknown name takes as long as a wrong password.
        record = read_json(self._path).get(name, {"salt": "", "scrypt": ""})
        return hmac.compare_digest(_hashed(password, record["salt"]), record["scrypt"])

    def token(self, name: str, *, seconds: float, image: str | None = None) -> str:
        """A token that stands for the login; with `image`, only for downloading that image."""
        claims = {"sub": name, "jti": self._record(name)["salt"][:8], "exp": int(time.time() + seconds)}
        return jwt.encode(
            claims | ({"image": image} if image else {}), self._folder.secret("tokens"), "HS256"
        )

    def holder(self, token: str, *, image: str | None = None) -> User | None:
        """Whom a token stands for; None if it is forged, expired, withdrawn or meant for something else."""
        try:
            claims = jwt.decode(token, self._folder.secret("tokens"), ["HS256"])
            record = self._record(claims["sub"])
        except (jwt.InvalidTokenError, NotFoundError):
            return None
        valid = claims["jti"] == record["salt"][:8] and claims.get("image") == image
        return User(claims["sub"], Role(record["role"])) if valid else None

    def _record(self, name: str) -> dict[str, Any]:
        if record := read_json(self._path).get(name):
            return record
        raise NotFoundError(f"There is no login {name!r}.")


def _hashed(password: str, salt: str) -> str:
    secret = password.encode(errors="surrogatepass")
    return hashlib.scrypt(secret, salt=salt.encode(), n=2**15, r=8, p=1, maxmem=2**26).hex()
