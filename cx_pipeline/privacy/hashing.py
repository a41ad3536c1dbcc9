"""Keyed hashes, which still join and count but cannot be guessed without the key."""

import hmac
import os
import re

from cx_pipeline.errors import SettingsError

HASH = "^hash:[0-9a-f]{32}$"
KEY_VARIABLE = "CX_HASH_KEY"


def hashed(text: str, is_string: bool = True) -> str:
    """A number has the hash of its shortest text, so that `5`, `5.0` and `"5"` join. A hash stays as it is."""
    if text.startswith("hash:") and re.fullmatch(HASH, text):
        return text
    if not is_string and re.fullmatch(r"-?[0-9]+(?=[.eE])(\.[0-9]+)?([eE][-+]?[0-9]+)?", text):
        text = repr(float(text)).removesuffix(".0")
    return f"hash:{hmac.digest(_key(), text.encode(), 'sha256')[:16].hex()}"


def key_check() -> str:
    """Tells one key from another."""
    return hashed(f"the check of {KEY_VARIABLE}")


def _key() -> bytes:
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()):  # a mounted secret often ends in a line break
        raise SettingsError(
            f"[privacy] has a `hash` rule, and {KEY_VARIABLE} is not set. Set it to a long random text, "
            "such as `openssl rand -hex 32` prints, and keep it: hashes join only under the same key."
        )
    return os.fsencode(key)
