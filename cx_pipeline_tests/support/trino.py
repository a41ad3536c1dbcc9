"""Trino, the engine of Athena, over a moto server's Glue and S3."""

import json
import os
import sys
from contextlib import contextmanager, suppress
from functools import partial
from urllib.request import Request, urlopen

from cx_pipeline_tests.support.conda import conda_prefix
from cx_pipeline_tests.support.servers import free_port, is_listening, running, wait_until


class TrinoError(Exception):
    pass


@contextmanager
def trino(folder, aws_url):
    """Yields a function from SQL to rows. Delta tables are in the catalog `delta`, and others in `hive`."""
    prefix, port = conda_prefix("trino", "trino-server=434"), free_port()
    home = prefix / "opt" / "trino-server"
    _configure(folder, home, port, aws_url)
    launcher = [sys.executable, home / "bin" / "launcher.py", "run", "--etc-dir", folder / "etc"]
    environment = os.environ | {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    log = folder / "trino.log"
    with (
        log.open("w") as output,
        running([*launcher, "--data-dir", folder / "data"], env=environment, stdout=output, stderr=output) as server,
    ):
        query = partial(_query, f"http://127.0.0.1:{port}")

        def is_ready():
            assert server.poll() is None, f"Trino stopped; see {log}"
            with suppress(TrinoError, OSError):
                return is_listening(port) and query("SELECT count(*) FROM system.runtime.nodes") == [[1]]

        wait_until(is_ready, f"Trino; see {log}", seconds=300)
        yield query


def _query(url, sql):
    request, rows = Request(f"{url}/v1/statement", sql.encode(), {"X-Trino-User": "test"}), []
    while request:
        with urlopen(request, timeout=60) as response:
            reply = json.load(response)
        if "error" in reply:
            raise TrinoError(reply["error"]["message"])
        rows += reply.get("data", ())
        request = reply.get("nextUri")
    return rows


def _configure(folder, home, port, aws_url):
    key, secret, region = (
        os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION")
    )
    aws = f"""
        hive.metastore=glue
        hive.metastore.glue.endpoint-url={aws_url}
        hive.s3.endpoint={aws_url}
        hive.s3.path-style-access=true
        hive.s3.ssl.enabled=false
    """ + "".join(
        f"{service}.region={region} {service}.aws-access-key={key} {service}.aws-secret-key={secret} "
        for service in ("hive.metastore.glue", "hive.s3")
    )
    files = {
        "node.properties": [
            "node.environment=test",
            "node.id=only",
            *(f"node.{name}=127.0.0.1" for name in ("bind-ip", "internal-address", "external-address")),
            f"plugin.dir={folder / 'plugin'}",
        ],
        "config.properties": [
            f"http-server.http.port={port}",
            f"discovery.uri=http://127.0.0.1:{port}",
            "web-ui.enabled=false",
        ],
        "jvm.config": [
            "-Xmx2G",
            "-XX:+UseG1GC",
            "-XX:TieredStopAtLevel=1",
            "-Djdk.attach.allowAttachSelf=true",
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={folder}",
            "-Duser.timezone=UTC",
            "-Dcom.amazonaws.sdk.disableEc2Metadata=true",
            "-Daws.disableEc2Metadata=true",
        ],
        "catalog/delta.properties": ["connector.name=delta_lake", *aws.split()],
        "catalog/hive.properties": [
            "connector.name=hive",
            "hive.partition-projection-enabled=true",
            "hive.table-statistics-enabled=false",  # moto lacks the call, and Trino would wait for it forever
            *aws.split(),
        ],
    }
    (folder / "etc" / "catalog").mkdir(parents=True)
    for name, lines in files.items():
        (folder / "etc" / name).write_text("\n".join(lines))
    (folder / "plugin").mkdir()
    for plugin in ("hive", "delta-lake"):  # loading all of them takes minutes
        (folder / "plugin" / plugin).symlink_to(home / "plugin" / plugin)
