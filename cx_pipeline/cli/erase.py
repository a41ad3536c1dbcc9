"""`cx-pipeline erase`."""

import sys
from typing import Annotated

import typer

from cx_pipeline.cli.options import Format, FormatOption, Hours, RequiredSettings, Teams, with_shared_options
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.errors import UsageError


@with_shared_options
def erase(
    *,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Erase the events that meet this condition.")] = None,
    token: Annotated[str | None, typer.Option(metavar="VALUE", help="Erase the events that hold this token.")] = None,
    ignore_case: Annotated[bool, typer.Option("--ignore-case", "-i", help="Match the token in any case.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be erased.")] = False,
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Remove events from every table and export for good. With no range, from the whole lake."""
    if (where is None) == (token is None):
        raise UsageError(
            "Give either --where with a SQL condition, or --token with a value such as an id or an address."
        )
    from cx_pipeline.query import erase as erasing
    from cx_pipeline.query.gaps import CoverageCheck, as_gaps
    from cx_pipeline.query.scope import Scope

    scope = Scope(settings, hours, teams)
    lines = erasing.condition_notices(scope, where) if where is not None else []
    matcher = (
        erasing.meeting(where) if where is not None else erasing.holding(str(token), scope, ignore_case=ignore_case)
    )
    check, matches = CoverageCheck(scope), erasing.find_matches(scope, matcher)
    rows = [(str(found.hour), *group, count) for found in matches for group, count in found.counts.items()]
    if rows:
        print_rows(["hour", "team_id", "applicationname", "events"], rows, output_format)
    gaps = [f"{gap.span} is {gap.state}: {gap.reason.rstrip('.')}." for gap in as_gaps(check.coverage.behind)]
    advice = (
        ["Events that are not in the lake yet are not erased. Use `cx-pipeline run`, and erase again."] if gaps else []
    )
    for line in (*lines, *check.coverage.remarks, *gaps, *advice, *erasing.out_of_reach(scope)):
        notice(line)
    total = sum(found.counts.total() for found in matches)
    events = f"{total:,} {'event' if total == 1 else 'events'}"
    if dry_run:
        notice(f"{events} would be erased. Nothing was changed.")
    elif total or erasing.unfinished_hours(scope):
        if total and not yes and not _confirmed(f"Erase {events} for good?"):
            notice("Nothing was erased. To erase without being asked, give --yes.")
            raise typer.Exit(1)
        erasing.erase(scope, matches)
        notice(f"Erased {events}." if total else "No event matches. An earlier erasure is now finished.")
    else:
        notice("No event in range matches. Nothing was erased.")


def _confirmed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
