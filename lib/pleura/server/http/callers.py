"""Who is asking."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from pleura.errors import NotAllowedError
from pleura.studies.users import NAMELESS, Role, User

SCOPE_KEY = "pleura.caller"
_MAX_NAME_LENGTH = 64


@dataclass(frozen=True)
class Identity:
    """`user` is None on a server without logins, which answers only its own machine."""

    user: User | None
    is_local: bool

    def name(self, claimed: object = None) -> str:
        """The login; without logins, the name that the client gives for itself."""
        if self.user:
            return self.user.name
        return "".join(filter(str.isprintable, str(claimed or NAMELESS)))[:_MAX_NAME_LENGTH]

    @property
    def is_reviewer(self) -> bool:
        return self.user is not None and self.user.role is Role.REVIEWER

    def require_reviewer(self) -> None:
        """Without logins there are no roles, and anyone may review."""
        if self.user and not self.is_reviewer:
            raise NotAllowedError(f"Only a reviewer may do this, and {self.user.name} is an annotator.")

    def require_owner(self, author: str, work: str) -> None:
        """With logins, work is stopped only by whoever started it, or by a reviewer."""
        if self.user and self.user.name != author and not self.is_reviewer:
            raise NotAllowedError(f"{work} was started by {author}. Only they or a reviewer may stop it.")


async def _identity(request: Request) -> Identity:
    return request.scope[SCOPE_KEY]


Caller = Annotated[Identity, Depends(_identity)]
