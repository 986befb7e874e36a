"""What the KPIs would have been under other settings or models, where the log can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from clickloop.config import ReplayConfig
from clickloop.errors import require
from clickloop.verdict import Evidence
from simulator.auction_log import key_of
from simulator.contenders import Contender, Shadow
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import Setting
from simulator.trials.gate import decide
from simulator.trials.trial import incumbent


@dataclass
class Answer:
    setting: Setting
    model: str  # "" for the logged scores
    verdict: str  # the gate's, or "refused"
    reason: str
    evidence: Evidence = field(default_factory=Evidence)
    slices: dict[str, Evidence] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings().items()) or "as it is"

    def settings(self) -> dict[str, float | str]:
        return self.setting.written() | ({"model": self.model} if self.model else {})


def check(logbook: Logbook, settings: Sequence[Setting], model: Contender | None) -> None:
    """Refuses what no log of this kind could answer."""
    require(logbook.requests > 0, "no auction is left to replay")
    require(0 < logbook.clicks < logbook.shown, "the logs need both clicked and unclicked ads")
    require(
        not isinstance(model, Shadow) or logbook.has("shadow_pctr"),
        "--model shadow needs shadow_pctr on every ad and candidate",
    )
    limited = logbook.ledger.campaigns()
    for setting in settings:
        setting.auction(logbook.config)
        for key in setting.changes:
            name, _, campaign = key.partition(".")
            require(
                not campaign or key_of(campaign) in logbook.names,
                f"{key}: no ad in the logs has the campaign {campaign!r}",
            )
            require(
                name != "budget" or (key_of(campaign) in limited if campaign else bool(limited)),
                f"{key}: the logs have no budget to change",
            )


def refusal(logbook: Logbook, setting: Setting) -> str:
    """Why this log cannot say what a setting would do, if it cannot."""
    if not logbook.has("bid"):
        on_accuracy = setting.challenger and not setting.changes
        return "" if on_accuracy else "the log has no bids, so its auctions cannot be run again"
    old, new = logbook.config, setting.auction(logbook.config)
    lowered = any(
        value.number < (0 if value.relative else logbook.highest_floor)
        for _, value in setting.amounts("floor")
    )
    if logbook.has_losers:
        if not logbook.has("pctr"):
            return "the log has no pctr, so there is no baseline"
        for limit, lower in (("floor", lowered), ("reserve", new.reserve < old.reserve)):
            if lower and logbook.cut_off_at(limit):
                return f"the log leaves out the candidates under the {limit}, which could then win"
        return ""
    if not logbook.has("price"):
        return "the log has neither losing candidates nor prices"
    if not logbook.has("pctr") and logbook.most_on_a_page > 1:
        return "the log has no pctr, so the order of a page's ads cannot be worked out"
    if not logbook.has("pctr") and (new.reserve, new.mainline_reserve) != (0, 0):
        return "the log has no pctr, and reserves apply to bid times pctr"
    for admits_losers, change in (
        (setting.challenger, "another model"),
        (setting.amounts("bid") or setting.amounts("budget"), "other bids or budgets"),
        ((new.squash, new.passes) != (old.squash, old.passes), "another order"),
        (lowered, "a lower floor"),
        (new.reserve < old.reserve, "a lower reserve"),
        (new.mainline_reserve < old.mainline_reserve, "a lower mainline reserve"),
        (new.mainline_slots > old.mainline_slots, "more slots"),
        (new.sidebar_slots > old.sidebar_slots, "more slots"),
    ):
        if admits_losers:
            return f"the log has no losing candidates, which could win under {change}"
    return ""


def replay_of(logbook: Logbook, model: Contender | None, config: ReplayConfig) -> Replay:
    baseline = incumbent(logbook)
    return Replay(logbook, baseline, model or baseline, config.judge)


def answer(
    logbook: Logbook,
    settings: Sequence[Setting],
    model: Contender | None,
    config: ReplayConfig,
    by: str = "",
    replay: Replay | None = None,
) -> list[Answer]:
    """Each setting, ranked by `model`, against the logged scores under `[auction]`."""
    check(logbook, settings, model)
    name, settings = (
        model.name if model else "",
        [replace(s, challenger=bool(model)) for s in settings],
    )
    answers = [Answer(setting, name, "refused", refusal(logbook, setting)) for setting in settings]
    if asked := [own for own in answers if not own.reason]:
        replay = replay or replay_of(logbook, model, config)
        for own, result in zip(asked, replay.run([own.setting for own in asked], by), strict=True):
            own.evidence, own.slices = result.evidence, result.slices
            own.verdict, own.reason = decide(result.evidence, False, config.least_requests)
    return answers
