"""What clients send: files, whose names are never trusted, and JSON in a form field."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError
from starlette.datastructures import UploadFile

from pleura.errors import PleuraError
from pleura.files import scratch_folder
from pleura.imaging.formats import EXTENSIONS

Params = TypeVar("Params", bound=BaseModel)


def upload_extension(upload: UploadFile, what: str, extensions: Sequence[str] = EXTENSIONS) -> str:
    name = (upload.filename or "").lower()
    for extension in extensions:
        if name.endswith(extension):
            return extension
    raise PleuraError(f"The uploaded {what} must be one of {', '.join(extensions)}.")


@contextmanager
def received(upload: UploadFile, what: str, extensions: Sequence[str] = EXTENSIONS) -> Iterator[Path]:
    """The upload as a temporary file named `what`, which is how error messages then call it."""
    name = what + upload_extension(upload, what, extensions)
    with scratch_folder() as folder:
        path = Path(folder, name)
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        yield path


def parsed(kind: type[Params], text: str | Mapping[str, Any]) -> Params:
    """From JSON text or a request. Fields that `kind` does not name are ignored."""
    try:
        if not isinstance(text, str):
            return kind.model_validate(dict(text))
        return kind.model_validate_json(text if text.strip() not in ("", "null") else "{}")
    except ValidationError as error:
        raise PleuraError(describe_invalid(error.errors())) from error


def json_object(text: str) -> dict[str, Any]:
    return parsed(RootModel[dict[str, Any]], text).root


def describe_invalid(errors: Sequence[Any], owner: str = "The request's") -> str:
    where = ".".join(str(part) for part in errors[0]["loc"]) or "params"
    return f"{owner} {where} is not valid: {errors[0]['msg']}."
