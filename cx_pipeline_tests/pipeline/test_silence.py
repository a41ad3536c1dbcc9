from datetime import timedelta
from pathlib import Path

import pytest

from cx_pipeline.hours import Hour, partition_folder
from cx_pipeline.pipeline.silence import read_silence
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import numbered


def put(site, team, hours_ago, arrived_hours_ago):
    site.put("a", numbered([1]), team=team, hour=Hour.running() + -hours_ago, age=arrived_hours_ago * 3600)


@pytest.mark.parametrize("output_format", ["table", "json", "csv"])
def test_a_dead_feed_is_not_healthy(site, cli, output_format):
    put(site, "1", 12, 11)
    dead = cli("status", "--last", "6h", "--format", output_format)
    assert (dead.code, "max_silence (2h)" in dead.err, "Team 1 has fallen silent" in dead.err) == (1, True, True)
    assert cli("status", "--from", Hour.running()).code == 0
    site.configure('max_silence = "12h"')
    assert cli("status", "--last", "6h").code == 0


def test_a_feed_that_is_long_dead_or_never_began_is_not_healthy(site, cli):
    Path(site.source.url, "team_id=1/dt=junk").mkdir(parents=True)
    assert "The source has none" in cli("status", "--last", "1h").err
    put(site, "1", 2400, 2400)
    outcome = cli("status", "--last", "1h")
    assert (outcome.code, "100d" in outcome.err, "Team" in outcome.err) == (1, True, False)


def test_only_a_team_that_fell_silent_lately_is_named(site, cli):
    put(site, "live", 1, 0)
    put(site, "silent", 30, 29)
    put(site, "silent", -9000, 500)
    Path(site.source.url, partition_folder("silent", Hour.running())).mkdir(parents=True)
    put(site, "retired", 300, 299)
    put(site, "lagging", 10, 9)
    put(site, "lagging", 20, 0)
    outcome = cli("status", "--last", "1h")
    assert (outcome.code, [line.split()[1] for line in outcome.err.splitlines()]) == (0, ["silent"])


def test_it_takes_a_few_requests_however_long_the_history(s3_site, proxy):
    for days in range(10):
        s3_site.put("a", b"", hour=Hour.running() + -24 * days)
    context = RunContext(s3_site.settings)
    assert context.archive.teams == ["1"]
    proxy.requests.clear()
    silence = read_silence(context)
    assert silence.now - silence.last_arrivals["1"] < timedelta(minutes=1)
    assert (silence.notices(), len(proxy.requests)) == ([], 3)
