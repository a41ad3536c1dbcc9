"""The resource that gives each run and tick its view of the lake, and the two that say how S3 is reached."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dagster as dg
from dagster_aws.s3 import S3Resource
from msgspec.structs import asdict, replace
from pydantic import Field

from cx_pipeline.errors import CxError, SettingsError, UnreadableFileError
from cx_pipeline.logs import logging_to
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import S3ClientOptions, S3Connection

PIPELINE = "cx_pipeline"

_SOURCE_S3, _LAKE_S3 = "cx_source_s3", "cx_lake_s3"

DagsterContext = (
    dg.AssetExecutionContext | dg.OpExecutionContext | dg.SensorEvaluationContext | dg.ScheduleEvaluationContext
)


class _LazyS3Resource(S3Resource):
    max_attempts: int | None = Field(  # type: ignore[assignment]
        default=None, description="How often a request is tried in all. Unset: AWS_MAX_ATTEMPTS, or else 3."
    )

    def get_object_to_set_on_execution_context(self) -> S3Resource:
        """Otherwise every run builds a client that nothing uses, and searches for credentials even on a local lake."""
        return self


def build_resources(loaded: Settings, load: Callable[[], Settings]) -> dict[str, object]:
    @dg.resource(
        required_resource_keys={_SOURCE_S3, _LAKE_S3},
        description="The settings, tables and listings of one run or tick, reached through the two S3 resources.",
    )
    def run_context(init: dg.InitResourceContext) -> RunContext:
        given: Mapping[str, Any] = init.resources.original_resource_dict
        try:
            now = load()
        except CxError as error:
            raise dg.DagsterError(str(error)) from None  # any other kind is shown as "Error executing resource_fn"
        source_s3 = _options(given[_SOURCE_S3], loaded.source_s3, now.source_s3)
        lake_s3 = _options(given[_LAKE_S3], loaded.lake_s3, now.lake_s3)
        return RunContext(replace(now, source_s3=source_s3, lake_s3=lake_s3))

    return {PIPELINE: run_context, _SOURCE_S3: _resource(loaded.source_s3), _LAKE_S3: _resource(loaded.lake_s3)}


@contextmanager
def working(context: DagsterContext) -> Iterator[RunContext]:
    """Within the block our log goes to Dagster's, and an error that a user can act on shows just its message."""
    try:
        with logging_to(_DagsterHandler(context.log)):
            yield getattr(context.resources, PIPELINE)
    except CxError as error:
        raise dg.Failure(str(error), allow_retries=not isinstance(error, UnreadableFileError | SettingsError)) from None


class _DagsterHandler(logging.Handler):
    def __init__(self, log: Any) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log(record.levelno, "%s", self.format(record))


def _resource(connection: S3Connection) -> S3Resource:
    return _LazyS3Resource(
        profile_name=connection.profile, endpoint_url=connection.endpoint_url, region_name=connection.region
    )


def _options(resource: S3Resource, loaded: S3Connection, now: S3Connection) -> S3ClientOptions:
    """The resource decides. What it only took from the loaded settings follows their edits."""
    if resource.aws_access_key_id or resource.aws_secret_access_key or resource.aws_session_token:
        raise dg.Failure("Keys in a run's configuration are stored and shown. Use a profile or the AWS environment.")
    options = S3ClientOptions(
        profile=resource.profile_name,
        endpoint_url=resource.endpoint_url,
        region=resource.region_name,
        unsigned=resource.use_unsigned_session,
        use_ssl=resource.use_ssl,
        verify=resource.verify,
        max_attempts=resource.max_attempts,
    )
    taken = [name for name, value in asdict(loaded).items() if getattr(options, name) == value]
    return replace(options, **{name: getattr(now, name) for name in taken})
