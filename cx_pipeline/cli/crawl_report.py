"""Prints what a crawl found."""

from collections.abc import Iterator, Sequence

from cx_pipeline.cli.options import Format
from cx_pipeline.cli.output import notice, print_json, print_rows
from cx_pipeline.crawler.advice import suggested_settings
from cx_pipeline.crawler.applications import Application
from cx_pipeline.crawler.found import FoundTable
from cx_pipeline.plain_text import for_terminal
from cx_pipeline.settings.classifiers import RAW_DATA

_CSV_COLUMNS = ("table", "classification", "location", "application", "column", "type", "note")


def print_crawl(tables: Sequence[FoundTable], output_format: Format) -> None:
    if output_format is Format.CSV:
        print_rows(_CSV_COLUMNS, (row for found in tables for row in _csv_rows(found)), output_format)
    for found in tables:
        if output_format is Format.TABLE:
            _print_for_reading(found)
        elif output_format is Format.JSON:
            print_json(_as_json(found))
        else:  # stdout holds only rows
            for remark in _remarks(found):
                notice(for_terminal(f"{found.table.name}: {remark}"))


def _as_json(found: FoundTable) -> dict[str, object]:
    table = found.table
    return {
        "table": table.name,
        "classification": table.format.classification,
        "location": table.location,
        "columns": [{"name": name, "type": glue_type} for name, glue_type in table.columns.items()],
        "partition_keys": table.partition_keys,
        "partitions": len(found.folders),
        "files": found.files,
        "serde": table.format.serde or None,
        "parameters": {**table.format.serde_parameters, **table.format.table_parameters},
        "notes": found.notes,
        "applications": found.applications,
        "settings": suggested_settings(found.applications, found.structure),
        "glue": found.change,
    }


def _csv_rows(found: FoundTable) -> Iterator[tuple[object, ...]]:
    table = found.table.name, found.table.format.classification, found.table.location
    yield from ((*table, None, *row) for row in _column_rows(found) or [("", "", "")])
    for application in found.applications:
        yield from ((*table, application.name, path, kinds, note) for path, kinds, _, note in _field_rows(application))


def _print_for_reading(found: FoundTable) -> None:
    counts = {"files": found.files, "partitions": len(found.folders)}
    facts = [found.table.format.classification, *(f"{what}: {count:,}" for what, count in counts.items() if count)]
    print(for_terminal(f"{found.table.name} ({', '.join(facts)}) at {found.table.location}"))
    if rows := _column_rows(found):
        print_rows(("column", "type", "note"), rows, Format.TABLE)
    for remark in _remarks(found):
        print(for_terminal(remark))
    for application in found.applications:
        print(f"\nApplication {for_terminal(application.name or '(none)')}: {application.events:,} events sampled")
        if fields := _field_rows(application):
            print_rows(("field", "kinds", "values", "note"), fields, Format.TABLE)
    if settings := suggested_settings(found.applications, found.structure):
        print(f"\n# Settings to paste into cx_pipeline.toml\n{settings}")
    print()


def _remarks(found: FoundTable) -> list[str]:
    return [*(f"Note: {note}" for note in found.notes), *([f"Glue: {found.change}"] if found.change else [])]


def _column_rows(found: FoundTable) -> list[tuple[str, str, str]]:
    columns = [(name, glue_type, "") for name, glue_type in found.table.columns.items()]
    return columns + [(key, "string", "partition key") for key in found.table.partition_keys if found.is_known]


def _field_rows(application: Application) -> list[tuple[str, str, int | None, str]]:
    logs = {found.field: f"{found.classification} lines" for found in application.log_fields}
    rows: list[tuple[str, str, int | None, str]] = []
    for path, kinds in application.fields.items():
        counted = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        notes = [f"conflict: {counted}" if path in application.conflicts else "", logs.get(path, "")]
        notes += [f"may hold: {mask}" for mask, paths in application.sensitive.items() if path in paths]
        rows.append((path, ", ".join(kinds), sum(kinds.values()), "; ".join(filter(None, notes))))
    if application.unparsed:
        rows.append((RAW_DATA, "string", application.unparsed, logs.get(RAW_DATA, "not a JSON object")))
    return rows + [(path, "object", None, "keyed by ids") for path in application.id_keyed]
