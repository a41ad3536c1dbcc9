"""A version names one state of one period of a table. It is stored as the version of a Delta app transaction.

Its high bits are a fingerprint of what the state was built from, so the log alone shows what is current. Its low bits
are random, so going from A to B and back to A gives a new version.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable
from itertools import count

from cx_pipeline.hours import Period

NO_VERSION = 0
APP_PREFIX = "cx_pipeline:"
FILES = "files"
"""The mark that is a fingerprint of the period's data files. A rewrite changes it, and not the version."""
OUR_NAME = re.compile(r"(?P<own>[0-9a-f]{16})-from-(?P<base>[0-9a-f]{16})\.")
"""In the name of each file that a build writes, with the version that it started from."""

_FINGERPRINT_BYTES = 5
_RANDOM_BITS = 23


def fingerprint(parts: Iterable[object]) -> int:
    return int.from_bytes(hashlib.sha256("\n".join(map(str, parts)).encode()).digest()[:_FINGERPRINT_BYTES])


def new_version(inputs: int, replacing: int) -> int:
    candidates = (inputs << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS) for _ in count())
    return next(version for version in candidates if version not in (replacing, NO_VERSION))


def inputs_of(version: int) -> int:
    return version >> _RANDOM_BITS


def was_built_from(version: int, inputs: int) -> bool:
    return version != NO_VERSION and inputs_of(version) == inputs


def version_text(version: int) -> str:
    return f"{version:016x}"


def app_id(period: Period | str, mark: str = "") -> str:
    """The app transaction that holds a period's version, or one of its marks: numbers that are committed beside it."""
    return f"cx_pipeline.{mark}:{period}" if mark else f"{APP_PREFIX}{period}"


def files_mark(keys: Iterable[str]) -> int:
    return fingerprint(sorted(keys))
