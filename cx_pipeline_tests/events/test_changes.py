"""Late, changed, expired and merged source files."""

import random
import time
from collections import Counter

import pytest

import cx_pipeline as cx
from cx_pipeline.hours import HourRange
from cx_pipeline.pipeline.status import LakeStatus
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event, numbered
from cx_pipeline_tests.support.values import stray_files


@pytest.fixture(autouse=True)
def _another_hour_keeps_the_source_alive(site):
    site.put("other", numbered([99]), hour="2026-03-27T00")


def states(site):
    return [status.state for status in LakeStatus(RunContext(site.settings)).of_range(HourRange.between(HOUR, HOUR))]


def test_an_unchanged_hour_is_a_no_op_and_a_late_file_is_read_alone(any_site):
    any_site.put("b", numbered([1, 2]))
    first = any_site.build()
    again = any_site.build()
    assert [(r.changed, r.version, r.rows) for r in again.values()] == [
        (False, r.version, r.rows) for r in first.values()
    ]
    any_site.put("a", numbered([3]))
    assert states(any_site) == ["stale"]
    assert any_site.flatten().counts["source_files_read"] == 1
    assert states(any_site) == ["stale"]
    late = any_site.build()
    assert (late["events"].changed, late["severity_by_application"].changed, states(any_site)) == (
        False,
        True,
        ["built"],
    )
    assert (any_site.numbers(), any_site.read("severity_by_application")["events"].to_list()) == ([1, 2, 3], [3])
    assert stray_files(any_site) == []


def test_a_changed_file_replaces_its_own_rows(any_site):
    any_site.put("a", numbered([1, 2]))
    any_site.put("b", numbered([3]))
    any_site.flatten()
    any_site.put("a", numbered([4]))
    assert any_site.flatten().counts["source_files_read"] == 1
    assert (any_site.numbers(), stray_files(any_site)) == ([3, 4], [])


def test_many_late_files_do_not_leave_many_small_ones(site):
    for n in range(20):
        site.put(f"{n}", [event({"n": n, f"only_{n}": True})])
        assert site.flatten().files <= 9
    assert (site.numbers(), site.read()["data__only_3"].sum()) == (list(range(20)), 1)


@pytest.mark.parametrize(("policy", "after_one", "after_all"), [("retain", [1, 2], [1, 2]), ("mirror", [2], [])])
def test_expiry(site, policy, after_one, after_all):
    site.configure(f'on_source_loss = "{policy}"')
    keys = [site.put("a", numbered([1])), site.put("b", numbered([2]))]
    site.build()
    for key, expected in zip(keys, (after_one, after_all), strict=True):
        site.source.delete([key])
        for force in False, True:
            assert site.build(force=force)["events"].rows == len(expected)
            assert (site.numbers(), site.read("severity_by_application")["events"].sum()) == (expected, len(expected))
    assert (states(site), stray_files(site)) == (["built"], [])


@pytest.mark.parametrize("overlap", [False, True])
def test_compaction_does_not_double(any_site, overlap):
    old = [any_site.put("a", numbered([1, 2, 2])), any_site.put("b", numbered([3, 4]))]
    any_site.flatten()
    any_site.put("merged", numbered([3, 2, 1]))  # one 2, and the 4, expired on the way
    if overlap:
        assert any_site.flatten().rows == 8
    any_site.source.delete(old)
    for force in False, True, True:
        assert any_site.flatten(force=force).rows == 5
        assert any_site.numbers() == [1, 2, 2, 3, 4]
    assert stray_files(any_site) == []


@pytest.mark.parametrize("logid", [True, False])
def test_answers_say_when_old_and_merged_files_both_count(site, cli, logid):
    rows = numbered([1, 2, 2]) if logid else [event({"n": n}, logid=None) for n in (1, 2, 2)]
    old = site.put("a", rows, age=600)
    site.put("merged", [*rows, event({"n": 3}, logid="")])
    site.build()
    assert f"3 in {HOUR}" in cli("sql", "SELECT count(*) FROM events", "--from", HOUR).err
    site.source.delete([old])
    site.build()
    assert (cli("sql", "SELECT count(*) FROM events", "--from", HOUR).err, site.numbers()) == ("", [1, 2, 2, 3])


def test_a_duplicate_needs_the_same_team_and_a_file_written_no_earlier(site):
    site.put("earlier", numbered([1]), age=900)
    gone = site.put("a", numbered([1]), age=600)
    site.flatten()
    site.put("other_team", numbered([1]), team="2")
    site.source.delete([gone])
    site.flatten()
    assert site.numbers() == [1, 1, 1]


