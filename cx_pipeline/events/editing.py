"""The one place where decoded events are unpacked, and meet the privacy rules and the erasures."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from cx_pipeline.errors import FileVanishedError, SettingsError
from cx_pipeline.flatten.cells import Cells, Flags, ints
from cx_pipeline.flatten.pieces import Piece
from cx_pipeline.flatten.unpacking import Unpacker
from cx_pipeline.hours import Period
from cx_pipeline.privacy.erasures import Erasures
from cx_pipeline.privacy.hashing import KEY_VARIABLE, key_check
from cx_pipeline.privacy.rules import ValueRules
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.privacy import ERASED
from cx_pipeline.settings.rules import Rule

if TYPE_CHECKING:
    from cx_pipeline.privacy.conditions import Conditions

_KEY_CHECK = "_hash_key_check"


class Editor:
    """Thread-safe. It leaves out the rules that the events have been through already."""

    def __init__(self, context: RunContext, hour: Period, erasures: Erasures, applied: Collection[str] = ()) -> None:
        rules = [rule for rule in context.settings.rules if rule.id not in applied]
        if any(rule.unpacks for rule in rules):  # what comes to light is new to the rules for values
            rules = [rule for rule in context.settings.rules if rule in rules or rule.action != "drop_events"]
        self.rule_ids = {*applied, *(rule.id for rule in rules)}
        self.touched: dict[str, Counter[str]] = defaultdict(Counter)
        """For each source file, the events that each rule has changed or removed."""
        self.removed: Counter[str] = Counter()
        """By source file."""
        self._hour, self._erasures, self._is_idle = hour, erasures, not rules and not erasures
        self._conditions, self._values = _conditions(context, rules), ValueRules(rules)
        self._unpacker = Unpacker(rules)
        self._lock = threading.Lock()

    def edited(self, team: str, piece: Piece) -> Piece | None:
        """None if no event is left."""
        if self._is_idle:
            return piece
        removals = {ERASED: self._erasures.among(team, piece)}
        unpacked = list(map(self._unpacker.unpacked, piece.cells))
        if was_unpacked := any(new is not old for new, old in zip(unpacked, piece.cells, strict=True)):
            piece = replace(piece, cells=unpacked)
        if self._conditions:
            met = self._conditions.met(piece, {"team_id": team, **self._hour.partition})
            removals |= {rule.id: rows for rule, rows in met.items()}
        changes: dict[str, Flags] = defaultdict(lambda: np.zeros(len(piece), np.bool))
        all_cells = []
        for cells, touched in map(self._values.apply, piece.cells):
            all_cells.append(cells)
            for rule, rows in touched.items():
                changes[rule.id] |= rows
        if changes or was_unpacked:  # an event whose source file had gone was recorded as it was stored
            removals[ERASED] |= self._erasures.among(team, replace(piece, cells=all_cells))
        stays = np.ones(len(piece), np.bool)
        for rows in removals.values():  # each event counts for the first rule that removes it
            rows &= stays
            stays &= ~rows
        if not changes and stays.all():
            return piece
        self._count(piece.column("source_file"), removals, {name: rows & stays for name, rows in changes.items()})
        return piece.revised(all_cells, ints(np.flatnonzero(stays))) if stays.any() else None

    def edited_elements(self, cells: Cells) -> Cells:
        """For a child table. Its events have been through the rules, and its elements have paths of their own."""
        return self._values.apply(self._unpacker.unpacked(cells))[0]

    def _count(self, files: pl.Series, removals: dict[str, Flags], changes: dict[str, Flags]) -> None:
        with self._lock:
            for name, rows in (removals | changes).items():
                for file, count in files.filter(pl.Series(rows)).value_counts().iter_rows():
                    self.touched[file][name] += count
                    self.removed[file] += count if name in removals else 0


def check_rules(context: RunContext) -> None:
    """Refuses, before anything is read, a condition that cannot be used and a key that is missing or another."""
    privacy, lake = context.settings.privacy, context.lake.store
    _conditions(context, privacy.rules)
    if not privacy.hash:
        return
    check = key_check().encode()
    try:
        known = lake.read(_KEY_CHECK)
    except FileVanishedError:
        known = check if lake.write_new(_KEY_CHECK, check) else lake.read(_KEY_CHECK)
    if known != check:
        raise SettingsError(
            f"{KEY_VARIABLE} is not the key that the lake's hashes were made with, so new ones would not join with "
            f"them. Set the old key. To change it, delete {lake.url_of(_KEY_CHECK)} and use `cx-pipeline run --force`."
        )


def _conditions(context: RunContext, rules: list[Rule]) -> "Conditions | None":
    if not (dropping := [rule for rule in rules if rule.action == "drop_events"]):
        return None
    from cx_pipeline.privacy.conditions import Conditions  # it imports DuckDB

    return Conditions(dropping, context.settings.named_columns)
