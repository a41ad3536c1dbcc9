"""Messages as the assembler sees them: a column of values for each header or field that an export reads."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cx_pipeline.errors import SettingsError, did_you_mean
from cx_pipeline.exports.schema.codec import RecordError

BATCH_BYTES = 1 << 20
BATCH_MESSAGES = 4096
"""Small enough that the decoded values stay in cache, and that short messages in a wide schema fit in memory."""

HEADERS = ("Timestamp", "Type", "Logger", "Hostname", "EnvVersion", "Pid", "Severity", "Payload", "Uuid")
FIELD = re.compile(r'Fields\[([^\]"\\\x00-\x1f]+)\]')


class Variable(NamedTuple):
    name: str
    in_fields: bool = False

    def __str__(self) -> str:
        return f"Fields[{self.name}]" if self.in_fields else self.name


SIZE = Variable("size")
"""The message's length in bytes."""
LINE = Variable("the line")
"""The whole message as JSON text."""


def parse_variable(text: str) -> Variable:
    if match := FIELD.fullmatch(text):
        return Variable(match[1], in_fields=True)
    if text not in HEADERS and text != SIZE.name:
        hint = did_you_mean(text, [*HEADERS, f"Fields[{text}]"])
        raise SettingsError(f"{text!r} is neither a message header nor written as Fields[name].{hint}")
    return Variable(text)


@dataclass
class Messages:
    count: int
    columns: dict[Variable, list[Any]]
    describe: Callable[[int], dict[str, Any]]
    """Where one message came from and all that it holds, for the rejects file."""
    unreadable: dict[int, RecordError] = field(default_factory=dict)
