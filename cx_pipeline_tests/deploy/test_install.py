"""The package as a user gets it: installed in a clean environment, outside the checkout."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from cx_pipeline_tests.deploy.webserver import PROJECT, asset_names
from cx_pipeline_tests.support.conda import conda_prefix
from cx_pipeline_tests.support.servers import free_port, is_listening, running, wait_until

NEWEST_PYTHON = "3.14"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(environment, *arguments):
    output_of(sys.executable, "-m", "pip", "--python", environment / "bin/python", *arguments)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Shared by both kinds of install, since the dependencies take most of the time."""
    venv.create(folder := tmp_path_factory.mktemp("venv"), symlinks=True)
    return folder


def wheel():
    output_of(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", PROJECT)
    return next(Path("dist").glob("*.whl")).absolute()


def git_url():
    return f"git+{PROJECT.as_uri()}"


@pytest.mark.install
@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_install_runs_the_demo_and_shows_the_assets(package, environment, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    pip(environment, "install", "--no-compile", "--constraint", PROJECT / "constraints.txt", package())
    try:
        programs = environment / "bin"
        installed = Path(
            output_of(programs / "python", "-c", "import cx_pipeline; print(*cx_pipeline.__path__)").strip()
        )
        assert installed.is_relative_to(environment)
        committed = output_of("git", "-C", PROJECT / "cx_pipeline", "ls-tree", "-r", "--name-only", "HEAD").splitlines()
        assert {"py.typed", "settings/template.toml", "grok/patterns/glue.grok"} <= set(committed)
        assert [name for name in committed if not (installed / name).exists()] == []

        rows = map(json.loads, output_of(programs / "cx-pipeline", "demo", "--format", "json").splitlines())
        assert {row["applicationname"]: row["Info"] for row in rows}["checkout"] > 3000

        port, home = free_port(), Path("home").absolute()
        home.mkdir()
        (home / "dagster.yaml").write_text("telemetry: {enabled: false}\nnux: {enabled: false}\n")
        command = [programs / "dagster", "dev", "-m", "cx_pipeline.definitions", "--port", port]
        with running(command, env=os.environ | {"DAGSTER_HOME": str(home)}):
            wait_until(lambda: is_listening(port), "the webserver", 180)
            assert asset_names(port) >= {"raw", "events", "severity_by_application", "access_log", "orders"}
    finally:
        pip(environment, "uninstall", "--yes", "cx_pipeline")


@pytest.mark.floors
def test_the_oldest_allowed_dependencies_build_and_query(environment, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    wanted = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [requirement.partition(",")[0].replace(">=", "==") for requirement in wanted]
    pip(environment, "install", "--no-compile", *oldest, wheel())
    use(environment / "bin/cx-pipeline")


@pytest.mark.newest
def test_the_newest_python_builds_and_queries(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    output_of(conda_prefix("python", f"python={NEWEST_PYTHON}") / "bin/python", "-m", "venv", "--without-pip", "venv")
    pip(
        Path("venv"),
        "install",
        "--no-compile",
        "--only-binary",
        "numba,llvmlite,pyarrow,polars,duckdb,deltalake",
        wheel(),
    )
    use(Path("venv/bin/cx-pipeline").absolute())


def use(command):
    output_of(command, "demo")
    assert json.loads(output_of(command, "sql", "SELECT count(*) AS n FROM events", "--format", "json"))["n"] > 3000
    assert "acquirer" in output_of(command, "search", "severity:critical AND acq*", "--limit", "1")
    output_of(command, "report")
