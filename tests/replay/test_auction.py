import numpy as np
import pytest

from clickloop.config import AuctionConfig
from serving.auction import LOST, Bids, run_auction


def auction(bids, pctrs, floors=None, **settings):
    floors = np.zeros(len(bids)) if floors is None else np.array(floors, float)
    offers = Bids(np.array([0, len(bids)]), np.array(bids, float), floors)
    slots, prices, _ = run_auction(AuctionConfig(**settings), offers, lambda _: np.array(pctrs))
    return slots.tolist(), pytest.approx(prices.tolist())


def test_ads_rank_by_score_and_pay_what_beats_the_next():
    assert auction([1, 2, 4], [0.1, 0.1, 0.01], mainline_slots=1) == ([1, 0, LOST], [0.4, 1, 0])


def test_ties_go_to_the_earlier_id():
    assert auction([1, 1], [0.1, 0.1]) == ([0, 1], [1, 0])


def test_an_ad_under_the_mainline_reserve_goes_to_the_sidebar():
    result = auction([3, 1, 0.8, 0.1], [0.1] * 4, mainline_reserve=0.2, reserve=0.05)
    assert result == ([0, 3, LOST, LOST], [2, 0.8, 0, 0])


def test_ads_under_the_reserve_or_their_floor_neither_win_nor_set_a_price():
    result = auction([3, 2, 0.4], [0.1] * 3, floors=[0, 2.5, 0], reserve=0.05)
    assert result == ([0, LOST, LOST], [0.5, 0, 0])


def test_squash_weakens_the_click_rate():
    assert auction([1, 3], [0.16, 0.04], squash=0.5) == ([1, 0], [0, 2])


def test_the_second_pass_scores_the_rest_beneath_the_winner():
    seen = []

    def score(slots):
        seen.append(slots.tolist())
        return np.array([0.3, 0.2, 0.1] if len(seen) == 1 else [0.05, 0.1])

    bids = Bids(np.array([0, 3]), np.ones(3), np.zeros(3))
    slots, prices, _ = run_auction(AuctionConfig(), bids, score, passes=2)
    assert seen == [[LOST] * 3, [0, LOST, LOST]]
    assert (slots.tolist(), prices.tolist()) == ([0, 2, 1], pytest.approx([2 / 3, 0, 0.5]))


@pytest.mark.parametrize("seed", range(20))
def test_prices_lie_between_floor_and_bid_and_a_higher_bid_never_loses_a_slot(seed):
    random = np.random.default_rng(seed)
    starts = np.append(0, random.integers(0, 9, 200).cumsum())
    amounts, floors, pctrs = random.random((3, starts[-1])).round(1) * [[2], [0.5], [0.3]]
    config = AuctionConfig(2, 2, random.choice([0, 0.5, 1]), *random.choice([0, 0.05, 0.2], 2))
    bids = Bids(starts, amounts, floors)
    before = run_auction(config, bids, lambda _: pctrs)
    won = before.slots != LOST
    assert won.any()
    assert ((floors <= before.prices) & (before.prices <= amounts))[won].all()
    assert len(set(zip(bids.requests()[won], before.slots[won], strict=True))) == won.sum()
    raised = np.isin(np.arange(len(amounts)), starts)
    after = run_auction(config, bids._replace(bids=amounts + raised * 0.3), lambda _: pctrs)
    assert ((after.slots >= 0) & (after.slots <= before.slots))[won & raised].all()
