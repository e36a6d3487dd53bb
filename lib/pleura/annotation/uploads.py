"""Volumes that were loaded by hand. Their names are often patients', so each is stored under a pseudonym.

The stock plugin goes on using the name that it sent. That name works as an alias, of which only a keyed
hash is kept.
"""

import hmac
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pleura.annotation.catalogue import Catalogue
from pleura.errors import PleuraError
from pleura.files import replacing
from pleura.imaging.volume import Volume
from pleura.studies.folder import NotFoundError
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject, checksum_of

# Each comparison reads an image, and in some folders all scans lie on one grid.
_MOST_COMPARED = 40
_EARLIER_KEPT = 4


class Uploads:
    def __init__(self, studies: Studies, catalogue: Catalogue) -> None:
        self._studies, self._catalogue = studies, catalogue
        self._aliases = studies.private / "aliases"

    def add(self, name: str, image: Volume, person: str) -> Phase:
        """An image that the folder already holds is not stored twice. No image is ever replaced."""
        if re.search(r"(^|[/\\])\.\.[/\\]", name):
            raise PleuraError("An image is given a name, never a path. Rename the volume.")
        checksum = checksum_of(image)
        phase = self._find(name, image, checksum)
        if phase is None:
            pseudonym = self._hashed(checksum, repr(image.grid.canonical().affine.round(2).tolist()))
            phase = self._studies.add_image(f"upload-{pseudonym[:12]}", image)
            self._catalogue.look()
        if name == phase.id:
            self.forget(name, person)
            return phase
        for alias in (self._alias(name, person), self._alias(name)):
            earlier = [phase_id for phase_id in _targets(alias) if phase_id != phase.id]
            with replacing(alias) as partial:
                partial.write_text("\n".join([phase.id, *earlier[:_EARLIER_KEPT]]), encoding="utf-8")
        return phase

    def earlier(self, name: str, person: str) -> list[Phase]:
        """What was uploaded under this name before its latest upload: many scans are called `5: t2_sag`."""
        ids = _targets(self._alias(name, person))[1:] if self._aliases.exists() else []
        return [self._catalogue.phase(phase_id) for phase_id in ids if self._studies.has_phase(phase_id)]

    def _find(self, name: str, image: Volume, checksum: str) -> Phase | None:
        """The phase that has these voxels in this place."""
        phases = sorted(self._catalogue.phases(), key=lambda phase: phase.id != name)
        alike = (phase for phase in phases if sorted(phase.grid.shape) == sorted(image.grid.shape))
        for phase in islice(
            (phase for phase in alike if phase.grid.has_voxels_of(image.grid)), _MOST_COMPARED
        ):
            with suppress(PleuraError):
                if self._studies.checksum(phase) == checksum:
                    return phase
        return None

    def locate(self, name: str, person: str, *, own_first: bool = True) -> tuple[Subject, Phase]:
        """What a name means: the person's own upload, else the image with that id, else anyone's upload."""
        if not self._aliases.exists():
            return self._catalogue.locate(name)
        own, anyones = (_targets(self._alias(name, *owner)) for owner in ([person], []))
        if own and own_first:
            return self._catalogue.locate(own[0])
        try:
            return self._catalogue.locate(name)
        except NotFoundError:
            if alias := own or anyones:
                return self._catalogue.locate(alias[0])
            raise

    def forget(self, name: str, person: str) -> None:
        """The person has opened the image that really has this id, so that is what they mean by it now."""
        if self._aliases.exists():
            with suppress(FileNotFoundError):
                self._alias(name, person).unlink()

    def _alias(self, *name_and_owner: str) -> Path:
        return self._aliases / self._hashed(*name_and_owner)

    def _hashed(self, *texts: str) -> str:
        return hmac.new(self._studies.secret("aliases"), ascii(texts).encode(), "sha256").hexdigest()[:32]


def _targets(alias: Path) -> list[str]:
    """Ids, the latest first."""
    try:
        return alias.read_text(encoding="utf-8", errors="replace").splitlines() or ["(lost)"]
    except FileNotFoundError:
        return []
