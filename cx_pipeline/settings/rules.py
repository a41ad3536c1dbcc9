"""One entry of `parse`, `key_values` or `[privacy]`."""

import hashlib
from typing import NamedTuple

UNPACKING = "u"
"""Starts the id of a rule that unpacks."""


class Rule(NamedTuple):
    action: str
    text: str
    """A path with wildcards, a condition, a mask's pattern, or a built-in mask's name."""
    name: str
    """For reports. A condition may hold the very value that must go, so it is only numbered."""
    context: str = ""
    """What else its effect depends on."""

    @property
    def unpacks(self) -> bool:
        return self.action in ("json", "logfmt", "key_values")

    @property
    def id(self) -> str:
        """What the lake records of it."""
        digest = hashlib.sha256(f"{self.action} {self.text}{self.context}".encode()).hexdigest()[:6]
        return UNPACKING + digest if self.unpacks else digest

    @property
    def label(self) -> str:
        return f"{self.action} {self.name}"
