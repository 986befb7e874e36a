"""Random pages of a given shape, packed as the join packs them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clickloop.config import Config, FeaturesConfig
from clickloop.features import VALUE_BITS, Fields, field_tag
from trainer.blueprint import Blueprint


@dataclass(slots=True)
class RandomPage:
    context: bytes
    ads: bytes
    slots: bytes
    labels: bytes
    clicked: bytes
    unclicked: bytes


@dataclass(frozen=True)
class Shape:
    context_fields: int
    ad_fields: int
    embedding: int = 10
    ads: int = 4  # on a page
    history: int = 0  # clicked ads, and as many unclicked, on average

    def blueprint(self, name: str = "dnn", **settings: Any) -> Blueprint:
        features = FeaturesConfig(
            {f"c{n}": "category" for n in range(1, self.context_fields)},
            {f"a{n}": "category" for n in range(1, self.ad_fields)},
        )
        config = Config(models={name: {"embedding": self.embedding, **settings}})
        return Blueprint(Fields.of(features), config.model_named(name), 1)

    def pages(self, count: int, seed: int = 0) -> list[RandomPage]:
        """Values follow Zipf's law, over vocabularies of from ten to a million."""
        random, fields = np.random.default_rng(seed), self.blueprint().fields

        def draw(names: tuple[str, ...], size: int) -> np.ndarray:
            tags = np.array([field_tag(name) << VALUE_BITS for name in names], np.uint64)
            vocabularies = 10 ** (1 + np.arange(len(names))[::-1] % 6)
            values = (random.zipf(1.2, (size, len(names))) % vocabularies).astype(np.uint64)
            return tags | (values + tags) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)

        contexts, ads = draw(fields.context, count), draw(fields.ad, 2**16)
        rates = 0.02 + 0.3 * (np.unique(ads[:, -1], return_inverse=True)[1] % 2)
        pages = []
        for context in contexts:
            shown = random.integers(len(ads), size=self.ads)
            labels = (random.random(self.ads) < rates[shown]).tobytes()
            lengths = random.binomial(2 * self.history, 0.5, 2)
            past = [ads[random.integers(len(ads), size=n)].tobytes() for n in lengths]
            slots = bytes(range(self.ads))
            pages.append(RandomPage(context.tobytes(), ads[shown].tobytes(), slots, labels, *past))
        return pages


PAPER_SHAPES = {"dstn": Shape(15, 12, history=3), "memonet": Shape(20, 19)}
"""About those of the papers' data: Avito's 27 fields with 6 auxiliary ads, and Criteo's 39."""
