"""Whatever dies, races or fails: the table is the old hour or the new one, and the next run leaves it exact."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import cx_pipeline as cx
from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.transaction import Transaction
from cx_pipeline.storage.local import LocalStore
from cx_pipeline_tests.support.archives import HOUR, event, numbered
from cx_pipeline_tests.support.values import columns_of, stray_files

OLD, NEW = [1, 2], [1, 3, 4]


def prepare(site):
    """A built hour whose next build rewrites a file, adds one, and claims a column."""
    site.put("a", numbered([1]))
    site.put("b", numbered([2]))
    site.build()
    site.put("b", [event({"n": 3, "fresh": True})])
    site.put("c", numbered([4]), team="2")


def assert_recovers(site):
    site.build()
    assert (site.numbers(), site.read("severity_by_application")["events"].sum()) == (NEW, len(NEW))
    assert stray_files(site) == []


KILLED_BUILD = """
import itertools, os, pkgutil, signal, sys
import cx_pipeline as cx

owner, name, when, nth = sys.argv[1:]
owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
original = getattr(owner, name)

def deadly(*arguments, **options):
    is_last = next(calls) == int(nth)
    result = None if when == "before" and is_last else original(*arguments, **options)
    if is_last:
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, deadly)
exec(os.environ.get("BUILD", "cx.build_hour(cx.load_settings(), '2026-03-28T08')"))
"""


@pytest.mark.parametrize(
    ("stage", "rows_after"),
    [
        ("cx_pipeline.flatten.field_counts:FieldCounts add after 1", OLD),
        ("cx_pipeline.storage.local:LocalStore write_new after 1", OLD),
        ("polars:LazyFrame sink_parquet after 1", OLD),
        ("cx_pipeline.lake.data_files:FileWriter write after 2", OLD),
        ("cx_pipeline.lake.table:Table write_side_file after 1", OLD),
        ("cx_pipeline.storage.local:LocalStore write_new before 2", OLD),
        ("cx_pipeline.storage.local:LocalStore write_new after 2", NEW),
        ("cx_pipeline.storage.local:LocalStore write_new before 3", NEW),
        ("cx_pipeline.storage.local:LocalStore write_new after 3", NEW),
    ],
)
def test_kill_9_at_each_stage(site, stage, rows_after):
    prepare(site)
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, *stage.split()]).returncode == -signal.SIGKILL
    assert site.numbers() == rows_after
    assert_recovers(site)


RACER = """
import sys
import cx_pipeline as cx

build, settings = cx.build_hour, cx.load_settings()
print(flush=True)
input()
build(settings, sys.argv[1], force=sys.argv[2] == "force")
"""


def race(*argument_lists, program=RACER):
    """Starts the builds at one moment, once all have imported."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        racers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", program, *a], **pipes)) for a in argument_lists
        ]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.write(b"\n")
            racer.stdin.flush()
        assert [racer.wait() for racer in racers] == [0] * len(racers)


@pytest.mark.slow
def test_eight_processes_on_one_hour_of_a_new_lake(site):
    site.put("a", numbered(NEW))
    race(*[(HOUR, "force"), (HOUR, "plain")] * 4)
    assert site.numbers() == NEW
    assert_recovers(site)


@pytest.mark.slow
def test_eight_processes_on_hours_that_each_add_columns(site):
    hours = [f"2026-03-28T0{n}" for n in range(8)]
    for n, hour in enumerate(hours):
        site.put("a", [event({"n": n, f"own_{n}": n, "shared": n if n % 2 else str(n)})], hour=hour)
    race(*[(hour, "plain") for hour in hours])
    expected = [("data.n", "double"), ("data.shared", "string"), *((f"data.own_{n}", "double") for n in range(8))]
    numeric_shared = {("data.shared", "long"), ("data.shared", "double")}
    assert sorted(field for field in columns_of(site).values() if field not in numeric_shared) == sorted(expected)
    assert sorted(site.read()["data__shared"].cast(float)) == list(range(8))
    assert [row[f"data__own_{row['data__n']:.0f}"] for row in site.read().to_dicts()] == list(range(8))
    assert stray_files(site) == []


def once_before(monkeypatch, owner, name, action):
    original, pending = getattr(owner, name), [action]

    def hooked(*arguments, **options):
        if pending:
            pending.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, hooked)


def test_the_loser_of_a_race_plans_again(any_site, monkeypatch):
    prepare(any_site)
    once_before(monkeypatch, Transaction, "commit", any_site.flatten)
    assert not any_site.flatten().changed
    assert_recovers(any_site)


def test_a_source_file_that_vanishes_mid_run(any_site, monkeypatch):
    prepare(any_site)
    doomed = any_site.put("d", numbered([5]))
    once_before(monkeypatch, ArchiveReader, "batches", lambda: any_site.source.delete([doomed]))
    assert_recovers(any_site)


def test_an_events_file_that_is_replaced_under_a_derived_build(any_site, monkeypatch):
    prepare(any_site)
    once_before(monkeypatch, Selection, "__init__", lambda: any_site.flatten(force=True))
    assert_recovers(any_site)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("ending", [".parquet", ".json.gz"])
def test_a_full_disk(site, monkeypatch, ending):
    create = LocalStore.create

    @contextmanager
    def create_on_full_disk(self, key):
        with create(self, key) as path:
            if key.endswith(ending):
                path.symlink_to("/dev/full")
            yield path

    prepare(site)
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "create", create_on_full_disk)
        with pytest.raises(cx.CxError, match=r"No space left on device\. Free some space"):
            site.build()
    assert site.numbers() == OLD
    assert_recovers(site)
