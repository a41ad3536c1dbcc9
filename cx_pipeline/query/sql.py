"""DuckDB SQL over the lake's tables and the archive."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.dialect.tree import with_keys_as_text
from cx_pipeline.fields.fixed_columns import ENVELOPE
from cx_pipeline.lake.engine import connect, interruptible
from cx_pipeline.lake.errors import explained_engine_errors, with_retries
from cx_pipeline.plain_text import sql_string
from cx_pipeline.query.answer import Answer
from cx_pipeline.query.field_paths import LakeQueries
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.views import Views
from cx_pipeline.storage.scratch import scratch_folder

Result = TypeVar("Result")

_READS_ROWS = [getattr(duckdb.StatementType, name) for name in ("SELECT", "CREATE", "INSERT", "COPY")]
_NO_SUCH_TABLE = re.compile(r"Table with name (.+) does not exist")
_NO_SUCH_ROOT = re.compile(r'Referenced (table|column) "(data|labels|metadata)[".]')
_LISTS_TABLES = re.compile(r"\bshow\s+(all\s+)?tables\b|\binformation_schema\s*\.|\bduckdb_(views|columns)\b", re.I)
_LABEL_PATHS = ", ".join(sql_string(f"$.{name}") for name in ENVELOPE["labels"])
# As in Athena: null for an object, an array, and text that is no JSON. But the Coralogix guide asks for
# `$.applicationName` where its own sample has `applicationname`, so a label is found in lower case too.
_JSON_EXTRACT_SCALAR = f"""
    CREATE MACRO json_extract_scalar(document, path) AS CASE WHEN json_valid(document) THEN coalesce(
        json_value(document, path) ->> '$',
        CASE WHEN lower(path) IN ({_LABEL_PATHS}) THEN json_value(document, lower(path)) ->> '$' END
    ) END
"""


@contextmanager
def run_sql(scope: Scope, sql: str) -> Iterator[Answer]:
    """Runs each statement. The answer is the last one's, and can be read until the block ends."""

    def attempt() -> Answer:
        with connect(scratch) as connection, explained_engine_errors(scope.context.events.store.url):
            return interruptible(connection, lambda: _answer(connection, scope, sql, scratch))

    with scratch_folder() as scratch:
        yield with_retries(attempt, scope.context.refresh)


def _answer(connection: duckdb.DuckDBPyConnection, scope: Scope, sql: str, scratch: Path) -> Answer:
    if not (statements := connection.extract_statements(with_keys_as_text(sql))):
        raise UsageError('The query is empty. Try "SHOW TABLES", or "DESCRIBE events".')
    connection.execute(_JSON_EXTRACT_SCALAR)
    views = Views(connection, scope, sql)
    if _LISTS_TABLES.search(sql):
        views.create_lake_tables()
    queries = LakeQueries(scope, views, partial(_run, connection, views))
    try:
        for statement in statements:
            views.widen()
            plain = queries.statement(statement.query)
            if statement.type in _READS_ROWS:
                with suppress(duckdb.Error):  # running the statement reports the fault, in the words that were typed
                    _with_views(views, partial(views.narrow_to, plain))
            last = _run(connection, views, statement if plain == statement.query else plain)
    except duckdb.BinderException as error:
        raise UsageError("\n".join(queries.advice() or [str(error).strip(), *_path_advice(error)])) from None
    except RecursionError:
        raise UsageError("The query is nested too deeply. Split it with WITH.") from None
    return replace(Answer.keep(last, scratch), notices=queries.notices())


def _path_advice(error: duckdb.BinderException) -> list[str]:
    advice = "A field path needs `events` or a child table in FROM, or a subquery that selects * or that path from it."
    return [advice] if _NO_SUCH_ROOT.search(str(error)) else []


def _run(
    connection: duckdb.DuckDBPyConnection, views: Views, statement: duckdb.Statement | str
) -> duckdb.DuckDBPyRelation | None:
    return _with_views(views, partial(connection.sql, statement))


def _with_views(views: Views, bind: Callable[[], Result]) -> Result:
    """A table is opened only once DuckDB misses it. That is exact, whatever a column or a CTE is called."""
    while True:
        try:
            return bind()
        except duckdb.CatalogException as error:
            missing = _NO_SUCH_TABLE.search(str(error))
            if not missing or not views.create(missing[1].lower()):
                raise
