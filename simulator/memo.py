"""One model's scores, filed under all that it read to give them.

So scores that were worked out elsewhere can only be used where the model would give them again.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from serving.auction import Floats, Ints
from simulator.auction_log import AuctionLog

Memo = dict[bytes, bytes]
"""From a request's fingerprint and the places of the ads above, to its candidates' scores."""


def recall(
    memo: Memo, log: AuctionLog, chosen: Ints, above: Ints, score: Callable[[Ints, Ints], Floats]
) -> Floats:
    """Scores, and files, only what is missing.

    `chosen` are all the candidates of some requests, each of which has as many ads `above`.
    """
    if not len(chosen):
        return np.empty(0)
    bids = log.requests.bids
    requests, sizes = np.unique(bids.requests()[chosen], return_counts=True)
    above = above.reshape(len(requests), len(above) // len(requests))
    places = (above - bids.starts[requests, None]).astype("<i4")
    keys = [log.fingerprints[r] + own.tobytes() for r, own in zip(requests, places, strict=True)]
    missing = np.array([key not in memo for key in keys])
    if missing.any():
        scores = score(chosen[missing.repeat(sizes)], above[missing].ravel()).astype("<f8")
        spans = pairwise([0, *sizes[missing].cumsum().tolist()])
        for number, (start, end) in zip(np.flatnonzero(missing), spans, strict=True):
            memo[keys[number]] = scores[start:end].tobytes()
    return np.frombuffer(bytearray().join([memo[key] for key in keys]), "<f8")
