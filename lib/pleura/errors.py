"""The errors that Pleura shows to users."""

import errno
import logging

logger = logging.getLogger(__name__)


class PleuraError(Exception):
    """A problem that the user can act on. The message is a sentence that names the cause."""


class NotAllowedError(PleuraError):
    """The person who asks may not do this."""


class BusyError(PleuraError):
    """Too much work is under way; the same request can succeed later."""


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def describe_failure(error: Exception) -> str:
    """The sentence that a server's user gets. A failure that nobody foresaw is also logged."""
    if isinstance(error, PleuraError):
        return str(error)
    if is_full_disk(error):
        return "The server's disk is full, so nothing was saved. Keep your work open and try again."
    logger.error("Unexpected failure", exc_info=error)
    cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
    return f"The server failed: {cause.rstrip('.')}. Its log has the details."
