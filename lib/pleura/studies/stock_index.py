"""`datastore_v2.json`, in which stock MONAI Label notes the names and authors of a folder's labels."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from pleura.errors import PleuraError
from pleura.studies.folder import read_json, signature_of


def indexed_label(studies: Path, image_id: str, tag: str) -> tuple[tuple[str, ...], str]:
    """The names of values 1, 2, ... and the author. A damaged index raises, as names would be a guess."""
    path = studies / "datastore_v2.json"
    index = _read(path, signature_of(path)) if path.exists() else {}
    try:
        info = index.get("objects", {}).get(image_id, {}).get("labels", {}).get(tag, {}).get("info", {})
        # A submitted value is 1 + its name's position: the index's `idx` can be off.
        names = [segment["name"] for segment in info.get("label_info") or []]
        predicted = names_by_value(info.get("params", {}).get("label_names") or [])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PleuraError(f"{path.name} is damaged in its entry for {image_id}.") from error
    return names_by_value(names) or predicted, str(info.get("client_id") or "unknown")


def names_by_value(labels: Any) -> tuple[str, ...]:
    """The names of the values 1, 2, ... from MONAI Label's list of names, or its name -> value."""
    if not isinstance(labels, dict):
        return tuple(name for name in labels if name != "background")
    by_value = {int(value): name for name, value in labels.items()}
    return tuple(by_value.get(value, "background") for value in range(1, min(max([0, *by_value]), 255) + 1))


@lru_cache(maxsize=1)
def _read(path: Path, signature: str) -> dict[str, Any]:
    return read_json(path)
