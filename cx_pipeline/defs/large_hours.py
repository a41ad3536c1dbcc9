"""The job for a large hour: its parts are dynamic steps, which one of Dagster's executors spreads over workers."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import dagster as dg
import msgspec

from cx_pipeline.defs.assets import BuildConfig
from cx_pipeline.defs.liveness import heartbeat
from cx_pipeline.defs.loaded import Loaded
from cx_pipeline.defs.partitions import hourly_partitions
from cx_pipeline.defs.reporting import Event, RunReport
from cx_pipeline.defs.requests import LARGE_HOUR_JOB
from cx_pipeline.defs.resources import PIPELINE, build_resources, working
from cx_pipeline.derived.table import TablePart
from cx_pipeline.errors import SettingsError
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.table import EVENTS_TABLE, WrittenHour
from cx_pipeline.events.write import WrittenPart
from cx_pipeline.hours import parse_hour
from cx_pipeline.lake.lake import PARTS
from cx_pipeline.pipeline.build import build_periods
from cx_pipeline.pipeline.large_hours import plan_hour_in_parts, write_table_parts
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.large_hours import LargeHourSettings
from cx_pipeline.settings.loading import read_settings

PLAN_STEP = "plan_parts"
STEP_OUTPUTS = "cx_step_outputs"

_CORES_A_WORKER = 4
_PRELOADED = ["dagster", "dagster_aws.s3"]  # most of a step's start; Polars and deltalake do not survive a fork
_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.decode

# Steps have a queue of their own: in that of the runs, they would wait behind the run that waits for them.
_STEP: dict[str, Any] = {"required_resource_keys": {PIPELINE}, "tags": {"dagster-celery/queue": "parts"}}
# No table waits for the checks. Celery, whose default is 5, warns if it is given no priority of its own.
_LAST = _STEP["tags"] | {"dagster/priority": "-1", "dagster-celery/priority": "5"}
_RETRIES = dg.RetryPolicy(max_retries=2, delay=1)


class _StepOutputs(dg.IOManager):
    """Keeps them in the lake, which every worker reaches."""

    def __init__(self, run: RunContext) -> None:
        self._store = run.lake.store

    def handle_output(self, context: dg.OutputContext, obj: bytes | None) -> None:
        if obj is not None:
            self._store.write(self._key(context), obj)

    def load_input(self, context: dg.InputContext) -> bytes:
        return self._store.read(self._key(context))

    @staticmethod
    def _key(context: dg.InputContext | dg.OutputContext) -> str:
        return "/".join([PARTS, str(parse_hour(context.partition_key)), *context.get_identifier()])


@dg.io_manager(required_resource_keys={PIPELINE}, description="What the steps of a large hour pass to each other.")
def step_outputs(init: dg.InitResourceContext) -> _StepOutputs:
    return _StepOutputs(getattr(init.resources, PIPELINE))


_OUT, _EACH = (kind(bytes, io_manager_key=STEP_OUTPUTS) for kind in (dg.Out, dg.DynamicOut))


@dg.op(name=PLAN_STEP, out={"plan": _OUT, "parts": _EACH}, **_STEP)
def _plan(context: dg.OpExecutionContext, config: BuildConfig) -> Iterator[Any]:
    """Splits the files that the hour has to read."""
    with working(context) as run:
        hour = parse_hour(context.partition_key)
        yield from RunReport(context, run).listed([hour])
        plan, parts = plan_hour_in_parts(run, hour, config.force)
    yield dg.Output(_encode(plan), "plan")
    yield from (dg.DynamicOutput(_encode(part), str(number), "parts") for number, part in enumerate(parts))


@dg.op(name="write_events", out=_OUT, retry_policy=_RETRIES, **_STEP)
def _write_events(context: dg.OpExecutionContext, part: bytes) -> bytes:
    """Flattens some source files, and commits nothing but new columns."""
    with working(context) as run:
        return _encode(EVENTS_TABLE.write_part(run, _decode(part, type=HourPlan)))


@dg.op(
    name="commit_events", out={"files": _EACH, "committed": dg.Out(dg.Nothing, io_manager_key=STEP_OUTPUTS)}, **_STEP
)
def _commit_events(context: dg.OpExecutionContext, plan: bytes, parts: list[bytes]) -> Iterator[Any]:
    """Puts every part into `events` in one commit."""
    written = [_decode(part, type=WrittenPart) for part in parts]
    with working(context) as run:
        if whole := _decode(plan, type=HourPlan | None):
            run.written_ahead[EVENTS] = WrittenHour(whole, written)
        report = RunReport(context, run)
        for table, outcomes in build_periods(run, [EVENTS_TABLE], [parse_hour(context.partition_key)]):
            yield from report.built(table, outcomes, with_checks=False)
        report.raise_failures()
    for number, part in enumerate(written):
        yield dg.DynamicOutput(_encode([file.key for file in part.files]), str(number), "files")
    yield dg.Output(None, "committed")


@dg.op(name="write_tables", out=_OUT, retry_policy=_RETRIES, **_STEP)
def _write_tables(context: dg.OpExecutionContext, files: bytes) -> bytes:
    """Works out what one part adds to the other tables."""
    with working(context) as run:
        return _encode(list(write_table_parts(run, parse_hour(context.partition_key), _decode(files))))


@dg.op(name="check_events", ins={"committed": dg.In(dg.Nothing)}, out={}, **_STEP | {"tags": _LAST})
def _check_events(context: dg.OpExecutionContext) -> Iterator[Event]:
    with working(context) as run:
        report = RunReport(context, run)
        yield from report.checked(EVENTS_TABLE, [parse_hour(context.partition_key)])
        report.raise_failures()


@dg.failure_hook(required_resource_keys={PIPELINE})
def _alert_of_failure(context: dg.HookContext) -> None:
    from cx_pipeline.alerts.sending import send_alerts

    if run := context.instance.get_run_by_id(context.run_id):
        cause = str(getattr(context.op_exception, "description", None) or "See its run in Dagster.")
        send_alerts(getattr(context.resources, PIPELINE), {parse_hour(run.tags["dagster/partition"]): [cause]})


def large_hour_job(
    loaded: Loaded, settings: LargeHourSettings, resources: dict[str, Any] | None = None
) -> dg.JobDefinition:
    @dg.op(name="commit_tables", out={}, **_STEP)
    def commit_tables(context: dg.OpExecutionContext, parts: list[bytes]) -> Iterator[Event]:
        """Builds the other hourly tables, from the parts where they add up."""
        with working(context) as run:
            hours, report = [parse_hour(context.partition_key)], RunReport(context, run)
            for part in (part for some in parts for part in _decode(some, type=list[TablePart])):
                run.written_ahead.setdefault(part.table, []).append(part)
            tables = [table for table in loaded.known_tables(run.settings) if not table.daily]
            for table, outcomes in build_periods(run, tables, hours):
                yield from report.built(table, outcomes)
            if run.settings.catalog.glue_database:
                yield from report.registered(hours)
            report.send_alerts()
            report.raise_failures()
            run.lake.delete_parts(hours)

    @dg.job(
        name=LARGE_HOUR_JOB,
        description="Does what build_hour does for one large hour, in parts on several workers.",
        partitions_def=hourly_partitions(loaded.settings),
        executor_def=_executor(settings),
        # A retry from the failure would leave out the parts that had not started, and one step would do their work.
        run_tags={"dagster/retry_strategy": "ALL_STEPS"},
        hooks={_alert_of_failure},
        resource_defs=resources,
    )
    def job() -> None:
        plan, parts = _plan()
        files, committed = _commit_events(plan, parts.map(_write_events).collect())
        _check_events(committed)
        commit_tables(files.map(_write_tables).collect())

    return job


def job_for_command(origin: dict[str, str], workers: int | None) -> dg.JobDefinition:
    """Each process of `cx-pipeline run` makes the job again from this."""
    settings = read_settings(**origin)
    resources = build_resources(settings, lambda: settings) | {STEP_OUTPUTS: step_outputs}
    return large_hour_job(Loaded(settings), LargeHourSettings(workers=workers), resources)


class _WithHeartbeat(dg.Executor):
    """The process that hands out the steps runs none of them, so it must show signs of life for itself."""

    def __init__(self, executor: dg.Executor, waiting: Callable[[], AbstractContextManager[object]]) -> None:
        self._executor, self._waiting = executor, waiting

    def __getattr__(self, name: str) -> Any:
        """Celery's loop asks the run's executor for its settings."""
        return getattr(self._executor, name)

    @property
    def retries(self) -> Any:
        return self._executor.retries

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with heartbeat(plan_context.instance, plan_context.run_id), self._waiting():
            yield from self._executor.execute(plan_context, execution_plan)


def _executor(settings: LargeHourSettings) -> dg.ExecutorDefinition:
    config: dict[str, Any] = {"max_concurrent": settings.workers} if settings.workers else {}
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext
    try:
        if settings.executor == "celery":
            from celery.result import allow_join_result
            from dagster_celery import celery_executor as inner

            waiting = allow_join_result  # the run is a Celery task too, and those may not wait for others by default
            config = {name: {"env": "DAGSTER_REDIS_URL"} for name in ("broker", "backend")}
        elif settings.executor == "k8s":
            from dagster_k8s import k8s_job_executor as inner
        else:
            inner, workers = dg.multiprocess_executor, max(2, (os.cpu_count() or 1) // _CORES_A_WORKER)
            config = {
                "max_concurrent": workers,
                "start_method": {"forkserver": {"preload_modules": _PRELOADED}},
            } | config
    except ImportError:
        extra = "cluster" if settings.executor == "celery" else "kubernetes"
        raise SettingsError(f'executor = "{settings.executor}" needs an extra: pip install ".[{extra}]".') from None
    return dg.ExecutorDefinition(
        inner.name,
        inner.config_schema,
        dg.multiple_process_executor_requirements(),
        lambda init: _WithHeartbeat(inner.executor_creation_fn(init), waiting),
    ).configured(config)
