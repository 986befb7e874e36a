"""The worker's Prometheus metrics. Outcomes are counted when their transaction commits."""

import logging
from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

from stream.partition import Partition

_TOPICS = ("impressions", "clicks")

RECORDS = Counter("clickloop_join_records", "Input records read", ["topic"])
RECOVERIES = Counter("clickloop_join_recoveries", "Restarts from the last commit")
COMMIT_SECONDS = Histogram("clickloop_join_commit_duration_seconds", "Time taken by a commit")
PARTITIONS = Gauge("clickloop_join_partitions", "Partitions that this worker owns")
UP_TO_DATE = Gauge("clickloop_join_last_success_timestamp_seconds", "When all read was committed")
RESTORE_SECONDS = Gauge("clickloop_join_restore_duration_seconds", "Time of the last restore")
_OUTCOMES = {
    outcome: Counter(f"clickloop_join_{name}", meaning)
    for outcome, name, meaning in (
        ("pages", "pages", "Pages written to the examples"),
        ("examples", "examples", "Shown ads on those pages"),
        ("clicks", "clicks", "Clicks that labelled a page"),
        ("rejects", "rejects", "Records written to the rejects"),
        ("repeated_pages", "repeated_pages", "Pages dropped as duplicates"),
        ("repeated_clicks", "repeated_clicks", "Clicks dropped as duplicates"),
        ("excluded", "excluded_records", "Records of users in join.exclude"),
        ("forgotten", "forgotten_records", "Pending records of users who were forgotten"),
        ("unlabelled", "unlabelled_pages", "Pages whose clicks were lost in an outage"),
    )
}
_LAG = Gauge("clickloop_join_lag_records", "Input records not yet read", ["topic", "partition"])
_OUTAGE = Gauge("clickloop_join_outage", "1 if a silence is not chance", ["topic", "partition"])
_OPEN = Gauge("clickloop_join_open_pages", "Pages that wait for clicks", ["partition"])
_BUFFERED = Gauge("clickloop_join_buffered_events", "Events waiting their turn", ["partition"])
_TIME = Gauge("clickloop_join_event_timestamp_seconds", "Event time", ["partition"])

_silent: set[tuple[str, int]] = set()


def count(outcomes: Mapping[str, int]) -> None:
    for outcome, number in outcomes.items():
        _OUTCOMES[outcome].inc(number)


def watch_partition(number: int, partition: Partition, lags: list[int] | None) -> None:
    for kind, topic in enumerate(_TOPICS):
        if lags is not None:
            _LAG.labels(topic, number).set(max(0, lags[kind]))
        silent = bool(partition.clock.state.silent_since[kind])
        _OUTAGE.labels(topic, number).set(silent)
        if silent and (topic, number) not in _silent:
            logging.getLogger("clickloop").warning(
                "%s have stopped on partition %d: its event time is held for them", topic, number
            )
        (_silent.add if silent else _silent.discard)((topic, number))
    _OPEN.labels(number).set(len(partition.join.open))
    _BUFFERED.labels(number).set(len(partition.join.buffer))
    _TIME.labels(number).set(partition.join.time / 1000)


def forget_partitions() -> None:
    PARTITIONS.set(0)
    for gauge in (_LAG, _OUTAGE, _OPEN, _BUFFERED, _TIME):
        gauge.clear()
