import pytest

from clickloop.verdict import Delta, Evidence
from simulator.gate import decide


def evidence(rpm=None, loss=(0, 0.004), requests=5000, **shares):
    given = {"log_loss": loss} | ({"rpm": rpm} if rpm else {})
    deltas = {k: Delta(value, value - m, value + m) for k, (value, m) in given.items()}
    return Evidence(requests, requests // 10, delta=deltas, **shares)


@pytest.mark.parametrize(
    ("found", "of_successor", "of_rival"),
    [
        (evidence((0.03, 0.01)), "promote", "promote"),
        (evidence((-0.002, 0.01)), "promote", "reject"),
        (evidence((-0.002, 0.001)), "promote", "reject"),
        (evidence((-0.02, 0.01)), "reject", "reject"),
        (evidence((-0.005, 0.05)), "withheld", "reject"),
        (evidence((-0.02, 0.05)), "withheld", "reject"),
        (evidence((0.03, 0.01), loss=(0.02, 0.004)), "reject", "reject"),
        (evidence((0.03, 0.01), unsupported=0.06), "withheld", "withheld"),
        (evidence((0.03, 0.01), unrebuilt=0.03), "withheld", "withheld"),
        (evidence((0.03, 0.01), rerun_error=0.03), "withheld", "withheld"),
        (evidence((0.03, 0.01), failed=0.03), "withheld", "withheld"),
        (evidence((0.03, 0.01), requests=999), "withheld", "withheld"),
        (evidence(loss=(-0.01, 0.004)), "promote", "promote"),
        (evidence(loss=(0.001, 0.004)), "promote", "reject"),
        (evidence(loss=(0.01, 0.004)), "reject", "reject"),
    ],
)
def test_a_successor_must_not_lose_and_a_rival_must_win(found, of_successor, of_rival):
    assert (decide(found, True, 1000)[0], decide(found, False, 1000)[0]) == (of_successor, of_rival)


def test_a_verdict_on_accuracy_alone_says_so():
    assert "accuracy alone" in decide(evidence(), True, 1000)[1]
