import re

import dagster as dg

from cx_pipeline.hours import parse_hour
from cx_pipeline_tests.deploy.webserver import PROJECT
from cx_pipeline_tests.support.archives import HOUR, numbered


def test_the_documented_example_adds_an_asset_downstream_of_events(site):
    site.put("a", numbered(range(2), severity="Critical") + numbered(range(2, 5)))
    site.put("a", numbered([5], severity="Critical"), hour="2026-03-28T09")
    site.flatten("2026-03-28T09")
    (example,) = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/deployment.md").read_text(), re.DOTALL)
    exec(example, module := {"__name__": "example"})

    dg.Definitions.validate_loadable(module["defs"])
    ours, theirs = dg.AssetKey("events"), dg.AssetKey("critical_events")
    assert module["defs"].resolve_asset_graph().get(theirs).parent_keys == {ours}
    job = module["defs"].resolve_implicit_global_asset_job_def()
    run = job.execute_in_process(partition_key=parse_hour(HOUR).partition_key, asset_selection=[ours, theirs])
    assert run.asset_materializations_for_node("critical_events")[0].metadata["events"].value == 2
