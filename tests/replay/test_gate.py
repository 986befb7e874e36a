import pytest

from clickloop.verdict import Delta, Evidence
from simulator.trials.gate import decide, settle, worth_a_canary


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


@pytest.mark.parametrize(
    ("rpm", "cy", "loss", "outcome"),
    [
        (0.0, 0.025, 0.014, "promote"),
        (0.0, 0.003, 0.014, "reject"),
        (0.0, 0.025, 0.03, "reject"),
        (-0.01, 0.025, 0.014, "reject"),
    ],
)
def test_surely_more_clicks_excuse_a_little_log_loss_but_no_revenue(rpm, cy, loss, outcome):
    found = evidence((rpm, 0.004), (loss, 0.001))
    found.delta["cy"] = Delta(cy, cy - 0.005, cy + 0.005)
    assert decide(found, True, 1000)[0] == outcome


def test_a_verdict_on_accuracy_alone_says_so():
    assert "accuracy alone" in decide(evidence(), True, 1000)[1]


def test_a_broken_version_is_rejected_and_never_tried_on_users():
    assert decide(evidence((0.03, 0.01), (0.05, 0.01), unsupported=0.3), True, 1000)[0] == "reject"
    assert not worth_a_canary(evidence((0.03, 0.01), (0.01, 0.001), unsupported=0.3), 1000)
    assert not worth_a_canary(evidence((0.03, 0.01), rerun_error=0.3), 1000)
    assert worth_a_canary(evidence((0.03, 0.01), unsupported=0.3), 1000)


@pytest.mark.parametrize(
    ("replayed", "successor", "measured", "outcome"),
    [
        (evidence((0.01, 0.03)), False, (0.10, 0.05), "promote"),
        (evidence((0.01, 0.03)), False, (0.02, 0.05), "reject"),
        (evidence((0.0, 0.05)), True, (0.10, 0.05), "promote"),
        (evidence((0.0, 0.05)), True, (0.02, 0.05), "withheld"),
        (evidence((0.0, 0.01)), True, (-0.02, 0.09), "promote"),
        (evidence((0.0, 0.01)), True, (-0.08, 0.09), "withheld"),
        (evidence((0.05, 0.01)), True, (-0.08, 0.05), "reject"),
        (evidence((-0.05, 0.01)), True, (0.08, 0.05), "reject"),
    ],
)
def test_a_canary_settles_doubt_and_overrules_a_promotion(replayed, successor, measured, outcome):
    value, margin = measured
    delta = Delta(value, value - margin, value + margin)
    assert settle(*decide(replayed, successor, 1000), delta, True)[0] == outcome
