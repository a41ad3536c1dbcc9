import json

import pytest

from cx_pipeline.storage import open_store


@pytest.fixture
def crawl(cli, tmp_path):
    """Writes files, crawls them, and returns the tables by name, each with its columns as one `schema` text."""

    def run(files, *options, at=str(tmp_path / "data"), code=0):
        for key, content in files.items():
            open_store(at).write(key, content.encode() if isinstance(content, str) else content)
        outcome = cli("crawl", at, "--format", "json", *options)
        assert outcome.code == code, outcome.err
        return {
            table["table"]: table | {"schema": " ".join(f"{c['name']}:{c['type']}" for c in table["columns"])}
            for table in map(json.loads, outcome.out.splitlines())
        }

    return run
