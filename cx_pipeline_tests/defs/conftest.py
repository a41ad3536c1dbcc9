import dagster as dg
import pytest


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def persistent_instance():
    with dg.instance_for_test() as instance:
        yield instance
