"""What registering a table did, or would do."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from cx_pipeline.errors import CxError


@dataclass
class Change:
    table: str
    action: Literal["create", "update", "none", "skip", "fail"] = "none"
    columns_added: list[str] = field(default_factory=list)
    columns_changed: list[str] = field(default_factory=list)
    columns_removed: list[str] = field(default_factory=list)
    partitions_added: int = 0
    partitions_updated: int = 0
    partitions_removed: int = 0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        details = {
            "add columns": "" if self.action == "create" else ", ".join(self.columns_added),
            "change columns": ", ".join(self.columns_changed),
            "remove columns": ", ".join(self.columns_removed),
            "add partitions": self.partitions_added,
            "update partitions": self.partitions_updated,
            "remove partitions": self.partitions_removed,
        }
        action = "no change to" if self.action == "none" else self.action
        summary = "; ".join([f"{action} {self.table}", *(f"{what}: {it}" for what, it in details.items() if it)])
        return " ".join([f"{summary}.", *self.notes])


def raise_failures(changes: Iterable[Change]) -> None:
    if causes := [note for change in changes if change.action == "fail" for note in change.notes]:
        raise CxError("\n".join(causes))
