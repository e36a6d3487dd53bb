"""Pulling studies from a DICOMweb server, and storing to one."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pydicom
import requests
import retrying
from dicomweb_client.api import DICOMwebClient

from pleura.errors import PleuraError
from pleura.files import scratch_folder
from pleura.imaging.dicom.scans import study_digest
from pleura.notices import PassedOver

TOKEN_VARIABLE = "PLEURA_DICOMWEB_TOKEN"
PAGE_SIZE = 100
# To connect, and between two bytes of a reply.
TIMEOUT_S = (10, 120)

_STUDY_UID, _SERIES_UID, _MODALITY, _INSTANCE_COUNT = "0020000D", "0020000E", "00080060", "00201209"
_SERIES_NUMBER, _INSTANCE_UID = "00200011", "00080018"
_AS_STORED = (("application/dicom", "*"),)


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


class Archive:
    """A DICOMweb server. Logs in with the token in `PLEURA_DICOMWEB_TOKEN`, else as `~/.netrc` says."""

    def __init__(self, url: str, problems: list[str] | None = None) -> None:
        """A sentence for whatever is passed over is added to `problems`."""
        self.problems = [] if problems is None else problems
        self._says_more = False
        session = requests.Session()
        session.hooks["response"].append(self._check_reply)
        session.request = partial(session.request, timeout=TIMEOUT_S)  # type: ignore[method-assign]
        if token := os.environ.get(TOKEN_VARIABLE):
            session.headers["Authorization"] = f"Bearer {token}"
        with _explained():
            self._client = DICOMwebClient(url.rstrip("/"), session, permissive_uid=True)
        self._client.set_http_retry_params(max_attempts=3, wait_exponential_multiplier=250)

    def studies(self, match: Mapping[str, str]) -> list[str]:
        """The UIDs of the studies whose attributes, named by DICOM keyword, match."""
        for keyword in match:
            if pydicom.datadict.tag_for_keyword(keyword) is None:
                raise PleuraError("--match takes a DICOM keyword and a value, as in StudyDate=20240101-.")
        with _explained():
            return list(
                self._all_pages(
                    partial(self._client.search_for_studies, search_filters=dict(match)), _STUDY_UID
                )
            )

    @contextmanager
    def pulled(self, study_uid: str) -> Iterator[list[Path]]:
        """A study's MR files, in a private folder that is deleted afterwards."""
        with scratch_folder() as folder:
            files: list[Path] = []
            with _explained():
                found = self._all_pages(partial(self._client.search_for_series, study_uid), _SERIES_UID)
                for series_uid, series in found.items():
                    if (modality := _value(series, _MODALITY)) not in ("MR", None):
                        self.problems.append(
                            PassedOver(
                                f"Left out series {_value(series, _SERIES_NUMBER) or 0} in study "
                                f"{study_digest(study_uid)}: its modality is {modality}, not MR."
                            )
                        )
                        continue
                    before = len(files)
                    for dataset in self._client.iter_series(study_uid, series_uid, _AS_STORED):
                        files.append(Path(folder, f"{len(files)}.pulled"))
                        dataset.save_as(files[-1])
                    if (sent := len(files) - before) < int(_value(series, _INSTANCE_COUNT) or 1):
                        raise PleuraError(
                            f"The DICOMweb server sent only {sent} images of a series. Try again."
                        )
            yield files

    def store(self, dataset: pydicom.Dataset) -> None:
        """Send a file. One that the server refuses because it holds it already counts as stored."""
        try:
            with _explained():
                reply = self._client.store_instances([dataset])
            for failure in reply.get("FailedSOPSequence", []):
                raise PleuraError(
                    f"The DICOMweb server refused the file (reason {failure.get('FailureReason')})."
                )
        except PleuraError:
            if not self._holds(dataset):
                raise

    def _holds(self, dataset: pydicom.Dataset) -> bool:
        with suppress(PleuraError), _explained():
            found = self._client.search_for_instances(dataset.StudyInstanceUID, dataset.SeriesInstanceUID)
            return any(_value(instance, _INSTANCE_UID) == dataset.SOPInstanceUID for instance in found)
        return False

    def _check_reply(self, reply: requests.Response, **_: object) -> None:
        """The client takes a partial reply for a whole one, and only logs that a search has more results."""
        self._says_more = bool(
            re.search(r"additional|more results|exceed", reply.headers.get("Warning", ""), re.I)
        )
        if reply.status_code == HTTPStatus.PARTIAL_CONTENT:
            reply.close()
            raise PleuraError(
                "The DICOMweb server sent only part of what was asked for (HTTP 206). Try again."
            )

    def _all_pages(
        self, search: Callable[..., list[dict[str, Any]]], uid_tag: str
    ) -> dict[str, dict[str, Any]]:
        """Results by UID. Only an empty page is the last: a server may give fewer than were asked for."""
        found: dict[str, dict[str, Any]] = {}
        offset, said_more = 0, False
        while page := search(limit=PAGE_SIZE, offset=offset):
            results, said_more = {result[uid_tag]["Value"][0]: result for result in page}, self._says_more
            if results.keys() <= found.keys():
                break
            found |= results
            offset += len(page)
        if said_more or len(page) == PAGE_SIZE:
            fault = "repeats its first page" if page else "has more results than it gives"
            raise PleuraError(f"The DICOMweb server {fault}. Narrow the search with --match.")
        if page:
            doubt = PassedOver(
                "The DICOMweb server repeats its first page, so any results past its own limit are left out. "
                "If some are missing, narrow the search with --match."
            )
            self.problems += [doubt] * (doubt not in self.problems)
        return found


def _value(result: Mapping[str, Any], tag: str) -> Any:
    return next(iter(result.get(tag, {}).get("Value", [])), None)


@contextmanager
def _explained() -> Iterator[None]:
    """The libraries' own messages quote the URL, which can hold a patient's ID or a password."""
    try:
        yield
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", None)
        login = f"Set {TOKEN_VARIABLE}, or add the server to ~/.netrc."
        address = "Check the address: Orthanc's ends in /dicom-web."
        advice = login if status in (401, 403) else address if status == 404 else "See the server's log."
        raise PleuraError(f"The DICOMweb server answered with HTTP {status}. {advice}") from None
    except retrying.RetryError:
        raise PleuraError("The DICOMweb server is busy or unavailable. Try again later.") from None
    except requests.exceptions.SSLError:
        raise PleuraError(
            "The DICOMweb server's certificate is not trusted. Set REQUESTS_CA_BUNDLE."
        ) from None
    except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError):
        raise PleuraError("The DICOMweb server cannot be reached, or stopped answering.") from None
    except (ValueError, LookupError, TypeError, EOFError, pydicom.errors.InvalidDicomError):
        raise PleuraError("The address does not answer as a DICOMweb server does.") from None
