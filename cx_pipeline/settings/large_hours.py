"""`[large_hours]`: when an hour is split into parts, and what builds them."""

from typing import Annotated, Literal

from msgspec import Meta

from cx_pipeline.settings.section import Section


class LargeHourSettings(Section, frozen=True, kw_only=True):
    part_bytes: Annotated[int, Meta(ge=1)] = 1_000_000_000
    """Of source files."""
    executor: Literal["multiprocess", "celery", "k8s"] = "multiprocess"
    workers: Annotated[int, Meta(ge=1)] | None = None
    """Parts at once. Celery takes as many as it has workers."""

    def splits(self, unread_bytes: int) -> bool:
        return unread_bytes > 2 * self.part_bytes
