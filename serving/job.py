"""A request that has been read and checked, and now needs only its scores."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from serving.page_scorer import PageScorer, Passes
from serving.slate import Slate
from trainer.derived import Counters


@dataclass(slots=True)
class Job[T]:
    scorer: PageScorer | None  # None if it brings scores of its own
    counters: Counters
    slate: Slate
    finish: Callable[[Any], T]  # from its `Passes`

    @property
    def size(self) -> int:
        return len(self.slate.ads)

    def run(self) -> T:
        return self.finish(score_together([self])[0])


def score_together(jobs: Sequence[Job[Any]]) -> list[Passes | None]:
    groups: dict[tuple[PageScorer, Counters], list[int]] = defaultdict(list)
    for number, job in enumerate(jobs):
        if job.scorer:
            groups[job.scorer, job.counters].append(number)
    scored: dict[int, Passes] = {}
    for (scorer, counters), numbers in groups.items():
        scored.update(zip(numbers, scorer([jobs[n].slate for n in numbers], counters), strict=True))
    return [scored.get(number) for number in range(len(jobs))]
