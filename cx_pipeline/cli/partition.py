"""`cx-pipeline partition`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cx_pipeline.cli.options import (
    Format,
    FormatOption,
    OptionalSettings,
    UnparsedHours,
    chosen_range,
    with_shared_options,
)
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.errors import UsageError, did_you_mean
from cx_pipeline.hours import HourRange
from cx_pipeline.settings.dagster_names import check_hourly_name
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import check_table_name

if TYPE_CHECKING:
    from cx_pipeline.exports.export import ExportCounts

_COUNTS = ("rows_in", "not_matched", "written", "rejected", "files", "bytes")


@with_shared_options
def partition(
    *,
    name: Annotated[str | None, typer.Argument(help="The export: NAME of [exports.NAME] in the settings.")] = None,
    files: Annotated[
        list[Path] | None, typer.Argument(help="JSON Lines, plain or .gz. Default: standard input.")
    ] = None,
    records: Annotated[bool, typer.Option("--records", help="Each line is the record itself, not a message.")] = False,
    draft: Annotated[bool, typer.Option("--draft", help="Print a starting schema and its settings instead.")] = False,
    application: Annotated[str | None, typer.Option("--application", help="Whose events --draft reads.")] = None,
    unparsed_hours: UnparsedHours,
    settings: OptionalSettings,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Write JSON Lines as schema-bound, partitioned Parquet, or draft a schema from an application's events."""
    if draft:
        if application is None or files or records:
            raise UsageError("--draft reads `events`, not files. Write: partition [NAME] --draft --application APP.")
        _draft(settings, name, application, chosen_range(*unparsed_hours))
    elif application or any(unparsed_hours):
        raise UsageError("--application, --from, --to and --last go with --draft. Add it, or leave them out.")
    elif name is None:
        raise UsageError(f"Name an export ({', '.join(settings.exports) or 'none is set'}), or start one with --draft.")
    else:
        _stream(settings, name, files or [], records, output_format)


def _draft(settings: Settings, name: str | None, application: str, hours: HourRange) -> None:
    from cx_pipeline.query.export_draft import draft_export

    if name is not None:
        try:
            check_table_name(name)
            check_hourly_name(name, {})
        except ValueError as error:
            raise UsageError(f"{error}.") from None
    print(draft_export(settings, application, hours, name).settings, end="")
    notice("Every data field is optional. Tighten the schema, and add the section to the settings file.")


def _stream(settings: Settings, name: str, files: list[Path], records: bool, output_format: Format) -> None:
    if name not in settings.exports:
        hint = did_you_mean(name, settings.exports) or f" Add [exports.{name}] to the settings."
        raise UsageError(f"There is no export named {name!r}.{hint}")

    from cx_pipeline.exports.export import Export
    from cx_pipeline.exports.stream import Stream

    export = Export(name, settings.exports[name], settings.lake_s3)
    stream = Stream(export, notice, bare_records=records)
    for message in export.notices():
        notice(message)
    try:
        with _on_termination(stream.stop.set):
            stream.run(files)
    except BaseException:
        if stream.counts.rows_in:
            _report(stream.counts, export.state.url_of("rejects"), output_format)
        raise
    _report(stream.counts, export.state.url_of("rejects"), output_format)
    if stream.counts.rejected and not stream.counts.written:
        raise UsageError("Every record was rejected. Mend the schema or the input, which must be JSON Lines.")


def _report(counts: "ExportCounts", rejects: str, output_format: Format) -> None:
    print_rows(_COUNTS, [[getattr(counts, count) for count in _COUNTS]], output_format)
    if counts.rejected:
        notice(f"{counts.rejected} rejected, and kept in {rejects}. The first: {counts.first_reject}")
    if unwritten := counts.rows_in - counts.not_matched - counts.written - counts.rejected:
        notice(f"{unwritten} rows were read but reached no finished file. Send them again.")
    if counts.not_matched and counts.not_matched == counts.rows_in:
        notice("No line passed message_matcher.")


@contextmanager
def _on_termination(stop: Callable[[], None]) -> Iterator[None]:
    """Supervisors may repeat SIGTERM, so only a second Ctrl-C gives up on the clean end."""

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
        stop()

    usual = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
