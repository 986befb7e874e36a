"""Stored samples of every versioned format, which each later release must open.

Never rewrite a sample. For a new format, add one beside the old, which must still pass.
"""

import shutil
from pathlib import Path

import msgpack
import msgspec
import numpy as np
import pytest

from clickloop.bundle import unbundled
from clickloop.history import History
from clickloop.records import Auction, Page, Reject, Tick
from serving.ranker import Ranker
from serving.unsent import Unsent
from simulator.auction_log import Rebuilder
from simulator.logbook import Logbook
from simulator.synthetic.scoreboard import Scoreboard
from stream.adapter.reshaper import read_progress
from stream.intake import Intake
from stream.partition import Partition
from trainer.explain import explain
from trainer.manifest import SAMPLE
from trainer.models import load
from trainer.registry import Registry
from trainer.sample import Sample
from trainer.training import Training

SAMPLES = Path(__file__).parent / "samples"
TOPICS = msgpack.unpackb((SAMPLES / "topics-1.msgpack").read_bytes(), strict_map_key=False)
"""Records by topic: in a list, or by key if the topic is compacted."""
BUNDLED = msgpack.unpackb((SAMPLES / "topics-2.msgpack").read_bytes())

T0 = 1_700_000_000_000


@pytest.fixture
def stored(folder):
    shutil.copy(SAMPLES / "clickloop.toml", folder.path)
    shutil.copytree(SAMPLES / "home-1", folder.config.home)
    return folder.config


def read(records, kind):
    return [msgspec.msgpack.decode(record, type=kind) for record in records]


class Table(dict):
    def items(self, start=b""):
        return sorted(item for item in super().items() if item[0] >= start)


def test_the_topics(stored):
    first, second, tick = read(TOPICS["examples"], Page | Tick)
    assert first.readable()["ads"] == [{"ad_id": "a", "clicked": 0}, {"ad_id": "b", "clicked": 1}]
    assert (second.time, second.clicked_ids, second.unclicked_ids) == (T0 + 60_000, ["b"], ["a"])
    assert tick.flow == "running"
    assert list(unbundled(TOPICS["examples"])) == [first, second]
    logbook = Logbook(stored.auction, Rebuilder()(read(TOPICS["auctions"], Auction | Tick)[:2]))
    assert (logbook.requests, logbook.candidates, logbook.rerun_error) == (2, 6, 0)
    assert read(TOPICS["rejects"], Reject)[0].data == b"junk"
    assert read(TOPICS["histories"].values(), History)[0].clicked.ad_ids == ("a", "b")
    assert read_progress(TOPICS["adapter"]).lanes[0].position == 3


def test_the_join_goes_on_from_its_changelog(stored):
    tables = Table(TOPICS["changelog"]), Table(TOPICS["histories"])
    partition = Partition(stored.join, Intake(stored, "msgpack"), *tables, 10)
    assert partition.progress.sequence == 2 and partition.join.drain(T0 + 10**7)
    (page,) = unbundled(value for _, value in partition.emit().examples)
    assert (page.request_id, page.sequence, page.labels) == ("r3", 3, b"\1\0")
    assert (page.clicked_ids, page.unclicked_ids, page.slots) == (["b"], ["a", "b", "a"], b"\0\1")


def test_bundles(stored):
    pages, auctions = (list(unbundled(BUNDLED[topic])) for topic in ("examples", "auctions"))
    assert pages == [auction.page for auction in auctions]
    assert [(page.request_id, page.sequence) for page in pages] == [("0", 1), ("1", 2), ("2", 3)]
    assert [page.labels for page in pages] == [b"\0\0", b"\0\1", b"\0\0"]
    assert (pages[2].clicked_ids, pages[2].unclicked_ids) == (["b"], ["a", "a", "b"])
    assert msgpack.unpackb(auctions[2].impression)["request_id"] == "2"


def test_the_join_goes_on_from_packed_and_loose_segments(stored):
    tables = Table(BUNDLED["changelog"]), Table(BUNDLED["histories"])
    partition = Partition(stored.join, Intake(stored, "msgpack"), *tables, 10)
    assert partition.join.drain(T0 + 10**7)
    auctions = list(unbundled(value for _, value in partition.emit().auctions))
    sent = [msgpack.unpackb(auction.impression)["request_id"] for auction in auctions]
    assert sent == [auction.page.request_id for auction in auctions] == [*map(str, range(3, 31))]
    assert all(auction.page.clicked_ids == ["b"] for auction in auctions[:-1])


def test_what_a_server_left_unsent(tmp_path):
    (found,) = Unsent.abandoned(shutil.copytree(SAMPLES / "unsent-1", tmp_path / "unsent"))
    assert list(found.backlog) == [(0, b"u1", b"a page"), (1, b"u1", b"a click")]
    found.close()


def test_the_registrys_documents(stored):
    registry = Registry(stored)
    assert (registry.pointer().champion, registry.orders().serial) == ("memonet/1", 1)
    assert registry.verdicts(1)[0].canary.measured["rpm"].high == 0.03
    assert Scoreboard.read(stored.home).shifted == 1000


@pytest.mark.parametrize("number", [1, 2])
def test_a_version_serves_the_same_scores_and_trains_on(folder, number):
    shutil.copy(SAMPLES / "clickloop.toml", folder.path)
    shutil.copytree(SAMPLES / f"home-{number}", (stored := folder.config).home)
    registry = Registry(stored)
    manifest = registry.manifest(1)
    sample = msgspec.msgpack.decode(registry.file(manifest, SAMPLE), type=Sample)
    assert len(explain(load(registry, manifest, "dstn"), sample).fields) == 17 + number
    training = Training(stored, registry)
    assert training.examples == 1200
    assert np.isfinite(training.lineup.learn(sample.pages, 1200).logits()).all()
    expected = msgspec.json.decode((SAMPLES / f"scores-{number}.json").read_bytes())
    for name, pctrs in expected["pctrs"].items():
        registry.order(name, pinned=True)
        ranker = Ranker(stored, lambda user_id: TOPICS["histories"][user_id.encode()])
        scores = ranker.score(expected["request"]).candidates
        assert [ad.pctr for ad in scores] == pytest.approx(pctrs, rel=1e-4)
