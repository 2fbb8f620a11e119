import sys
from pathlib import Path

import pytest
from drives import record
from live_graph import RIG_DRIVE, Graph

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))


@pytest.fixture(scope="session")
def rig_drive(tmp_path_factory):
    """A short recording with the images that the viewers show. Read only."""
    return record(tmp_path_factory.mktemp("rig") / "drive", RIG_DRIVE)


@pytest.fixture
def graph():
    with Graph() as node:
        yield node
