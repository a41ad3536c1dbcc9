"""Keeps tests and benchmarks on this machine, away from the user's own AWS account, settings and Dagster history."""

import os
import sys
from pathlib import Path

COMMAND = Path(sys.executable).with_name("cx-pipeline")


def isolate(s3_url: str = "http://127.0.0.1:9") -> None:
    """Nothing listens at the default address."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "CX_", "DAGSTER_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="test-key-id",
        AWS_SECRET_ACCESS_KEY="test-secret-key",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=s3_url,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        DAGSTER_DISABLE_TELEMETRY="1",
        NO_PROXY="127.0.0.1,localhost",
    )