def test_rows_without_a_logid_are_duplicates_only_when_every_value_is_equal(site):
    gone = site.put("a", [event({"n": n}, logid=None) for n in (1, 2)])
    site.flatten()
    site.put("merged", [event({"n": n}, logid=None) for n in (2, 3)])
    site.source.delete([gone])
    site.flatten()
    assert site.numbers() == [1, 2, 3]


def test_a_file_that_comes_back_and_goes_again_is_not_doubled(site):
    key = site.put("a", numbered([1, 2]))
    site.flatten()
    site.put("merged", numbered([1]))
    for _ in range(2):
        site.source.delete([key])
        site.flatten()
        assert site.numbers() == [1, 2]
        site.put("a", numbered([1, 2]))
        site.flatten()
        assert site.numbers() == [1, 1, 2]


@pytest.mark.parametrize("seed", range(6))
def test_any_history_of_arrivals_merges_and_expiry_keeps_each_event_once(site, seed):
    rng = random.Random(seed)
    files, leaving, truth = {}, [], Counter()
    for step in range(14):
        action = rng.choice(["arrive", "arrive", "merge", "merge", "expire", "finish"]) if files else "arrive"
        chosen = rng.sample(sorted(files), min(len(files), 2))
        if action == "arrive":
            numbers = rng.choices(range(step * 3, step * 3 + 3), k=4)  # shippers repeat events
            truth.update(numbers)
            files[site.put(f"{step}", numbered(numbers))] = numbers
        elif action == "merge":
            numbers = [n for key in chosen for n in files.pop(key)]
            files[site.put(f"{step}", numbered(numbers))] = numbers
            leaving += chosen
        elif action == "expire":
            del files[chosen[0]]
            site.source.delete(chosen[:1])
        if leaving and rng.random() < 0.6:
            site.source.delete([leaving.pop(rng.randrange(len(leaving)))])
        site.flatten(force=rng.random() < 0.2)
    site.source.delete(leaving)
    assert site.flatten().rows == truth.total()
    assert Counter(site.numbers()) == truth


def test_retained_rows_outlive_a_lost_ledger(site):
    gone = site.put("a", numbered([1]))
    site.put("b", numbered([2]))
    site.flatten()
    site.source.delete([gone])
    site.lake.delete([file.key for file in site.lake.files("events/_ledger")])
    assert (site.flatten().rows, site.numbers()) == (2, [1, 2])


def test_a_deleted_lake_file_is_reported_and_force_mends_it(site):
    site.put("a", numbered([1]))
    site.flatten()
    site.lake.delete([file.key for file in site.lake.files("events/team_id=1")])
    with pytest.raises(cx.CxError, match=r"was deleted\. Rebuild 2026-03-28T08 with `cx-pipeline run --force`"):
        site.flatten()
    site.put("b", numbered([2]))
    assert (site.flatten(force=True).rows, site.numbers()) == (2, [1, 2])


def test_keep_replaced_lets_a_long_query_finish_and_a_later_build_cleans_up(site, monkeypatch):
    site.configure('keep_replaced = "10m"')
    site.put("a", numbered([1]))
    site.flatten()
    long_query = cx.scan(site.settings, "events")
    site.flatten(force=True)
    assert long_query.collect().height == 1
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 700)
    site.flatten("2026-03-27T00")
    assert stray_files(site) == []


def test_editing_a_classifier_makes_only_its_table_stale_and_may_retype_it(site):
    def classify(pattern):
        site.configure(f'[[classifiers]]\nname = "parsed"\nfield = "data.m"\npattern = "{pattern}"')
        return [name for name, result in site.build().items() if result.changed]

    site.put("a", [event({"m": "took 12 high"}), event({"m": "no match"}), event({"other": 1})])
    classify("took %{INT:ms}")
    site.build("2026-03-27T00")
    assert classify("took %{INT:ms} %{WORD:severity}") == ["parsed"]
    rows = site.read("parsed").select("severity", "ms", "parsed_severity", "unparsed_line").rows()
    assert rows == [("Info", "12", "high", None), ("Info", None, None, "no match")]
    assert classify("took %{INT:ms:long}") == ["parsed"]
    assert site.read("parsed")["ms"].to_list() == [12, None]
    classify("took %{INT:ms}")
    assert site.read("parsed")["ms"].to_list() == ["12", None]
    assert site.build("2026-03-27T00")["parsed"].changed is False
    assert stray_files(site) == []
