"""The set-up in `deploy/`, with every machine a process on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cx_pipeline_tests.deploy.webserver import PROJECT
from cx_pipeline_tests.support.conda import conda_prefix
from cx_pipeline_tests.support.servers import free_port, is_listening, running, wait_until

_PROGRAMS = Path(sys.executable).parent
_HOME_FILES = ("deploy/dagster.yaml", "deploy/dagster_celery_config.py", "workspace.yaml")


def _server(name):
    return conda_prefix("cluster", "postgresql", "redis-server") / "bin" / name


@contextmanager
def postgres():
    """Its URL. Postgres refuses to run as root, and another user cannot enter pytest's folders."""
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        create = [_server("initdb"), folder, "--username=dagster", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        subprocess.run(create, user=user, cwd=folder, check=True)
        serve = [_server("postgres"), "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with running(serve, user=user, cwd=folder) as server:
            is_ready = [_server("pg_isready"), "--quiet", "--host=127.0.0.1", f"--port={port}"]
            wait_until(lambda: subprocess.run(is_ready).returncode == 0, "Postgres")
            try:
                yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)  # on SIGTERM it would wait for every client
                server.wait()


@contextmanager
def redis():
    """Its URL."""
    port = free_port()
    with running([_server("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]):
        wait_until(lambda: is_listening(port), "Redis")
        yield f"redis://127.0.0.1:{port}/0"


def new_home(name):
    home = Path(name).absolute()
    home.mkdir()
    for file in _HOME_FILES:
        shutil.copy(PROJECT / file, home)
    return home


@contextmanager
def machine(name, program, *arguments):
    """A process group with a DAGSTER_HOME of its own. Its output goes to `<name>.log`."""
    home = new_home(name)
    environment = os.environ | {"DAGSTER_HOME": str(home), "PYTHONPATH": str(home)}
    with ExitStack() as stack:
        log = stack.enter_context(home.with_suffix(".log").open("wb"))
        options = {"env": environment, "stdout": log, "stderr": log, "start_new_session": True}
        process = stack.enter_context(running([_PROGRAMS / program, *arguments], **options))
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
