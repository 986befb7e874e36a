"""The training loop, in one process."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks.world import CONFIG, World
from clickloop.config import TrainConfig
from clickloop.model_config import ModelConfig
from trainer import metrics
from trainer.batch import Collator
from trainer.blueprint import Blueprint
from trainer.derived import Counters
from trainer.manifest import Cursor, weights_file
from trainer.models import load
from trainer.orders import Rewind
from trainer.registry import Registry
from trainer.sources import train_on_pages
from trainer.training import Training

SMALL = ModelConfig(rows=2**14, codewords=2**14, layers=(16,), attention=8)


@pytest.fixture(scope="module")
def pages():
    return [auction.page for auction in World.make(0, 8000).auctions]


def configured(home, models=None, **train):
    settings = TrainConfig(**{"models": ("memonet",), "publish_examples": 8000} | train)
    return replace(CONFIG, home=home, model=SMALL, models=models or {}, train=settings)


def train(config, pages, on_scores=None):
    training = Training(config, Registry(config))
    training.on_scores = on_scores
    train_on_pages(training, pages, SimpleNamespace(stop=False))
    return training


def relabelled(pages, label):
    return [msgspec.structs.replace(page, labels=label(len(page.labels))) for page in pages]


def test_labels_by_coin_flip_score_a_half(tmp_path, pages):
    flip = np.random.default_rng(0).integers
    flipped = relabelled(pages, lambda size: flip(2, size=size, dtype=np.uint8).tobytes())
    train(config := configured(tmp_path), flipped)
    aucs = [manifest.accuracy["memonet"].auc for manifest in Registry(config).manifests()]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.012)


def test_with_fewer_non_clicks_predictions_are_still_calibrated(tmp_path, pages):
    scores = []
    whole = train(configured(tmp_path / "whole", publish_examples=16_000), pages).newest
    config = configured(tmp_path / "sampled", publish_examples=16_000, negatives=0.2)
    sampled = train(config, pages, lambda _, logits: scores.append(logits[0])).newest
    rates, labels = 1 / (1 + np.exp(-np.concatenate(scores))), b"".join(p.labels for p in pages)
    assert sampled.examples == whole.examples == len(rates) == len(labels)
    assert rates[16_000:].sum() / labels[16_000:].count(1) == pytest.approx(1, abs=0.08)
    accuracy = sampled.accuracy["memonet"]
    assert accuracy.calibration == pytest.approx(1, abs=0.08)
    assert accuracy.auc == pytest.approx(whole.accuracy["memonet"].auc, abs=0.03)


@pytest.mark.parametrize(("label", "alarm"), [(b"\0", "collapse"), (b"\1", "spike")])
def test_broken_labels_are_not_learned_and_raise_the_alarm(tmp_path, pages, label, alarm):
    broken = relabelled(pages[3000:5000], lambda size: label * size)
    stopped = train(configured(tmp_path / "a"), pages[:3000] + broken)
    sizes = [sum(len(page.labels) for page in part) for part in (pages[:3000], broken, pages)]
    assert stopped.examples - sizes[0] < 600 and stopped.examples + stopped.dropped == sum(
        sizes[:2]
    )
    assert metrics._ALARMS[alarm]._value.get() == 1
    recovered = train(configured(tmp_path / "b"), pages[:3000] + broken + pages[5000:])
    assert recovered.dropped == pytest.approx(sizes[1], abs=700)
    assert (recovered.examples + recovered.dropped, recovered.click_rate.alarm) == (sizes[2], "")


@pytest.mark.parametrize("ranking", ["fnr", "far"])
def test_key_fields_are_chosen_at_the_first_version_and_survive_a_restart(tmp_path, pages, ranking):
    models = {"memonet": {"key_fields": 2, "key_ranking": ranking, "orders": (2, 3)}}
    unbroken = train(config := configured(tmp_path / "a", models), pages)
    first, second = Registry(config).manifests()[:2]
    blueprint = second.blueprints["memonet"]
    assert not first.blueprints["memonet"].key_fields
    assert blueprint.key_fields == first.key_fields["memonet"] and len(blueprint.key_fields) == 2
    if ranking == "fnr":
        assert [blueprint.all_fields[k].split(":")[0] for k in blueprint.key_fields] == [
            "context.user_id",
            "ad.ad_id",
        ]
    hcnets = load(Registry(config), second, "memonet").hcnets
    assert [net.members.shape[1] for net in hcnets.values()] == [1 + 2 * 19, 19]
    Registry(config).order(None, False, Rewind(1))
    assert train(config, pages).newest.checksums == unbroken.newest.checksums


def test_a_new_feature_starts_from_the_old_embeddings_and_spares_the_old_version(tmp_path, pages):
    fewer = replace(CONFIG.features, ad={"category": "category"})
    config = configured(tmp_path)
    old = train(replace(config, features=fewer), pages[:4000]).newest
    registry = Registry(config)
    before = load(registry, old, "memonet")
    after = Training(config, registry).lineup.learners["memonet"].model
    assert after.fields == before.fields + 2
    assert all(map(np.array_equal, after.embeddings.rows_in_use(), before.embeddings.rows_in_use()))
    new = train(config, pages).newest
    assert not new.blueprints["memonet"].continues(old.blueprints["memonet"])
    assert new.examples == sum(len(page.labels) for page in pages)
    assert load(registry, old, "memonet").fields == before.fields


def test_a_setting_that_a_model_does_not_use_starts_no_new_line(tmp_path):
    config = configured(tmp_path)
    changed = replace(config, model=replace(SMALL, shrinking="las"))
    for name, continues in (("dstn", True), ("memonet", False)):
        assert Blueprint.of(changed, name).continues(Blueprint.of(config, name)) == continues


def test_leaving_pages_out_of_the_same_logs_loses_no_later_one(tmp_path, pages):
    train(config := configured(tmp_path), pages[:2000])
    assert train(config, pages[500:3000]).examples == sum(len(p.labels) for p in pages[:3000])


def test_old_manifests_go_but_not_the_champions(tmp_path, pages, monkeypatch):
    monkeypatch.setattr("trainer.registry._RECORDS", 2)
    registry = Registry(config := configured(tmp_path, keep=1, keep_days=0, publish_examples=6000))
    registry.order("memonet/1", pinned=True)
    last = train(config, pages).newest.version
    assert (registry.versions(), registry.kept()) == ([1, last - 1, last], [1, last])


def test_a_rollback_rewinds_and_never_learns_the_skipped_span(tmp_path, pages):
    train(config := configured(tmp_path), pages)
    registry, span = Registry(config), (pages[5000].time, pages[6000].time)
    last = registry.versions()[-1]
    registry.order("memonet/2", True, Rewind(2, span))
    learned = []
    training = train(config, pages, lambda own, _: learned.extend(page.time for page in own))
    assert registry.manifest(last + 1).parent == 2
    start = registry.manifest(2).position.pages
    assert learned == [page.time for page in pages[start:5000] + pages[6000:] if page.labels]
    assert Training(config, registry).newest.version == training.newest.version


def test_a_versions_size_follows_the_rows_in_use_up_to_the_tables(tmp_path, pages):
    def rows(count, table):
        config = configured(tmp_path / f"{count}-{table}", {"memonet": {"rows": table}})
        data = Registry(config).file(train(config, pages[:count]).newest, weights_file("memonet"))
        return len(safetensors.torch.load(data)["rows/embeddings"])

    assert rows(100, 2**22) < 700 < 1500 < rows(4000, 2**22) < 4000
    assert rows(4000, 256) == 256


def test_a_slow_registry_holds_no_live_learning_up(tmp_path, pages):
    config, written = configured(tmp_path), threading.Event()
    training = Training(config, Registry(config))
    training.publisher.live, training.publisher.on_version = True, lambda _: written.wait(60)
    for page in pages:
        training.add(page, 0, Cursor(0, page.sequence, 0))
    assert training.examples > 30_000 and training.publisher.last_version == 1
    written.set()
    training.finish()
    assert Registry(config).versions() == [1, 2]


def test_a_version_predicts_as_many_clicks_as_were_predicted_on_the_way_to_it(tmp_path, pages):
    scores, config = [], configured(tmp_path, publish_examples=10**6)
    manifest = train(config, pages, lambda _, logits: scores.append(logits[0])).newest
    model = load(Registry(config), manifest, "memonet")
    batch = Collator(model.blueprint)(pages, Counters(config.join.window).derive(pages))
    with torch.no_grad():
        now = model.click_logits(batch.map(torch.from_numpy)).sigmoid().sum()
    then = torch.from_numpy(np.concatenate(scores)).sigmoid().sum()
    assert model.level != 0 and now / then == pytest.approx(1, abs=0.03)
