"""Makes the server's threads reuse each other's freed memory."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# The most that glibc allows. A larger array is mapped by itself, and returned to the system once freed.
_LARGEST_POOLED_BYTES = 32 << 20
# Enough for a Run, which would otherwise fetch its memory from the system page by page, many times over.
_SPARE_BYTES = 256 << 20


def pool_memory() -> None:
    """Call this before starting threads. Only glibc needs it.

    By default glibc has up to eight heaps a core, and each keeps the most that its threads ever needed.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_POOLED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _SPARE_BYTES)
