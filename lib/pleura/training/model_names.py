"""The name by which reports, manifests and the log of proposals know a model."""

import hashlib
from functools import lru_cache

from pleura.files import shipped_model
from pleura.studies.history import digest_of
from pleura.training.versions import PinnedModel, model_files


@lru_cache(maxsize=4)
def model_name(model: PinnedModel) -> str:
    """Its version, and a digest of its weights that is the same on every machine."""
    digest = hashlib.sha256("".join(map(digest_of, model_files(model.folder))).encode()).hexdigest()[:8]
    return f"{'shipped' if model.folder == shipped_model('dmri') else model.folder.name}-{digest}"
