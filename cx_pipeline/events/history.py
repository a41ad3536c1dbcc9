"""Which stored files do not follow today's columns and settings. The Delta log alone tells."""

from collections.abc import Iterable
from functools import cached_property

from cx_pipeline.fields.columns import Column, FieldColumns
from cx_pipeline.fields.file_tags import (
    FileTag,
    GainedColumns,
    column_mask,
    hashes_at_or_below,
    held_columns,
    read_tag,
    text_hash,
)
from cx_pipeline.fields.kinds import DTYPES, Field
from cx_pipeline.fields.paths import ANY_DEPTH, parse_pattern
from cx_pipeline.fields.patterns import Patterns
from cx_pipeline.hours import HourRange, Period
from cx_pipeline.lake.staging import TableChange
from cx_pipeline.lake.table import Snapshot, period_of
from cx_pipeline.lake.transaction import Columns
from cx_pipeline.lake.versions import fingerprint
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.fields import FieldSettings
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.rules import UNPACKING

RULES = "its events have not been through a new rule"
UNTAGGED = "it is from format 1 or from another tool"
GAINED = "a field in its overflow has gained a column"
SETTINGS = "the [fields] settings have changed"
COLUMNS = "a column is changing its type or going"


def table_columns(snapshot: Snapshot, columns: FieldColumns) -> Columns:
    types = snapshot.fixed_columns | {name: DTYPES[field.kind] for name, field in columns}
    return types, {name: column.metadata for name, column in columns.all.items()}


def promote_hash(settings: FieldSettings) -> int:
    return text_hash("\n".join(sorted(settings.promote)))


def history_of(context: RunContext, table: str = EVENTS) -> "History":
    snapshot = context.lake.table(table).snapshot
    return snapshot.remember(History, lambda: History(snapshot, context.settings))


class History:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.snapshot = snapshot
        self.columns = snapshot.field_columns
        self._settings = settings.fields
        self._rule_ids = {
            rule.id for rule in settings.rules if snapshot.table.name == EVENTS
        }  # a child table is built again
        self._hashed = Patterns([(*parse_pattern(path), ANY_DEPTH) for path in settings.privacy.hash])
        self._gained = GainedColumns(self.columns)
        self._reasons: dict[str | None, str | None] = {}

    def tag(self, key: str) -> FileTag | None:
        return read_tag(self.snapshot.log.files[key].tag)

    def why_stale(self, key: str) -> str | None:
        """Why a file must be rewritten under the table's present columns, if it must."""
        text = self.snapshot.log.files[key].tag
        if text not in self._reasons:
            self._reasons[text] = self._why_stale(read_tag(text))
        return self._reasons[text]

    def unpacks_otherwise(self, hour: Period) -> bool:
        tags = map(self.tag, self.snapshot.files_of(hour))
        return any(one.startswith(UNPACKING) for tag in tags for one in self._rule_ids ^ set(tag.rules if tag else ()))

    def holds_changing_column(self, key: str) -> bool:
        return bool(self._changing and (tag := self.tag(key)) and tag.columns & self._changing)

    def pending(self, hour: Period | str) -> dict[str, str]:
        """The hour's files that must be written again, each with the reason."""
        reasons = (
            (key, self.why_stale(key) or (COLUMNS if self.holds_changing_column(key) else None))
            for key in self.snapshot.files_of(hour)
        )
        return {key: reason for key, reason in reasons if reason}

    def staged_name(self, key: str) -> str:
        return f"{period_of(key)}_{fingerprint([key, self.digest]):010x}{fingerprint([self.digest, key]):010x}"

    def blocking_files(self) -> list[str]:
        """Those that a change of columns waits for. Nobody knows yet what an untagged file holds."""
        keys = self.snapshot.files(HourRange()) if self._changing else []
        return [key for key in keys if self.tag(key) is None or self.holds_changing_column(key)]

    def change(self) -> TableChange | None:
        if not self._changing:
            return None
        return TableChange(
            table_columns(self.snapshot, self.target), dict.fromkeys(map(self.staged_name, self.blocking_files()), True)
        )

    def without_empty(self, candidates: int) -> FieldColumns:
        """The columns, less those in the mask that no file holds. A plain column stays while a sibling does."""
        held = held_columns(file.tag for file in self.snapshot.log.files.values())
        kept = {name for name, column in self.columns.all.items() if not (candidates & ~held) >> column.id & 1}
        paths = {self.columns.by_name[name].path for name in kept}
        kept |= {name for name in self.columns.all if (field := self.columns.plain_field(name)) and field.path in paths}
        return FieldColumns(column for name, column in self.columns.all.items() if name in kept)

    @cached_property
    def target(self) -> FieldColumns:
        """The columns that the table should have."""
        settings, room = self._settings, self._settings.max_columns
        kept = []
        for column in self.columns.all.values():
            path = column.field.path
            if settings.is_promoted(path):
                kept.append(column)
            elif room and not settings.is_mapped(path):
                kept.append(column)
                room -= 1
        return FieldColumns(self._retyped(FieldColumns(kept)))

    @cached_property
    def digest(self) -> str:
        """Of the change alone, so that columns which are added meanwhile do not outdate what is staged."""
        changes = [(name, self.target.by_name.get(name)) for name in self._changing_names]
        return f"{fingerprint(changes):010x}"

    def _retyped(self, columns: FieldColumns) -> Iterable[Column]:
        """A plain column takes its new kind, and the sibling that had that kind takes the old one."""
        names = FieldColumns(columns.all.values())
        for column in columns.all.values():
            path, kind = column.field
            plain = columns.plain(path) or column
            wanted = self._settings.types.get(path) or self._kind_for_all(plain)
            if wanted in (None, plain.field.kind):
                yield column
            elif column is plain:
                yield column._replace(field=Field(path, str(wanted)), has_fractions=False)
            elif kind == wanted:
                yield column._replace(name=names.name_for(plain.field), field=plain.field)
            else:
                yield column

    def _kind_for_all(self, plain: Column) -> str | None:
        """If the plain column cannot hold the path's values as it is."""
        path, kind = plain.field
        if kind in ("long", "double", "boolean") and self._hashed.first_match(self._hashed.at(path)) is not None:
            return "string"
        return "double" if self.columns.has_fractions(path) else None

    @cached_property
    def _changing_names(self) -> list[str]:
        return [name for name, field in self.columns if self.target.by_name.get(name) != field]

    @cached_property
    def _changing(self) -> int:
        return column_mask(self.columns, self._changing_names)

    def _why_stale(self, tag: FileTag | None) -> str | None:
        settings = self._settings
        if not self._rule_ids.issubset(tag.rules if tag else ()):
            return RULES
        if tag is None:
            return UNTAGGED
        if (
            not set(tag.maps) <= set(map(text_hash, settings.maps))
            or (tag.full_at is not None and tag.full_at < settings.max_columns)
            or (tag.promote != promote_hash(settings) and not tag.overflow.isdisjoint(self._promoted))
        ):
            return SETTINGS
        return GAINED if self._gained.paths(tag) else None

    @cached_property
    def _promoted(self) -> set[int]:
        return set[int]().union(*map(hashes_at_or_below, self._settings.promote))
