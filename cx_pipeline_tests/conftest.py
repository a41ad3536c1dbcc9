"""Fixtures for every test: an environment that can reach only loopback, a moto server, and the command."""

import json
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import boto3
import hypothesis
import pytest

from cx_pipeline.cli.app import run_command
from cx_pipeline_tests.support.archives import Site
from cx_pipeline_tests.support.environment import isolate
from cx_pipeline_tests.support.proxy import s3_proxy
from cx_pipeline_tests.support.seaweedfs import SEAWEEDFS_BUCKET, seaweedfs_server
from cx_pipeline_tests.support.servers import moto_server

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    deadline=None,
    database=None,
)
hypothesis.settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="the public test data is not beside the project"
)

isolate()


@pytest.fixture(autouse=True)
def _work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def moto_url():
    with moto_server() as url:
        yield url


@pytest.fixture
def aws(moto_url, monkeypatch):
    """Points every AWS client at the moto server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    return moto_url


@pytest.fixture
def s3(aws):
    return boto3.client("s3", endpoint_url=aws)


@pytest.fixture
def bucket(s3):
    """The name of a new, empty bucket."""
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=name)
    return name


@pytest.fixture(scope="session")
def seaweedfs_url(tmp_path_factory):
    with seaweedfs_server(tmp_path_factory.mktemp("seaweedfs")) as url:
        yield url


@pytest.fixture(params=["local", "s3", pytest.param("seaweedfs", marks=pytest.mark.seaweedfs)])
def root(request, tmp_path, monkeypatch):
    """An empty location, once on disk and once on each S3 server."""
    if request.param == "seaweedfs":
        monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue("seaweedfs_url"))
        return f"s3://{SEAWEEDFS_BUCKET}/{uuid.uuid4().hex}/root"
    return str(tmp_path / "root") if request.param == "local" else f"s3://{request.getfixturevalue('bucket')}/root"


@pytest.fixture
def site(tmp_path):
    """A source and a lake on disk."""
    return Site(str(tmp_path))


@pytest.fixture
def any_site(root):
    """A source and a lake, once on disk and once on S3."""
    return Site(root)


@pytest.fixture
def proxy(aws, monkeypatch):
    """Stands between every AWS client and moto."""
    with s3_proxy(aws) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def s3_site(bucket, proxy):
    return Site(f"s3://{bucket}")


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs `cx-pipeline` in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cx-pipeline", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            run_command()
        return Outcome(stop.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture
def ask(cli):
    """The rows that a command prints, which must succeed."""

    def run(*arguments):
        outcome = cli(*arguments, "--format", "json")
        assert outcome.code == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    return run
