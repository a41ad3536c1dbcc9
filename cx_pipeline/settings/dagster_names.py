"""The table names that Dagster would refuse, which would stop every asset from loading.

Commands load the settings without Dagster, so its rules are repeated here. A test compares the two.
"""

import keyword
from collections.abc import Collection, Mapping

_RESERVED = {
    *("arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict", "int", "meta"),
    *("output", "output_arg_dict", "str", "type", *keyword.kwlist),
}
_JOBS = ("build_hour", "build_day", "build_large_hour", "remove_expired")
_BUILT_IN_CHECKS = {
    "events": ("rows_reconcile", "unparsed_payloads", "schema_drift", "repeated_logid", "timestamps_in_hour"),
    "severity_by_application": ("totals_equal_events",),
    "volume_by_subsystem": ("totals_equal_events",),
}
TAKEN_NAMES = {*_RESERVED, *(f"{table}_{check}" for table, checks in _BUILT_IN_CHECKS.items() for check in checks)}


def check_hourly_name(name: str, own_checks: Mapping[str, Collection[str]]) -> None:
    """The hourly tables and their checks are outputs of one step, where a check is called `<table>_<check>`."""
    _check_not_reserved(name)
    for table, checks in {**own_checks, **_BUILT_IN_CHECKS}.items():
        for check in checks:
            if name == f"{table}_{check}":
                raise _refusal(name, f"Dagster gives that name to the check {check} of {table}")


def check_crawl_name(name: str, crawls: Collection[str]) -> None:
    """A crawl is a step of its own, and steps and jobs share their names."""
    _check_not_reserved(name)
    if name in (*_JOBS, *(f"crawl_{crawl}" for crawl in crawls)):
        raise _refusal(name, "one of the pipeline's Dagster jobs has that name")


def _check_not_reserved(name: str) -> None:
    if name in _RESERVED:
        raise _refusal(name, "Dagster reserves that word")


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(f"{name!r} cannot name a table: {reason}. Choose another name, such as 'my_{name}'")
