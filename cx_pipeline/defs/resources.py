"""dagster-aws resources for the source and the lake. A run's configuration can point them elsewhere."""

import dagster as dg
from dagster_aws.s3 import S3Resource
from msgspec.structs import replace

from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import S3Connection


class _LazyS3Resource(S3Resource):
    def get_object_to_set_on_execution_context(self) -> S3Resource:
        """Otherwise every step builds a client that nothing uses, and searches for credentials even on a local lake."""
        return self


def s3_resources(settings: Settings) -> dict[str, S3Resource]:
    return {
        name: _LazyS3Resource(profile_name=reach.profile, endpoint_url=reach.endpoint_url, region_name=reach.region)
        for name, reach in {"cx_source_s3": settings.source_s3, "cx_lake_s3": settings.lake_s3}.items()
    }


def connect(settings: Settings, source: S3Resource, lake: S3Resource) -> RunContext:
    return RunContext(replace(settings, source_s3=_connection(source), lake_s3=_connection(lake)))


def _connection(resource: S3Resource) -> S3Connection:
    if resource.aws_access_key_id or resource.aws_secret_access_key:
        raise dg.Failure("Keys in a run's configuration are stored and shown. Use a profile or the AWS environment.")
    return S3Connection(profile=resource.profile_name, endpoint_url=resource.endpoint_url, region=resource.region_name)
