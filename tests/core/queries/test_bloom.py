import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedxai_core.queries.bloom import BloomTable

KEYS = st.tuples(*[st.integers(0, 4)] * 3)
VALUES = st.floats(1e-20, 1e9) | st.floats(-1e9, -1e-20) | st.just(0.0)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=20), min_size=1, max_size=6))
def test_a_sum_of_tables_lists_every_key_with_its_sum(parties):
    table = BloomTable(cells=200, key_length=3, value_count=1)
    filled = [table.fill({key: np.array([v]) for key, v in party.items()}) for party in parties]
    total = np.sum(filled, axis=0)
    assert (total == np.rint(total)).all()
    entries = table.peel(total)
    assert set(entries) == set().union(*parties)
    for key, entry in entries.items():
        values = [party[key] for party in parties if key in party]
        assert entry.times == len(values)
        assert abs(entry.values[0] - sum(values)) <= 1e-11 * max(map(abs, values))


def test_a_crowded_table_peels_and_an_overfull_one_says_so():
    entries = {(i // 30, i % 30): np.array([float(i)]) for i in range(600)}
    crowded, overfull = BloomTable(220, 2, 1), BloomTable(150, 2, 1)
    peeled = crowded.peel(crowded.fill(entries))
    assert {key: entry.values[0] for key, entry in peeled.items()} == entries
    assert overfull.peel(overfull.fill(entries)) is None


def test_a_table_that_nobody_filled_does_not_peel():
    table = BloomTable(10, 2, 1)
    assert table.peel(np.random.default_rng(0).integers(-3, 4, table.shape).astype(float)) is None
