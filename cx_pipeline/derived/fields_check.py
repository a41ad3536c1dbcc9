"""The check that the fields in an aggregate's or a classifier's settings exist, and are read whole."""

from collections.abc import Collection

from cx_pipeline.fields.resolver import is_field_column
from cx_pipeline.hours import HourRange
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.aggregates import is_column_name, is_expression
from cx_pipeline.table_spec import BuildResult, Check, CheckResult


def fields_check(
    owner: str, condition: str | None, sources: Collection[str], measured: Collection[str] = (), table: str = EVENTS
) -> Check:
    """`sources` are columns, field paths and expressions. Of those in `measured`, only numbers count."""

    def notices(events: Selection) -> list[str]:
        if not events.snapshot.has_fields:
            return []
        if not condition and all(is_column_name(source) and not is_field_column(source) for source in sources):
            return []
        # These import DuckDB, which listing the tables must not.
        from cx_pipeline.derived.computed import expression_of, filter_of
        from cx_pipeline.derived.left_out import FieldsInRange, Named

        by_name = events.resolver.columns.by_name
        path_of = {source: source for source in sources if not is_column_name(source) and not is_expression(source)}
        path_of |= {source: by_name[source].path for source in sources if source in by_name}
        paths = set(path_of.values())
        columns = {
            source for source in sources if source not in path_of and is_column_name(source) and is_field_column(source)
        }
        for used in (expression_of(events, source, None, owner) for source in sources if is_expression(source)):
            paths, columns = paths | used.paths, columns | used.field_columns
        numbers, passes = {path_of[source] for source in measured if source in path_of}, "true"
        if condition:
            used = filter_of(events, condition, owner)
            paths, columns, passes = paths | used.paths, columns | used.field_columns, used.sql
        return FieldsInRange(events).notices(Named(paths, columns, numbers, passes)) if events.files else []

    def evaluate(context: RunContext, result: BuildResult) -> CheckResult:
        lines = read_table(context.lake.table(table), HourRange.of(result.period), notices)
        return CheckResult(not lines, " ".join(lines) or "Nothing is left out.", {"notices": len(lines)})

    return Check("fields_found", "Each field in the settings exists, and none of its values is left out.", evaluate)
