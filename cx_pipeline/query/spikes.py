"""The spikes in range, and the command that lists the events of one."""

import json
import re
import shlex

import polars as pl

from cx_pipeline.derived.built_in import SPIKES
from cx_pipeline.lake.read import HOUR, is_in_hours
from cx_pipeline.query.scope import Scope


def spikes_in(scope: Scope) -> pl.DataFrame:
    """With the column `hour`. Those with the most errors come first."""
    if scope.context.lake.table(SPIKES).open() is None:
        return pl.DataFrame()
    rows = scope.collect(SPIKES, lambda rows: rows.filter(is_in_hours(scope.hours)).with_columns(HOUR))
    return rows.sort("errors", "hour", "team_id", "applicationname", descending=[True, False, False, False])


def command_for_errors(team: str, application: str | None, hour: str) -> str:
    """It can be pasted into a shell, whatever the names hold."""
    if application is None:
        which = "NOT _exists_:applicationname"
    elif application.isprintable() and "  " not in application:
        which = f"applicationname.keyword:{json.dumps(application, ensure_ascii=False)}"
    else:  # it would not survive being shown and copied
        which = "applicationname.keyword:/" + re.sub(r"\W", lambda one: f"\\x{{{ord(one[0]):x}}}", application) + "/"
    return shlex.join(
        ["cx-pipeline", "search", f"severity:>=error AND {which}", f"--team={team}", "--from", hour, "--to", hour]
    )
