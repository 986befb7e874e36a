"""Pages that are packed when they open, and the records that they leave in."""

import random

import msgpack
import pytest

from clickloop.bundle import unbundle, unbundled
from clickloop.events import CLICKS, FORGET_MARKER, PAGES
from clickloop.topics import MAX_MESSAGE_BYTES
from stream.segments import Packed, decode_segment
from tests.support.bench import Bench
from tests.support.traffic import T0, click, page


def backlog(**more):
    """A hundred open pages of two users, of which no checkpoint has yet heard."""
    bench = Bench(grace=0)
    bench.send(PAGES, *(page(n, "uv"[n % 2], n, "a", **more) for n in range(102)))
    bench.send(CLICKS, click(7, "v", 99, "a"), click(7, "v", 100, "a"), click(7, "v", 101, "a"))
    return bench


def closed(bench):
    assert bench.partition.join.drain(T0 + 1000)
    return [value for _, value in bench.partition.emit().auctions]


@pytest.mark.parametrize("restart", [False, True])
def test_a_pack_leaves_as_it_was_saved(restart, monkeypatch):
    bench = backlog()
    bench.commit()
    segment = decode_segment(next(v for k, v in bench.changelog.items(b"segment/")))
    assert isinstance(segment, Packed) and len(segment.numbers) == 100
    if restart:
        bench.restart()
    monkeypatch.setattr(Packed, "bulk", pytest.fail)
    records = closed(bench)
    assert segment.pack.impressions in records[0]
    pages = [auction.page for auction in unbundled(records)]
    assert [own.sequence for own in pages] == list(range(1, 103))
    assert [own.request_id for own in pages if any(own.labels)] == ["7"]


def test_a_pack_that_has_begun_to_close_waits_for_the_rest_or_for_the_commit():
    bench = backlog()
    join, emit = bench.partition.join, bench.partition.emit
    join.advance(T0 + 50 + bench.config.window)
    assert len(join.finished) == 50 and not emit(least=3).examples
    join.advance(T0 + 60 + bench.config.window)
    bench.commit()
    assert [own.sequence for own in bench.pages] == list(range(1, 61))


@pytest.mark.parametrize("saved_first", [False, True])
def test_a_forgotten_user_is_taken_out_of_a_pack(saved_first):
    bench = backlog()
    if saved_first:
        bench.commit()
    bench.send(PAGES, FORGET_MARKER + b"u")
    bench.commit()
    bench.restart()
    auctions = list(unbundled(closed(bench)))
    assert [auction.page.user_id for auction in auctions] == ["v"] * 51
    assert {msgpack.unpackb(auction.impression)["user_id"] for auction in auctions} == {"v"}


def test_the_largest_pages_fit_in_messages():
    bench = backlog(padding=random.Random(0).randbytes(990_000))
    bench.commit()
    records = closed(bench)
    assert max(map(len, [*records, *bench.changelog.values()])) < MAX_MESSAGE_BYTES / 4
    assert len(list(unbundled(records))) == 102


def test_a_damaged_bundle_is_refused():
    record = closed(backlog())[0]
    with pytest.raises(ValueError, match="LZ4"):
        unbundle(record.replace(b"\x04\x22\x4d\x18", b"junk"))


def test_bad_pages_among_many_keep_their_own_reasons_and_origins():
    bench, pages = Bench(), [page(n, "u", n, "a") for n in range(250)]
    pages[0], pages[99]["time"], pages[100]["ads"], pages[249]["time"] = b"", 1, 1, T0 * 1000
    bench.send(PAGES, *pages)
    bench.end(T0 + 250)
    reasons = {reject.origin.partition("@")[2]: reject.reason for reject in bench.rejects}
    expected = {"0": "empty", "99": "1973", "100": "ads", "249": "future"}
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[offset] for offset, words in expected.items())
    assert len(bench.pages) == 246
