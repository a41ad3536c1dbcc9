"""`[privacy]`: what must not reach the lake."""

import re

from cx_pipeline.errors import did_you_mean
from cx_pipeline.fields.paths import parse_pattern
from cx_pipeline.settings.rules import Rule
from cx_pipeline.settings.section import Section

MASKS = ("secret", "email", "card", "ip")
"""In the order in which they are applied: the password in a URL looks like an address."""

ERASED = "erased"
"""Is counted like a rule's id."""


class OwnMask(Section, frozen=True, kw_only=True):
    name: str
    pattern: str

    def __post_init__(self) -> None:
        import polars as pl  # most commands load the settings sooner without

        if not re.fullmatch(r"[A-Za-z0-9_-]{1,50}", self.name) or self.name in MASKS:
            raise ValueError(f"name a mask with up to 50 letters, digits, _ and -, and none of {', '.join(MASKS)}")
        try:
            matches_nothing = pl.Series([""]).str.contains(self.pattern)[0]
        except pl.exceptions.PolarsError as error:
            cause = str(error).rpartition("error: ")[2].splitlines()[0].rstrip(".")
            raise ValueError(f"the pattern of the mask {self.name} cannot be used: {cause}") from None
        if matches_nothing:
            raise ValueError(f"the pattern of the mask {self.name} matches empty text. Write + where it has * or ?")


class PrivacySettings(Section, frozen=True, kw_only=True):
    drop: tuple[str, ...] = ()
    hash: tuple[str, ...] = ()
    mask: tuple[str | OwnMask, ...] = ()
    drop_events: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pattern in (*self.drop, *self.hash):
            if [key.lower() for key in parse_pattern(pattern)] == ["metadata", "timestamp"]:
                raise ValueError("an event's time cannot be dropped or hashed. Take metadata.timestamp out")
        for name in self.mask:
            if isinstance(name, str) and name not in MASKS:
                raise ValueError(
                    f"{name!r} is none of the masks {', '.join(MASKS)}.{did_you_mean(name, MASKS)} "
                    'One of your own is written { name = "…", pattern = "…" }'
                )

    @property
    def rules(self) -> list[Rule]:
        """In the order in which they are applied."""
        return [
            *(Rule("drop_events", text, str(number)) for number, text in enumerate(self.drop_events, 1)),
            *(Rule("drop", path, path) for path in self.drop),
            *(Rule("hash", path, path) for path in self.hash),
            *(Rule("mask", name, name) for name in MASKS if name in self.mask),
            *(Rule("mask", own.pattern, own.name) for own in self.mask if isinstance(own, OwnMask)),
        ]
