"""The trainer's Prometheus metrics."""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

from trainer.accuracy import Accuracy
from trainer.manifest import Manifest

LAG = Gauge("clickloop_train_lag_records", "Records of the examples topic not yet learned")
LOST = Counter("clickloop_train_lost_pages", "Pages that Kafka deleted before they were learned")
SKIPPED = Counter(
    "clickloop_train_skipped_examples",
    "Examples not learned, for an alarm, a rollback or their age",
)
REFUSED = Counter("clickloop_train_refused_updates", "Exploding updates not applied", ["model"])
PAUSE = Histogram("clickloop_train_publish_pause_seconds", "Time that publishing stopped learning")
_ALARM = Gauge("clickloop_train_click_rate_alarm", "1 while it has stopped learning", ["kind"])
_ALARMS = {kind: _ALARM.labels(kind) for kind in ("collapse", "spike")}
VERSION = Gauge("clickloop_train_version", "The newest version")
_EXAMPLES = Counter("clickloop_train_examples", "Examples learned")
_VERSIONS = Counter("clickloop_train_versions", "Versions published")
_PUBLISH = Histogram("clickloop_train_publish_duration_seconds", "Time taken to publish")
_TIME = Gauge("clickloop_train_event_timestamp_seconds", "Event time of the last page learned")
_AUC = Gauge("clickloop_train_auc", "Recent AUC, scored before learning", ["model"])
_LOSS = Gauge("clickloop_train_log_loss", "Recent log loss, scored before learning", ["model"])
_CALIBRATION = Gauge("clickloop_train_calibration_ratio", "Predicted over actual clicks", ["model"])


def learned(examples: int, time: int) -> None:
    _EXAMPLES.inc(examples)
    _TIME.set(time / 1000)


def alarm(raised: str) -> None:
    for kind, gauge in _ALARMS.items():
        gauge.set(kind == raised)


def measured(accuracies: Mapping[str, Accuracy]) -> None:
    for model, accuracy in accuracies.items():
        _LOSS.labels(model).set(accuracy.log_loss)
        if accuracy.auc is not None:
            _AUC.labels(model).set(accuracy.auc)
        if accuracy.calibration is not None:
            _CALIBRATION.labels(model).set(accuracy.calibration)


def published(manifest: Manifest, seconds: float) -> None:
    _VERSIONS.inc()
    VERSION.set(manifest.version)
    _PUBLISH.observe(seconds)
