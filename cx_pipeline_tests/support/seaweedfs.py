"""A real S3 server on loopback, whose listings differ from moto's."""

import json
import os
from contextlib import contextmanager, suppress

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from cx_pipeline_tests.support.conda import conda_prefix
from cx_pipeline_tests.support.servers import free_port, running, wait_until

SEAWEEDFS_BUCKET = "tests"


@contextmanager
def seaweedfs_server(folder):
    keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "s3.config": folder / "s3.json"}
    options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 50, "s3.port.iceberg": 0}
    command = [conda_prefix("seaweedfs", "seaweedfs") / "bin/weed", "server", "-s3", "-volume.preStopSeconds=0"]
    url = f"http://127.0.0.1:{ports['s3.port']}"

    def is_ready():
        with suppress(BotoCoreError, ClientError):
            return boto3.client("s3", endpoint_url=url).create_bucket(Bucket=SEAWEEDFS_BUCKET)

    with running([*command, *(f"-{name}={value}" for name, value in options.items())], cwd=folder):
        wait_until(is_ready, "SeaweedFS")
        yield url
