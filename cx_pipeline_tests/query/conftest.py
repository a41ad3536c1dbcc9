import json

import pytest


@pytest.fixture
def ask(cli):
    """The rows that a command prints, which must succeed."""

    def run(*arguments):
        outcome = cli(*arguments, "--format", "json")
        assert outcome.code == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    return run
