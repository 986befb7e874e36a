"""What some versions learned and how they fared, as the registry has it."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from rich.table import Table

from clickloop.verdict import Verdict
from infra.output import table
from trainer.accuracy import Accuracy, pooled
from trainer.manifest import Manifest
from trainer.registry import Registry


@dataclass
class Summary:
    manifests: list[Manifest]
    verdicts: list[Verdict]
    champion: str | None
    rejects: int

    @classmethod
    def of(cls, registry: Registry, after: int = 0, rejects: int = 0) -> "Summary":
        manifests = registry.manifests(after)
        verdicts = [v for manifest in manifests for v in registry.verdicts(manifest.version)]
        return cls(manifests, verdicts, registry.pointer().champion, rejects)

    @property
    def examples(self) -> int:
        return sum(next(iter(m.accuracy.values())).examples for m in self.manifests)

    @property
    def clicks(self) -> int:
        return sum(next(iter(m.accuracy.values())).clicks for m in self.manifests)

    def last_half(self) -> dict[str, Accuracy]:
        """Each model's accuracy over the later half of the examples, to the nearest point."""
        parts: dict[str, list[Accuracy]] = {}
        left = self.examples / 2
        for point in reversed([point for m in self.manifests for point in m.curve]):
            size = next(iter(point.accuracy.values())).examples
            if parts and size / 2 > left:
                break
            left -= size
            for model, accuracy in point.accuracy.items():
                parts.setdefault(model, []).append(accuracy)
        return {model: pooled(accuracies) for model, accuracies in parts.items()}

    def freshness(self, window: int) -> float | None:
        """Of a live loop: the mean seconds from an event to a champion that has learned it.

        It leaves out the window, and the events that the first champion learned.
        """
        learned = {name: m.position.last[0] for m in self.manifests for name in m.names()}
        crownings = [(v.time, learned[v.model]) for v in self.verdicts if v.verdict == "promote"]
        waited = span = 0.0
        for (_, start), (time, end) in pairwise(crownings):
            waited += (end - start) * (time - (start + end) / 2 - window)
            span += end - start
        return waited / span / 1000 if span else None

    def json(self) -> dict[str, Any]:
        return {
            "examples": self.examples,
            "clicks": self.clicks,
            "rejects": self.rejects,
            "versions": len(self.manifests),
            "champion": self.champion,
            "accuracy": self.last_half(),
        }

    def parts(self) -> list[Table | str]:
        count = len(self.manifests)
        parts: list[Table | str] = [
            f"Learned {self.examples:,} examples with {self.clicks:,} clicks, "
            f"in {count} version{'s' * (count != 1)}."
        ]
        if accuracy := self.last_half():
            headings = ["last half", ">AUC", ">log loss", ">predicted/actual clicks"]
            parts.append(table(headings, [[m, *accuracy_cells(a)] for m, a in accuracy.items()]))
        if self.verdicts:
            counts = Counter(verdict.verdict for verdict in self.verdicts)
            listed = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
            parts.append(f"Verdicts: {listed}. Champion: {self.champion or 'none yet'}.")
        return parts


def accuracy_cells(accuracy: Accuracy) -> list[str]:
    return [
        "-" if accuracy.auc is None else f"{accuracy.auc:.4f}",
        f"{accuracy.log_loss:.4f}",
        "-" if accuracy.calibration is None else f"{accuracy.calibration:.3f}",
    ]
