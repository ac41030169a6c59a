import os
import sys

import pytest

from tests.cli.shell import stepwell
from tests.support.fleet import Fleet


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch):
    """Commands read the environment, and put the project on the import path."""
    for name in list(os.environ):
        if name.startswith(("STEPWELL_", "OPENAI_", "ANTHROPIC_", "FLOWER_")) or "COLOR" in name:
            monkeypatch.delenv(name)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def project(tmp_path):
    """A new user's folder, after `stepwell init`."""
    stepwell(tmp_path, "init")
    return tmp_path


@pytest.fixture(scope="module")
def desk(redis_server, tmp_path_factory):
    """One worker on a configured Redis, serving `tests.cli.desk`."""
    with Fleet(tmp_path_factory.mktemp("desk"), redis_server, "tests.cli.desk") as fleet:
        fleet.start_worker()
        yield fleet
