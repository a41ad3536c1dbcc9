"""Asset checks. They run in their asset's own step, for the same partition."""

import warnings
from collections.abc import Iterator, Sequence

import dagster as dg

from cx_pipeline.plain_text import for_terminal
from cx_pipeline.results import BuildResult, Check
from cx_pipeline.run_context import RunContext


def check_specs(asset: str, checks: Sequence[Check], partitions: dg.PartitionsDefinition) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # a result for each partition
        return [
            dg.AssetCheckSpec(check.name, asset=asset, description=check.description, partitions_def=partitions)
            for check in checks
        ]


def check_results(pipeline: RunContext, result: BuildResult, checks: Sequence[Check]) -> Iterator[dg.AssetCheckResult]:
    for check in checks:
        finding = check.evaluate(pipeline, result)
        yield dg.AssetCheckResult(
            check_name=check.name,
            passed=finding.passed,
            severity=dg.AssetCheckSeverity.ERROR if check.means_wrong_rows else dg.AssetCheckSeverity.WARN,
            description=for_terminal(finding.summary),
            metadata=dict(finding.figures),
        )
