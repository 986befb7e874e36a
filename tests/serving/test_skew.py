"""What the server saw and did, beside what training and replay make of its log."""

import time

import numpy as np
import torch

from clickloop.producer import Producer
from simulator.auction_log import Rebuilder
from simulator.contenders import Logged, Version, newest_counters
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import Setting
from simulator.synthetic.live import Client, LiveMarket
from simulator.synthetic.market import Market
from simulator.trials.auction_topic import auctions_between
from tests.support.client import Server
from tests.support.site import until
from trainer.batch import Collator
from trainer.derived import Counters
from trainer.logits import probabilities


def test_training_and_replay_compute_what_was_served(site, stock):
    registry = stock(site)
    site.set(join__window="2s", join__grace="100ms", join__quiet="300ms")
    config, market, served = site.config, Market(0, users=2000), []
    site.worker()
    server = Server(site).ready()
    users = {f"u{n}" for n in range(200)}
    for round_ in range(3):  # of the same users, whose histories settle in between
        asked = market.requests(market.traffic(200))
        served += (
            pages := [
                server.ok("/rank", r | {"user_id": u}) for r, u in zip(asked, users, strict=True)
            ]
        )
        for page in pages[round_::3]:
            server.ok(
                "/click", page | {"ad_id": page["ads"][-1]["ad_id"], "time": page["time"] + 1}
            )

        def settled(page, pages=pages, round_=round_):
            past = server.ok(f"/users/{page['user_id']}/history")
            lists = past["clicked"] if page in pages[round_::3] else past["unclicked"]
            return not page["ads"] or any(ad["time"] >= page["time"] for ad in lists)

        until(lambda pages=pages: all(map(settled, pages)))
    Producer(config).end_feed(int(time.time() * 1000))
    served = {page["request_id"]: page for page in served}
    pages, manifest = site.pages(), registry.manifest(3)
    assert len(pages) == 600 and sum(bool(page.clicked) for page in pages) > 150

    # The trainer's counters are its own, and quite unlike those of the version that served.
    version = Version.load(registry, manifest, "dstn/3")
    model = version.scorer.model
    batch = Collator(model.blueprint)(pages, Counters(config.join.window).derive(pages))
    with torch.no_grad():
        learned = probabilities(model(batch.map(torch.from_numpy)).numpy())
    online = [ad for page in pages for ad in served[page.request_id]["ads"]]
    np.testing.assert_allclose(learned, [ad["pctr"] for ad in online], rtol=1e-4)

    rebuild = Rebuilder(manifest.fields, newest_counters(registry, [manifest], config.join.window))
    logbook = Logbook(config.auction, rebuild(auctions_between(site.kafka, 0, 2**62)))
    assert (logbook.requests, logbook.rerun_error) == (600, 0)
    for again in Replay(logbook, Logged(), version, "stacked").pages(Setting(challenger=True)):
        assert np.array_equal(again.slots, again.log.slots)
        np.testing.assert_allclose(again.prices, np.nan_to_num(again.log.prices), rtol=1e-4)


def test_a_canary_settles_a_verdict_that_replay_must_withhold(site, stock):
    """The champion is the users' own flat score, which never shows the ads that bid little."""
    registry = stock(site, None)
    for version in (1, 2, 3):
        registry.folder.delete(f"manifests/{version:06}.json")
    site.set(join__window="1s", join__grace="100ms", join__quiet="300ms", serve__canary=0.4)
    site.set(replay__requests=2000, replay__canary_requests=1200, auction__sidebar_slots=0)
    site.worker()
    site.start("clickloop", "replay")
    server = Server(site).ready()
    live = LiveMarket(site.config, Market(0, candidates=30), Client(site.config).post)
    until(lambda: live.play(250) and registry.judged(), 150)
    [verdict] = [verdict for verdict in registry.verdicts(4) if verdict.canary]
    canary = verdict.canary
    assert verdict.verdict == "promote" and verdict.evidence.unsupported < 0.05
    assert (
        canary.requests >= 1200
        and 0.3 < canary.requests / (canary.requests + canary.control_requests) < 0.5
    )
    assert canary.measured["cy"].low > 0 and canary.predicted["cy"].low > 0
    until(lambda: server.metric("version", role="canary") == 0 and registry.pointer().champion)
    assert until(lambda: live.play(100).model == verdict.model)
    site.run("report")
    report = (site.config.home / "report.html").read_text()
    assert 'id="canaries"' in report and f"{canary.measured['rpm'].value:+.1%}" in report
