"""Commands that are ended, and workers that are killed, while a request hangs."""

import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import pytest

from cx_pipeline_tests.support.archives import numbered
from cx_pipeline_tests.support.environment import COMMAND
from cx_pipeline_tests.support.servers import running, wait_until

HOURS = ["2026-03-28T08", "2026-03-28T09"]


@contextmanager
def hanging(proxy, part, *arguments):
    """The command, once a GET of a Parquet file with `part` in its path hangs; and what lets such GETs go on."""
    hangs, release = threading.Event(), threading.Event()

    def hang(request):
        if request.method == "GET" and part in request.path and request.path.endswith(".parquet"):
            hangs.set()
            release.wait()

    proxy.fault_for = hang
    for folder in "tmp", "home":
        Path(folder).mkdir()
    Path("home/dagster.yaml").write_text("telemetry: {enabled: false}")
    environment = os.environ | {"TMPDIR": str(Path("tmp").absolute()), "DAGSTER_HOME": str(Path("home").absolute())}
    with running([COMMAND, *arguments], env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert hangs.wait(120)
            yield process, release
        finally:
            release.set()


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]


def open_runs():
    with dg.DagsterInstance.from_config(str(Path("home").absolute())) as instance:
        return [run for run in instance.get_runs() if run.status is dg.DagsterRunStatus.STARTED]


def test_sigterm_ends_a_run_whose_request_hangs(s3_site, proxy):
    s3_site.put("a", numbered([1]))
    with hanging(proxy, "/source/", "run") as (process, _):
        assert list(Path("tmp").rglob("*.parquet"))
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (143, "")
    assert (list(Path("tmp").iterdir()), open_runs()) == ([], [])


def test_ctrl_c_ends_a_query_whose_request_hangs(s3_site, proxy):
    s3_site.put("a", numbered([1]))
    s3_site.flatten()
    with hanging(proxy, "/lake/events/", "sql", "SELECT sum(data__n) FROM events") as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert list(Path("tmp").iterdir()) == []


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="workers are found through /proc")
@pytest.mark.slow
def test_a_killed_worker_fails_only_its_own_hours_and_a_signal_ends_the_others(s3_site, proxy):
    for hour in HOURS:
        s3_site.put("a", numbered([1], hour=hour), hour=hour)
    with hanging(proxy, "/source/", "run", "--jobs", 2) as (process, _):
        wait_until(lambda: len(list(Path("tmp").rglob("cx_pipeline-*.parquet"))) == 2, "both workers to hang")
        killed, other = workers_of(process)
        os.kill(killed, signal.SIGKILL)
        assert "A worker process died" in process.stderr.readline()
        assert (workers_of(process), len(open_runs())) == ([other], 1)
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (143, "")
    assert (list(Path("tmp").iterdir()), open_runs(), Path(f"/proc/{other}").exists()) == ([], [], False)
