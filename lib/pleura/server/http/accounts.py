"""Which account of this machine a connection comes from, as Linux lists it in `/proc/net`."""

import ipaddress
import os
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

from starlette.types import Scope

TABLES = Path("/proc/net")

_LOCAL, _REMOTE, _OWNER, _INODE = 1, 2, 7, 9


def is_from_another_account(scope: Scope) -> bool:
    """False also where the owner cannot be told: on other systems, or from outside a container."""
    if sys.platform != "linux":
        return False
    try:
        for table in ("tcp", "tcp6"):
            ends = [_as_listed(scope[end], table) for end in ("client", "server")]
            if all(ends) and (row := _row(table, ends)):
                # A socket that was closed straight after sending has no inode, and is listed as root's.
                return int(row[_OWNER]) != os.geteuid() or row[_INODE] == "0"
    except (OSError, KeyError, TypeError, ValueError):
        pass
    return False


def _row(table: str, ends: Sequence[str]) -> list[str] | None:
    with (TABLES / table).open(encoding="ascii") as lines:
        rows = (line.split() for line in lines if ends[0] in line)
        return next((row for row in rows if [row[_LOCAL], row[_REMOTE]] == ends), None)


def _as_listed(end: tuple[str, int], table: str) -> str:
    """An address and port as the table spells them; empty if that table cannot hold the address."""
    address = ipaddress.ip_address(end[0])
    packed = (getattr(address, "ipv4_mapped", None) or address).packed
    if table == "tcp6" and len(packed) == 4:
        packed = bytes(10) + b"\xff\xff" + packed
    if table == "tcp" and len(packed) > 4:
        return ""
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed)) + f":{end[1]:04X}"
