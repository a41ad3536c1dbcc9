"""Decides which new fields get columns, and shares the free columns fairly among applications."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from cx_pipeline.fields.columns import FieldColumns, names_a_whole_number
from cx_pipeline.fields.file_tags import text_hash
from cx_pipeline.fields.kinds import EMPTY_LIST, Field
from cx_pipeline.flatten.field_counts import SHARED, FieldCounts
from cx_pipeline.settings.fields import MOST_COLUMNS, FieldSettings

_NUMBERS = ("long", "double")


def storing_kind(kind: str, kinds_with_columns: Collection[str]) -> str:
    """The kind of column that takes a value, given the kinds of column that its path has."""
    if kind == EMPTY_LIST:
        return next((other for other in kinds_with_columns if other.startswith(("list", "json"))), "list<string>")
    if kind == "long" and "long" not in kinds_with_columns and "double" in kinds_with_columns:
        return "double"
    return kind


def add_columns(columns: FieldColumns, counts: FieldCounts, settings: FieldSettings, since: int) -> list[str]:
    """Adds to `columns` those of the counted fields that there is room for, and returns their names."""
    demand = _demand(counts, columns, settings)
    totals: Counter[Field] = Counter()
    for fields in demand.values():
        totals.update(fields)
    promoted = [field for field in totals if settings.is_promoted(field.path)][: MOST_COLUMNS - len(columns)]
    owners = dict.fromkeys(promoted, "")
    owners |= _take_turns(demand, set(promoted), columns, settings)

    def rank(field: Field) -> tuple[bool, int, bool]:
        """A path's commonest kind takes the plain name, unless the settings choose another. Numbers count together."""
        kinds = _NUMBERS if field.kind in _NUMBERS else [field.kind]
        values = sum(totals[Field(field.path, kind)] for kind in kinds)
        return settings.types.get(field.path) != field.kind, -values, field.kind == "long"

    ranked = sorted((field for field in totals if field in owners), key=rank)
    return [columns.add(field, since, owners[field]) for field in ranked]


def _demand(counts: FieldCounts, columns: FieldColumns, settings: FieldSettings) -> dict[str | None, Counter[Field]]:
    """For each application, the values that would go to each column that does not exist yet."""
    seen = counts.by_application()
    kinds_of: dict[str, dict[str, None]] = defaultdict(dict)
    for field in dict.fromkeys(field for fields in seen.values() for field in fields):
        kinds_of[field.path][field.kind] = None
    stored_as: dict[Field, Field] = {}
    for path, kinds in kinds_of.items():
        preferred, is_large = settings.types.get(path), path in counts.large_longs
        present = [*columns.of_path(path), *([preferred] if preferred else [])]
        if "long" in kinds and not (present or is_large or names_a_whole_number(path)):
            present.append("double")  # a later fraction then fits, and widens nothing
        present += [kind for kind in kinds if kind != EMPTY_LIST and (kind != "long" or is_large)]
        stored_as |= {Field(path, kind): Field(path, storing_kind(kind, present)) for kind in kinds}
    demand: dict[str | None, Counter[Field]] = defaultdict(Counter)
    for application, fields in seen.items():
        for field, values in fields.items():
            existing = columns.of_path(field.path)
            if not existing and (preferred := settings.types.get(field.path)):
                demand[application][Field(field.path, preferred)] += values  # only the first gets the plain name
            if stored_as[field].kind not in existing and not settings.is_mapped(field.path):
                demand[application][stored_as[field]] += values
    return demand


def _take_turns(
    demand: Mapping[str | None, Counter[Field]], taken: set[Field], columns: FieldColumns, settings: FieldSettings
) -> dict[Field, str]:
    """Each application in turn takes its commonest field, up to a quarter of the table. Returns each field's owner."""
    free, most = settings.max_columns - len(columns) - len(taken), max(1, settings.max_columns // 4)
    owned, owners = Counter(column.owner for column in columns.all.values()), dict[Field, str]()

    def commonest_first(fields: Counter[Field]) -> Iterator[Field]:
        return iter(sorted(fields, key=lambda field: (-fields[field], settings.types.get(field.path) != field.kind)))

    queues = {
        "" if application == SHARED else f"{text_hash(repr(application)):08x}": commonest_first(fields)
        for application, fields in sorted(demand.items(), key=lambda item: (-item[1].total(), item[0] or ""))
    }
    while queues:
        for owner, queue in list(queues.items()):
            field = next((field for field in queue if field not in taken and field not in owners), None)
            if field is None or len(owners) >= free or (owner and owned[owner] >= most):
                del queues[owner]
            else:
                owners[field] = owner
                owned[owner] += 1
    return owners
