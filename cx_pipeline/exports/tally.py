"""What became of an export's messages."""

from dataclasses import dataclass


@dataclass
class Tally:
    """`rows_in` is the sum of the next three once every file is finished."""

    rows_in: int = 0
    not_matched: int = 0
    written: int = 0
    rejected: int = 0
    files: int = 0
    bytes: int = 0
    first_reject: str | None = None
    """Its path and reason."""
