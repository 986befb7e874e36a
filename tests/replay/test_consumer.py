"""The replay consumer, on real Kafka."""

import json
from contextlib import closing

from clickloop.reader import PageReader, read_to_end
from clickloop.records import Auction
from simulator.trials.auction_topic import reader_from_now
from tests.support.site import until


def test_one_verdict_for_each_version_across_kill_9_and_however_fast_they_come(site):
    registry = site.for_market()
    site.set(train__publish_examples=2000, replay__requests=1000)
    site.set(auction__squash=0)  # bids alone rank, so a successor costs nothing and is promoted
    site.run("market", "--requests", 8000, "--out", "logs")
    site.run("feed", "logs/impressions.jsonl", "--clicks", "logs/clicks.jsonl")
    site.worker()
    pages = site.pages()
    site.set(train__keep=20)
    site.run("train", "--drain")
    site.run("models", "promote", "memonet/1")
    versions, folder = registry.versions(), site.config.home / "registry/manifests"
    late = {path: path.read_bytes() for path in sorted(folder.iterdir())[2:]}
    for path in late:
        path.unlink()
    for version, path in enumerate(list(late)[:2], 3):  # killed in a trial, and just after one
        replay = site.start("clickloop", "replay")
        until(
            lambda version=version: (
                registry.pointer().judging if version == 3 else registry.judged()
            )
        )
        replay.process.kill()
        replay.process.wait()
        path.write_bytes(late[path])
    for path, data in late.items():
        path.write_bytes(data)
    site.run("replay", "--drain")
    verdicts = [verdict for version in versions for verdict in registry.verdicts(version)]
    announced = [
        json.loads(m.value()) for m in read_to_end(site.kafka, site.kafka.topic("verdicts"))
    ]
    names = sorted(name for manifest in registry.manifests() for name in manifest.names())
    assert sorted(v.model for v in verdicts) == sorted(v["model"] for v in announced) == names
    assert sum(v.verdict == "superseded" for v in verdicts) >= len(versions)
    assert registry.pointer().champion == [v.model for v in verdicts if v.verdict == "promote"][-1]

    # By hand, verdicts are still given, but the champion stays.
    last = max(
        v.model for v in verdicts if v.verdict == "promote" and v.model.startswith("memonet")
    )
    site.run("models", "promote", "memonet/1")
    site.set(replay__promotion="manual")
    (site.config.home / f"registry/verdicts/{int(last[8:]):06}.json").unlink()
    site.run("replay", "--drain")
    assert "promote" in [verdict.verdict for verdict in registry.verdicts(int(last[8:]))]
    assert registry.pointer().champion == "memonet/1"

    # The topic answers what-ifs too, on the requests that a version has not learned.
    options = ["--model", "memonet/5", "--until", pages[6000].time]
    found = site.json("whatif", "--since", pages[1000].time, *options)
    assert found["requests"] == 6000 - registry.manifest(5).position.pages
    assert found["fidelity"]["rerun_error"] == 0


def test_a_canary_that_starts_after_a_feed_has_ended_does_not_wait_for_pages(site):
    site.for_market()
    site.run("market", "--requests", 200, "--out", "logs")
    site.run("feed", "logs/impressions.jsonl", "--clicks", "logs/clicks.jsonl")
    site.worker()
    with closing(PageReader(site.kafka, Auction, {})) as whole:
        until(lambda: not whole.read() and whole.feed_ended)
    with closing(reader_from_now(site.kafka)) as reader:
        pages = []
        until(lambda: pages.extend(reader.read()) or reader.feed_ended, 20)
    assert not pages
