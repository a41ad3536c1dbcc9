"""The rule that turns any key into a name that Hive and Athena accept."""

import re

_WORD_START = re.compile(rb"(?<=[a-z0-9])(?=[A-Z])")
_OTHER_BYTE = re.compile(rb"[^A-Za-z0-9]")


def hive_name(key: str) -> str:
    """Snake case, byte by byte: `clientId` is `client_id`, `os.name` is `os_name`, `café` is `caf__`."""
    return _OTHER_BYTE.sub(b"_", _WORD_START.sub(b"_", key.encode())).decode().lower()
