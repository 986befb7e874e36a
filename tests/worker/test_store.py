from clickloop.store import Store


def opened(folder, end, large=False):
    store = Store(folder, large)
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
