import time
from pathlib import Path

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cx_pipeline.defs import build_definitions, liveness
from cx_pipeline.derived.built_in import _ErrorPatterns
from cx_pipeline.events.table import EventsTable
from cx_pipeline.hours import parse_hour
from cx_pipeline.pipeline.large_hours import split
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.storage import StoredFile
from cx_pipeline_tests.support.archives import HOUR, Site, event
from cx_pipeline_tests.support.runs import colours, tick

SETTINGS = """
[large_hours]
part_bytes = 1000
[[classifiers]]
name = "lines"
field = "data.msg"
pattern = "lost %{INT:n:int}"
[[child_tables]]
name = "items"
each = "data.items"
[[aggregates]]
name = "spread"
measures = { middle = "median(data.n)" }
"""


def put(site, numbers):
    for file in numbers:
        rows = [
            event(
                {"n": n, "msg": f"lost {n}", f"k{'abc'[file % 3]}": n, "items": [{"a": n}]},
                f"app{n % 2}",
                severity="Error",
                logid=str(n),
            )
            for n in range(10 * file, 10 * file + 10)
        ]
        site.put(str(file), rows, team=str(1 + file % 2), age=600)


def contents(site):
    names = ["events", *(table.name for table in downstream_tables(site.settings) if not table.daily)]
    frames = {name: site.read(name) for name in names if name != "search_index"}
    return {name: sorted(map(str, rows.select(sorted(rows.columns)).rows())) for name, rows in frames.items()}


def run_in_parts(site, instance):
    job = build_definitions(site.settings).resolve_job_def("build_large_hour")
    return job.execute_in_process(partition_key=parse_hour(HOUR).partition_key, instance=instance, raise_on_error=False)


@given(st.lists(st.integers(0, 500), max_size=30), st.integers(1, 900))
def test_each_file_is_in_one_part_of_about_the_size(sizes, part_bytes):
    files = [StoredFile(str(n), size, "", 0) for n, size in enumerate(sizes)]
    parts = split(files, part_bytes)
    assert [file for part in parts for file in part] == files
    assert all(sum(file.size for file in part) <= max(part_bytes, 15) + max(sizes) + 1 for part in parts)


def test_parts_give_what_one_run_gives_also_when_one_fails_and_files_come_late(site, tmp_path, monkeypatch):
    whole = Site(str(tmp_path / "whole"))
    whole.configure(SETTINGS)
    site.configure(SETTINGS)
    write, written, transform, transformed = EventsTable.write_part, [], _ErrorPatterns.transform, []

    def fail_once(self, context, plan):
        written.append(plan.to_read[0].key)
        assert len(written) != 2
        return write(self, context, plan)

    with dg.instance_for_test() as instance:
        for files in range(3), range(3, 5):
            for one in site, whole:
                put(one, files)
            whole.build()
            definitions = build_definitions(site.settings)
            [request] = tick(definitions, "late_files" if files[0] else "new_partitions", instance).run_requests
            assert request.job_name == "build_large_hour"
            with monkeypatch.context() as patch:
                patch.setattr(EventsTable, "write_part", fail_once)
                patch.setattr(
                    _ErrorPatterns, "transform", lambda *given: transformed.extend(given[1].files) or transform(*given)
                )
                result = run_in_parts(site, instance)
            assert result.success
            assert "rows_reconcile" in [one.check_name for one in result.get_asset_check_evaluations() if one.passed]
            assert contents(site) == contents(whole)
        assert colours(site, instance, "lines") == [[HOUR], []]
    assert (len(written), len(set(written)), len(transformed)) == (6, 5, 5)
    assert site.build()["lines"].counts["matched"] == 50
    assert not list(site.lake.files("_parts"))


def test_an_unreadable_file_in_one_part_leaves_the_hour_as_it_was(site, cli):
    site.configure("[large_hours]\npart_bytes = 1000")
    put(site, [0])
    site.build()
    put(site, [1, 2])
    site.put("3", b"cut" * 1000)
    with dg.instance_for_test() as instance:
        assert not run_in_parts(site, instance).success
    assert len(site.read()) == 10
    assert "unreadable: Cannot read" in cli("status").out


@pytest.mark.daemon
def test_the_command_builds_a_large_hour_in_processes(site, cli, ask):
    site.configure("[large_hours]\npart_bytes = 1000")
    put(site, range(2))
    Path(".dagster").mkdir()
    Path(".dagster/dagster.yaml").write_text("telemetry: {enabled: false}")
    assert [(row["state"], row["events"]) for row in ask("run")] == [("built", 20)]
    assert cli("status").code == 0
    with dg.DagsterInstance.from_config(".dagster") as instance:
        assert [run.job_name for run in instance.get_runs()] == ["build_day", "build_large_hour"]


def test_only_a_run_without_a_heartbeat_is_ended(site, monkeypatch):
    definitions, now = build_definitions(site.settings), time.time()
    with dg.instance_for_test() as instance:
        job = definitions.resolve_job_def("remove_expired")
        dead, alive, users = (
            instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED).run_id for _ in range(3)
        )
        with liveness.heartbeat(instance, users):
            pass
        with liveness.heartbeat(instance, dead):
            monkeypatch.setattr(time, "time", lambda: now + 7200)
            with liveness.heartbeat(instance, alive):
                tick(definitions, "dead_runs", instance)
        assert [instance.get_run_by_id(one).is_finished for one in (dead, alive, users)] == [True, False, False]
