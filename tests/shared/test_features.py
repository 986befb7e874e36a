import pytest

from clickloop.config import FeaturesConfig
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
