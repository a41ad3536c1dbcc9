"""`cx-pipeline grok`."""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from cx_pipeline.cli.options import Format, FormatOption
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.errors import UsageError
from cx_pipeline.plain_text import for_terminal
from cx_pipeline.settings.section import Location
from cx_pipeline.text_lines import NumberedLine, lines_at, numbered_lines

app = typer.Typer(help="Try Grok patterns on sample lines.", no_args_is_help=True)

_LINES_SAMPLED = 1000

FileArgument = Annotated[
    str | None,
    typer.Argument(metavar="[FILE]", help="Sample lines, plain or gzip: a path or an s3:// URL. Default: stdin."),
]
LineOption = Annotated[
    list[str] | None, typer.Option("--line", help="A sample line, in place of FILE. May be repeated.")
]
CustomOption = Annotated[list[str] | None, typer.Option("--custom", help="A `NAME regex` definition. May be repeated.")]
CustomFileOption = Annotated[
    list[str] | None, typer.Option("--custom-file", help="A file or folder of such definitions. May be repeated.")
]


@app.command("test")
def try_pattern(
    pattern: Annotated[str, typer.Argument(help="Such as '%{IP:client} %{WORD:verb} %{INT:status:int}'.")],
    file: FileArgument = None,
    line: LineOption = None,
    custom: CustomOption = None,
    custom_file: CustomFileOption = None,
    explain: Annotated[int, typer.Option("--explain", min=0, help="How many problem lines to explain.")] = 5,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Show each matching line's captures, the match rate, and where other lines stop matching.

    Exits with 1 if no line matches.
    """
    from cx_pipeline.grok import Grok
    from cx_pipeline.grok.library import gather_custom_patterns
    from cx_pipeline.grok.trial import Trial

    locations = map(_location, custom_file or ())
    grok = Grok(_as_text(pattern), gather_custom_patterns(locations, _as_text("\n".join(custom or ()))))
    trial = Trial(grok, explain)
    if rows := trial.run(_sample_lines(file, line)):
        print_rows(trial.columns, rows, output_format)
    for text in trial.report():
        if output_format is Format.TABLE:
            print(for_terminal(text))
        else:  # stdout holds only rows
            notice(for_terminal(text))
    if not trial.matched:
        raise typer.Exit(1)


@app.command("suggest")
def suggest_patterns(
    file: FileArgument = None, line: LineOption = None, output_format: FormatOption = Format.TABLE
) -> None:
    """Rank the known log formats by how well they fit the first 1,000 sample lines.

    Exits with 1 if none fits.
    """
    import polars as pl

    from cx_pipeline.grok.formats import suggest

    suggestions = suggest(pl.Series([text for _, text in islice(_sample_lines(file, line), _LINES_SAMPLED)]))
    if not suggestions:
        notice("No known format fits these lines. Write a pattern, and try it with `cx-pipeline grok test`.")
        raise typer.Exit(1)
    rows = (
        (fit.format.classification, round(fit.match_rate, 3), round(fit.coverage, 3), fit.format.pattern)
        for fit in suggestions
    )
    print_rows(("classification", "match_rate", "coverage", "pattern"), rows, output_format)


def _sample_lines(file: str | None, given: list[str] | None) -> Iterator[NumberedLine]:
    lines = _read_lines(file, given)
    if (first := next(lines, None)) is None:
        raise UsageError("There are no sample lines. Name a file, pipe lines in, or give --line 'TEXT'.")
    yield first
    yield from lines


def _read_lines(file: str | None, given: list[str] | None) -> Iterator[NumberedLine]:
    if given and file:
        raise UsageError("Give either a file or --line, not both.")
    if given:
        yield from enumerate(map(_as_text, given), 1)
    elif file and file != "-":
        yield from lines_at(_location(file))
    elif file or not sys.stdin.isatty():
        yield from numbered_lines(sys.stdin.buffer, "standard input")


def _location(argument: str) -> str:
    """Links stay unresolved, or the /dev/fd/63 of a shell's <(…) could not be opened."""
    return Location.resolve(argument, Path.cwd()) if "://" in argument else str(Path(argument).absolute())


def _as_text(argument: str) -> str:
    """Bytes that are not UTF-8 reach Python as surrogates, which Polars refuses."""
    return os.fsencode(argument).decode(errors="replace")
