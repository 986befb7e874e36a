import random

import pytest

from clickloop.store import Store


def opened(folder, end, large=False, held=0):
    store = Store(folder, large, held)
    store.follow("topic", [end])
    return store


def test_every_key_outlives_reopening_and_compaction(tmp_path):
    for large in (False, True):
        folder, expected = tmp_path / str(large), {}
        for number in range(12):
            store = opened(folder, 100, large)
            if number:
                store._db.compact_range(None, None)
            assert (store.positions, dict(store.items())) == ([number], expected)
            expected[b"%d" % number] = bytes(5000)
            store.write([(b"%d" % number, bytes(5000))], [number + 1])
            store.close()


def test_a_copy_that_is_ahead_of_its_topic_is_thrown_away(tmp_path):
    store = opened(tmp_path, 100)
    store.write([(b"key", b"value")], [50])
    store.close()
    store = opened(tmp_path, 49)
    assert (store.positions, store.get(b"key")) == ([0], None)


@pytest.mark.parametrize(("large", "held"), [(False, 6), (True, 40)])
def test_held_writes_are_read_back_and_a_crash_leaves_an_earlier_commit(tmp_path, large, held):
    draw, states = random.Random(0), [{}]
    store, crashes = opened(tmp_path, 1000, large, held), 0
    for _ in range(300):
        writes = {b"%d" % draw.randrange(12): draw.choice([None, draw.randbytes(4)]) for _ in "ab"}
        states.append({key: value for key, value in (states[-1] | writes).items() if value})
        store.write(writes.items(), [len(states) - 1])
        assert all(store.get(b"%d" % n) == states[-1].get(b"%d" % n) for n in range(12))
        assert dict(store.items()).items() <= states[-1].items()
        if draw.random() < 0.1:
            crashed = draw.random() < 0.5
            (store._db if crashed else store).close()
            store = opened(tmp_path, 1000, large, held)
            assert crashed or store.positions == [len(states) - 1]
            crashes += store.positions != [len(states) - 1]
            del states[store.positions[0] + 1 :]
            assert dict(store.items()) == states[-1]
    assert crashes
