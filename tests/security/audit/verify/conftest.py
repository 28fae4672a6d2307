from contextlib import closing

import pytest

from tests.security.audit.verify.history import History
from tests.security.harness import EXACT, Group, some_rows


@pytest.fixture
def history(make_group):
    """Four clients that have done nothing yet."""
    return History(make_group(4))


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Three jobs of five entries each: two private ones, then an exact one. Not to be changed."""
    with closing(Group(tmp_path_factory.mktemp("past"), [some_rows(20)] * 4)) as group:
        history = History(group)
        history.job("first")
        history.job("second")
        history.job("third", EXACT)
        yield history
