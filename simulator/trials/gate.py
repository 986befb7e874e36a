"""Which version to judge next, and what the evidence says of it."""

from collections.abc import Sequence

from clickloop.verdict import Delta, Evidence, Outcome
from trainer.manifest import Manifest

_LEAST_CLICKS = 30
MOST_INFIDELITY = 0.02
_MOST_UNSUPPORTED = 0.05
_NEGLIGIBLE = 0.005  # a relative loss that is not worth a stale champion, however sure it is
_LIKELY_LOSS = 0.01  # one that is too large to risk, however unsure
_POSSIBLE_LOSS = 0.02  # one that the interval has to rule out
_NO_BETTER = "not shown to be better"
_BROKEN = 0.02  # a rise in log loss that no lack of support excuses


def next_to_judge(waiting: Sequence[Manifest], requests: int) -> Manifest:
    """The newest version that that many requests are known to follow, or else the newest."""
    newest = waiting[-1].position

    def followers(manifest: Manifest) -> int:
        same = manifest.position.source == newest.source
        return newest.pages - manifest.position.pages if same else 0

    return next((m for m in reversed(waiting) if followers(m) >= requests), waiting[-1])


def decide(evidence: Evidence, successor: bool, least_requests: int) -> tuple[Outcome, str]:
    """A `successor` is a later version of the champion's own model, with the same fields."""
    if fault := infidelity(evidence):
        return "withheld", fault
    if evidence.requests < least_requests or evidence.clicks < _LEAST_CLICKS or not evidence.delta:
        return "withheld", (
            f"only {evidence.requests:,} requests and {evidence.clicks:,} clicks came after it; "
            f"it takes {least_requests:,} and {_LEAST_CLICKS}"
        )
    loss, rpm = evidence.delta.get("log_loss", Delta(0, 0, 0)), evidence.delta.get("rpm")
    accuracy = Delta(-loss.value, -loss.high, -loss.low)
    if rpm is None:
        outcome, why = _weigh(accuracy, successor)
        return outcome, f"{why}: log loss {loss}; accuracy alone, as no bids or losers are logged"
    if loss.low > _BROKEN:
        return "reject", f"much less accurate: log loss {loss}"
    if evidence.unsupported > _MOST_UNSUPPORTED:
        moved = f"{evidence.unsupported:.1%} of revenue"
        return "withheld", f"it moves {moved} to ads, slots or budgets that the log hardly shows"
    # Log loss sees only the ads that were shown. A sure gain in clicks says more of the ranking.
    if _shown_worse(accuracy) and evidence.delta.get("cy", Delta(0, 0, 0)).low <= 0:
        return "reject", f"less accurate: log loss {loss}"
    outcome, why = _weigh(rpm, successor)
    unchecked = "; [auction] is unchecked, as no pctr is logged" * (evidence.rerun_error is None)
    return outcome, f"{why}: RPM {rpm}{unchecked}"


def worth_a_canary(evidence: Evidence, least_requests: int) -> bool:
    """Of a withheld verdict: whether only the judge's doubt withheld it."""
    if infidelity(evidence) or evidence.requests < least_requests or "rpm" not in evidence.delta:
        return False
    loss = evidence.delta["log_loss"]
    worse = map(_shown_worse, [evidence.delta["rpm"], Delta(-loss.value, -loss.high, -loss.low)])
    return not any(worse)


def settle(outcome: Outcome, why: str, measured: Delta | None, direct: bool) -> tuple[Outcome, str]:
    """From a second decision, on a log with the canary's pages, and what the canary earned.

    Unless the test was `direct`, its control was a champion that has since been bettered.
    """
    if measured is None:
        return outcome, f"after a canary too small to measure, {why}"
    if _shown_worse(measured):
        return "reject", f"the canary earned less: RPM {measured}"
    unsure = outcome == "withheld" or why.startswith(_NO_BETTER)
    if unsure and direct and measured.low > 0:
        return "promote", f"the canary earned more: RPM {measured}"
    if outcome == "promote" and measured.high < -measured.value / 2:  # nearly shown to be worse
        return "withheld", f"the canary may have earned less: RPM {measured}"
    return outcome, f"after a canary, {why}"


def infidelity(evidence: Evidence) -> str:
    """Why the replay cannot be trusted to be like the real auctions, if it cannot."""
    for share, fault in (
        (evidence.unrebuilt, "are unreadable, or lack a bid or a score"),
        (
            evidence.rerun_error or 0,
            "come out otherwise than logged: set [auction] to match your own",
        ),
        (evidence.failed, "could not be simulated, since a model gave no finite score"),
    ):
        if share > MOST_INFIDELITY:
            return f"{share:.1%} of the auctions {fault}"
    return ""


def _shown_worse(gain: Delta) -> bool:
    return gain.high < 0 and gain.value < -_NEGLIGIBLE


def _weigh(gain: Delta, successor: bool) -> tuple[Outcome, str]:
    if gain.low > 0:
        return "promote", "better"
    if _shown_worse(gain):
        return "reject", "worse"
    if not successor:
        return "reject", _NO_BETTER
    if gain.value < -_LIKELY_LOSS or gain.low < -_POSSIBLE_LOSS:
        return "withheld", "it may be worse"
    return "promote", "fresher, and no worse"
