"""The definitions are loaded once, and then the settings file is edited."""

from pathlib import Path

import dagster as dg
import pytest
from msgspec.structs import replace

from cx_pipeline.defs import build_definitions
from cx_pipeline.defs.resources import _LazyS3Resource
from cx_pipeline_tests.support.archives import numbered
from cx_pipeline_tests.support.proxy import s3_proxy
from cx_pipeline_tests.support.runs import run_requested, tick

MINE = '[[aggregates]]\nname = "mine"\n'


def test_an_edit_reaches_the_next_tick_and_its_run(site, instance):
    site.configure(MINE)
    site.put("a", numbered([1, 2]), age=600)
    site.build()
    definitions, fixed = build_definitions(site.settings), build_definitions(replace(site.settings, hours_per_run=2))
    cursor = tick(definitions, "late_files", instance).cursor
    site.configure(MINE + 'filter = "data.n = 2"')
    assert tick(fixed, "late_files", instance).run_requests == []
    assert len(run_requested(definitions, "late_files", instance, cursor)) == 1
    assert site.read("mine")["events"].to_list() == [1]
    assert tick(definitions, "late_files", instance).skip_message == "No built hour that was looked at has changed."


def test_added_and_removed_tables_ask_for_a_reload_and_stop_nothing(site, instance):
    site.configure(MINE)
    site.put("a", numbered([1]), age=600)
    site.build()
    definitions = build_definitions(site.settings)
    site.configure(MINE.replace("mine", "other"))
    site.put("b", numbered([2]), age=600)
    [result] = run_requested(definitions, "late_files", instance)
    assert (result.success, site.numbers()) == (True, [1, 2])
    assert tick(definitions, "late_files", instance).skip_message == (
        "The settings add other and remove mine. Reload the definitions, under Deployment in the UI."
    )


@pytest.mark.parametrize(("text", "message"), [("lake = ", "is not valid TOML"), (None, "Cannot read the settings")])
def test_a_broken_or_missing_file_fails_the_tick_with_its_cause_until_it_is_mended(site, instance, text, message):
    site.put("a", numbered([1]), age=600)
    definitions, file = build_definitions(site.settings), Path("cx_pipeline.toml")
    file.write_text(text) if text else file.unlink()
    with pytest.raises(dg.DagsterError, match=message):
        tick(definitions, "new_partitions", instance)
    site.configure()
    assert len(tick(definitions, "new_partitions", instance).run_requests) == 1


def test_an_edited_connection_is_used_unless_the_resource_says_otherwise(s3_site, aws, instance):
    s3_site.put("a", numbered([1]))
    definitions = build_definitions(s3_site.settings)
    with s3_proxy(aws) as edited, s3_proxy(aws) as given:
        s3_site.configure(f"[source_s3]\nendpoint_url = '{edited.url}'\n[lake_s3]\nendpoint_url = '{edited.url}'")
        resources = {**definitions.resources, "cx_lake_s3": _LazyS3Resource(endpoint_url=given.url)}
        with dg.build_sensor_context(instance, definitions=definitions, resources=resources) as context:
            definitions.resolve_sensor_def("new_partitions").evaluate_tick(context)
    assert {"source" in request.path for request in edited.requests} == {True}
    assert {"source" in request.path for request in given.requests} == {False}
