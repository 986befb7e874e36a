import random

import msgspec
import pytest

from clickloop.ads import AdHasher
from clickloop.config import FeaturesConfig
from clickloop.events import Ad
from clickloop.features import Fields, Hasher
from stream.placement import murmur2


def ids(kind, value):
    return Hasher(Fields.of(FeaturesConfig(ad={"x": kind})).ad)("a", {"x": value})[8:]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("category", 7, "7"),
        ("category", 7.0, "7"),
        ("category", True, "TRUE"),
        ("category", None, float("nan")),
        ("number", 4, "7.9"),
        ("set", ["b", "a", "b"], ["a", "b"]),
        ("set", [], None),
        ("text", "Red, SHOES!", "red shoes"),
    ],
)
def test_values_that_mean_the_same_get_the_same_ids(kind, first, second):
    assert ids(kind, first) == ids(kind, second)


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("category", "007", 7),
        ("category", None, "None"),
        ("category", 2**63 + 1, 2**63 + 2),
        ("number", 4, 8),
        ("number", 4, -4),
        ("number", 0, None),
        ("text", "red shoes", "shoes red"),
    ],
)
def test_other_values_get_other_ids(kind, first, second):
    assert ids(kind, first) != ids(kind, second)


def test_ids_are_those_that_stored_state_and_versions_hold():
    assert ids("category", "shoes").hex() == "68996f00e523bfd0"


def test_murmur2_is_javas():
    """Against values that Kafka's own `Utils.murmur2` gave."""
    assert [murmur2(key) for key in (b"", b"a", b"user-12", b"\xff\xfe\xfd\xfc\xfb")] == [
        275646681,
        584102524,
        408400230,
        524068735,
    ]


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_remembered_ads_get_the_ids_that_they_would_afresh(encoding):
    fields, draw = ("ad.ad_id:category", "ad.size:category"), random.Random(0)
    remembering, afresh = AdHasher(fields, encoding), Hasher(fields)
    encode, choices = getattr(msgspec, encoding).encode, [None, {}, {"size": 1}, {"size": 2}]
    for _ in range(200):
        ids = draw.choices([-1, -2, 5, "5", 2**61 + 4, "a"], k=draw.randrange(5))
        features = draw.choices(choices, k=len(ids))
        ads = [
            Ad(ad_id) if own is None else Ad(ad_id, msgspec.Raw(encode(own)))
            for ad_id, own in zip(ids, features, strict=True)
        ]
        texts = tuple(map(str, ids))
        assert remembering(ads) == (texts, tuple(map(afresh, texts, [f or {} for f in features])))
