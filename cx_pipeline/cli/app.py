"""The list of commands, and the one place where an error becomes a message and an exit code."""

import atexit
import io
import os
import sys
from contextlib import nullcontext, suppress

import typer

from cx_pipeline.cli import catalog, crawl, demo, erase, fields, find, grok, init, partition, report, run, sql, status
from cx_pipeline.cli.output import notice
from cx_pipeline.cli.signals import ending_on_signals
from cx_pipeline.collector import quick_process
from cx_pipeline.errors import CxError

app = typer.Typer(
    help="Turn a Coralogix or IBM Cloud Logs archive into typed hourly tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which can hold credentials
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(run.run)
app.command()(status.status)
app.command()(sql.sql)
app.command()(find.find)
app.command()(find.search)
app.command()(fields.fields)
app.command()(report.report)
app.command()(erase.erase)
app.command()(crawl.crawl)
app.add_typer(catalog.app, name="catalog")
app.add_typer(grok.app, name="grok")
app.command()(partition.partition)


def main() -> None:
    """Python takes up to 50 ms to free each object at exit, so the process ends once the exit handlers have run."""
    code: list[int] = []
    atexit.register(_leave, code)  # the libraries register theirs later, so those run first
    quick_process()
    try:
        run_command()
    except SystemExit as stop:
        code.append(int(stop.code or 0))
        raise


def _leave(code: list[int]) -> None:
    with suppress(OSError, IndexError):  # Python's own exit deals with a closed pipe, and with a crash
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code[0])


def run_command() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # What `partition` has read from a stream cannot be read again, so on a signal it finishes its files.
    reads_a_stream = sys.argv[1:2] == ["partition"] and "--draft" not in sys.argv
    try:
        with nullcontext() if reads_a_stream else ending_on_signals():
            app(prog_name="cx-pipeline")
    except CxError as error:
        notice(f"Error: {error}")
        sys.exit(1)
