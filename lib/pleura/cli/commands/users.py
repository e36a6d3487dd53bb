from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pleura.errors import PleuraError

if TYPE_CHECKING:
    from pleura.studies.users import Users

app = typer.Typer(
    name="users", help="Manage the logins that let a team share a server.", no_args_is_help=True
)

Folder = Annotated[Path, typer.Option(help="The studies folder.")]


@app.command()
def add(
    name: str,
    studies: Folder,
    password: Annotated[
        str, typer.Option(prompt=True, hide_input=True, confirmation_prompt=True, envvar="PLEURA_PASSWORD")
    ],
    reviewer: Annotated[bool, typer.Option("--reviewer", help="May review and reopen labels.")] = False,
) -> None:
    """Create a login, or change its password and role. From then on every request needs a login.

    Example: pleura users add annotator1 --studies scans
    """
    from pleura.studies.users import Role

    role = Role.REVIEWER if reviewer else Role.ANNOTATOR
    _users(studies).add(name, password, role)
    print(f"{name} can now log in as {role}.")


@app.command("list")
def list_users(studies: Folder) -> None:
    """List the logins and their roles.

    Example: pleura users list --studies scans
    """
    print("\n".join(f"{user.name}\t{user.role}" for user in _users(studies).all()) or "There are no logins.")


@app.command()
def remove(name: str, studies: Folder) -> None:
    """Remove a login at once. Its labels stay.

    Example: pleura users remove annotator1 --studies scans
    """
    users = _users(studies)
    if [user.name for user in users.all()] == [name]:
        _check_no_open_reading(studies)
    users.remove(name)
    print(f"Removed {name}.")


@app.command()
def address(
    name: str,
    studies: Folder,
    server: Annotated[
        str, typer.Option(help="The server as its clients reach it.")
    ] = "http://127.0.0.1:8000",
    days: Annotated[int, typer.Option(min=1, help="How long the address works.")] = 30,
) -> None:
    """Print a server address with a login built in, for the stock Reviewer module, which has no login dialog.

    Keep it as secret as the password.

    Example: pleura users address reviewer1 --studies scans
    """
    from pleura.server.http.guard import PERSONAL_PREFIX

    print(server.rstrip("/") + PERSONAL_PREFIX + _users(studies).token(name, seconds=days * 24 * 3600))


def _check_no_open_reading(studies: Path) -> None:
    from pleura.studies.double_readings import DoubleReadings, ReadingState
    from pleura.studies.store import Studies

    for reading in DoubleReadings(Studies(studies)).all():
        if reading.state is ReadingState.OPEN:
            raise PleuraError(
                f"This is the last login, and without logins {reading.reader} would see and replace the "
                f"first label of {reading.subject}. First run `pleura readings finish {reading.id}`."
            )


def _users(studies: Path) -> "Users":
    from pleura.studies.folder import StudiesFolder
    from pleura.studies.users import Users

    return Users(StudiesFolder(studies))
