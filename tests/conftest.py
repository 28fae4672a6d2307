import os
import shutil
from pathlib import Path

# Tests run side by side, and many start several processes.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    if not os.environ.get("FEDXAI_DATA"):
        pytest.skip("FEDXAI_DATA does not name the folder of public data sets")
    return Path(os.environ["FEDXAI_DATA"])


@pytest.fixture(scope="session")
def tool():
    """Finds a program. Where it is missing, a test skips, but fails in CI."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def postgres(tool):
    """A PostgreSQL server of the tests' own. `postgres.database()` is the URL of a new database."""
    from tests.postgres import Server

    with Server(tool) as server:
        yield server
