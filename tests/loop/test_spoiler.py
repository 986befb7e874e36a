"""The demo's spoiled version gets its trial, however far replay is behind the trainer."""

import numpy as np
import safetensors.numpy

from clickloop.config import Config
from infra.spoiler import JudgesRegistry, TrainersRegistry
from simulator.synthetic.scoreboard import Scoreboard
from trainer.guard import ClickRate
from trainer.manifest import Manifest, Position


def test_the_spoiled_version_stays_the_newest_and_keeps_its_files_until_it_is_judged(tmp_path):
    trainer, judge = (kind(Config(home=tmp_path)) for kind in (TrainersRegistry, JudgesRegistry))
    weights = safetensors.numpy.save({"values/embeddings": np.arange(4.0)})
    Scoreboard(1, spoiled=2).write(tmp_path)
    for version in range(1, 6):
        facts = (0, {}, Position(), 0, {}, [], ClickRate(), {}, 0)
        trainer.publish(Manifest(3, version, None, *facts), {"m.safetensors": [weights]})
        trainer.prune(1, 0)
    assert judge.versions() == judge.kept() == [1, 2]
    sound = [judge.file(own, "m.safetensors") == weights for own in trainer.manifests()]
    assert sound == [True, False, True, True, True]

    judge.record(2, [])
    trainer.prune(1, 0)
    assert judge.versions() == [1, 2, 3, 4, 5] and judge.kept() == [5]
