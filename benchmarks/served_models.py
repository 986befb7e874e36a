"""Real versions of DSTN and MemoNet, and a market's log that one of them served, in its passes.

The users' histories come from the pages of the market's own incumbent.
"""

from dataclasses import dataclass

import numpy as np
import safetensors.torch

from benchmarks.world import CONFIG, STEP, World, true_kpis, true_rates
from clickloop.config import Config
from serving.auction import LOST, Floats, Ints, Placement, in_page_order, run_auction
from simulator.auction_log import AuctionLog, Rebuilder
from simulator.contenders import Version
from simulator.scorer import ModelScorer
from simulator.sheet import Sheet
from simulator.synthetic.market import Traffic
from trainer.derived import Counters
from trainer.lineup import Lineup
from trainer.manifest import weights_file
from trainer.models import build

_PAGES_A_BATCH = 50


@dataclass
class Served:
    versions: dict[str, Version]
    traffic: list[Traffic]
    logs: list[AuctionLog]

    @classmethod
    def make(
        cls, seed: int, learned: tuple[int, ...], requests: int, config: Config = CONFIG
    ) -> "Served":
        """A version for each number of requests `learned`. The first DSTN serves the rest."""
        world, lineup, versions = World.make(seed, learned[-1] + requests), Lineup(config), {}
        pages, counters = [auction.page for auction in world.auctions], Counters(config.join.window)
        for start in range(0, learned[-1], _PAGES_A_BATCH):
            scores = lineup.learn(pages[start : (end := start + _PAGES_A_BATCH)], start)
            lineup.level.add(scores.batch, scores.logits())
            files = lineup.snapshot() if end in learned else {}
            for name, blueprint in lineup.blueprints.items() if files else ():
                model, full = build(blueprint), f"{name}/{learned.index(end) + 1}"
                model.load(safetensors.torch.load(b"".join(files[weights_file(name)])))
                versions[full] = Version(full, ModelScorer(model))
        counters.derive(pages[: learned[-1]])
        rebuild = Rebuilder(lineup.blueprints["dstn"].fields, counters)
        served = cls(
            versions,
            world.traffic[learned[-1] // STEP :],
            list(rebuild(world.auctions[learned[-1] :])),
        )
        served._serve(versions["dstn/1"], np.random.default_rng(seed))
        return served

    def _serve(self, champion: Version, random: np.random.Generator) -> None:
        champion.memo = {}  # so that a replay need not work out the same scores again
        for log in self.logs:
            _run(champion, log)
        rates = true_rates(self.traffic, np.concatenate([log.slots for log in self.logs]))
        labels = (random.random(len(rates)) < rates).astype(np.int64)
        for log in self.logs:
            log.labels, labels = labels[: len(log.slots)], labels[len(log.slots) :]

    def true_kpis(self, slots: list[np.ndarray], prices: list[np.ndarray]) -> dict[str, float]:
        return true_kpis(
            self.traffic, Placement(np.concatenate(slots), np.concatenate(prices), None)
        )


def _run(champion: Version, log: AuctionLog) -> None:
    """Puts the champion's pages and scores in the log."""
    sheet, bids, passes = Sheet(log, np.zeros(len(log.times))), log.requests.bids, []

    def score(slots: Ints) -> Floats:
        rows, waiting = sheet.rows_beneath(in_page_order(bids, slots)), slots == LOST
        passes.append(passes[-1].copy() if passes else np.empty(len(slots)))
        passes[-1][waiting] = sheet.pctrs(champion)[rows[waiting]]
        return passes[-1][waiting]

    placement = run_auction(CONFIG.auction, bids, score, CONFIG.auction.passes)
    log.slots, log.prices, log.pctrs = placement.slots, placement.prices, np.array(passes)
    log.shown = in_page_order(bids, log.slots)
