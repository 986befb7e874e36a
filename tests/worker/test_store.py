from stream.store import Store


def test_every_key_outlives_reopening_and_compaction(tmp_path):
    for large in (False, True):
        folder, expected = tmp_path / str(large), {}
        for number in range(12):
            store = Store(folder, "topic", 100, large)
            if store.position:
                store._db.compact_range(None, None)
            assert (store.position, dict(store.items())) == (number, expected)
            expected[b"%d" % number] = bytes(5000)
            store.write([(b"%d" % number, bytes(5000))], number + 1)
            store.close()


def test_a_copy_that_is_ahead_of_its_topic_is_thrown_away(tmp_path):
    store = Store(tmp_path, "topic", 100, False)
    store.write([(b"key", b"value")], 50)
    store.close()
    store = Store(tmp_path, "topic", 49, False)
    assert (store.position, store.get(b"key")) == (0, None)
