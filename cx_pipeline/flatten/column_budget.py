"""Decides which new fields get columns, and shares the free columns fairly among applications."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.kinds import EMPTY_LIST, Field
from cx_pipeline.flatten.field_counts import SHARED, FieldCounts
from cx_pipeline.settings.fields import MOST_COLUMNS, FieldSettings


def storing_kind(kind: str, kinds_with_columns: Collection[str]) -> str:
    """The kind of column that takes a value, given the kinds of column that its path has."""
    if kind == EMPTY_LIST:
        return next((other for other in kinds_with_columns if other.startswith(("list", "json"))), "list<string>")
    if kind == "long" and "long" not in kinds_with_columns and "double" in kinds_with_columns:
        return "double"
    return kind


class ColumnBudget:
    """Use one for each build. An application gets at most a quarter of the columns that were free at its start."""

    def __init__(self, settings: FieldSettings) -> None:
        self._settings = settings
        self._most_per_application: int | None = None
        self._application_of: dict[Field, str | None] = {}

    def new_columns(self, field_counts: FieldCounts, columns: FieldColumns) -> list[tuple[str, Field]]:
        """Names for the fields to add. Ask again with the new `columns` after another run has added some."""
        free = max(0, self._settings.max_columns - len(columns))
        if self._most_per_application is None:
            self._most_per_application = max(1, free // 4)
        self._application_of = {
            field: owner for field, owner in self._application_of.items() if field.kind in columns.of_path(field.path)
        }
        demand = self._demand(field_counts, columns)
        totals: Counter[Field] = Counter()
        for fields in demand.values():
            totals.update(fields)
        promoted = [field for field in totals if self._settings.is_promoted(field.path)][: MOST_COLUMNS - len(columns)]
        chosen = {*promoted, *self._take_turns(demand, set(promoted), free - len(promoted))}
        # A path's commonest kind takes the plain name, unless the settings choose another.
        planned = FieldColumns(columns)
        ranked = sorted(
            (field for field in totals if field in chosen),
            key=lambda field: (not self._is_preferred(field), -totals[field]),
        )
        return [(planned.add(field), field) for field in ranked]

    def _is_preferred(self, field: Field) -> bool:
        return self._settings.types.get(field.path) == field.kind

    def _demand(self, field_counts: FieldCounts, columns: FieldColumns) -> dict[str | None, Counter[Field]]:
        """For each application, the values that would go to each column that does not exist yet."""
        seen = field_counts.by_application()
        kinds_of: dict[str, dict[str, None]] = defaultdict(dict)
        for field in dict.fromkeys(field for fields in seen.values() for field in fields):
            kinds_of[field.path][field.kind] = None
        stored_as: dict[Field, Field] = {}
        for path, kinds in kinds_of.items():
            preferred = self._settings.types.get(path)
            present = [*columns.of_path(path), *([preferred] if preferred else [])]
            present += [
                kind for kind in kinds if kind != EMPTY_LIST and (kind != "long" or path in field_counts.large_longs)
            ]
            stored_as |= {Field(path, kind): Field(path, storing_kind(kind, present)) for kind in kinds}
        demand: dict[str | None, Counter[Field]] = defaultdict(Counter)
        for application, fields in seen.items():
            for field, values in fields.items():
                existing = columns.of_path(field.path)
                if not existing and (preferred := self._settings.types.get(field.path)):
                    demand[application][Field(field.path, preferred)] += values  # only the first gets the plain name
                if stored_as[field].kind not in existing:
                    demand[application][stored_as[field]] += values
        return demand

    def _take_turns(self, demand: Mapping[str | None, Counter[Field]], taken: set[Field], free: int) -> Iterator[Field]:
        """Each application in turn takes its commonest field that has no column yet."""
        column_counts = Counter(self._application_of.values())
        queues = {
            application: iter(sorted(fields, key=lambda field: (-fields[field], not self._is_preferred(field))))
            for application, fields in sorted(demand.items(), key=lambda item: (-item[1].total(), item[0] or ""))
        }
        while queues:
            for application, queue in list(queues.items()):
                field = next((field for field in queue if field not in taken), None)
                if (
                    field is None
                    or free <= 0
                    or (application != SHARED and column_counts[application] >= (self._most_per_application or 0))
                ):
                    del queues[application]
                    continue
                taken.add(field)
                self._application_of[field] = application
                column_counts[application] += 1
                free -= 1
                yield field
