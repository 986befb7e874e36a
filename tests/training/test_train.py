"""`clickloop train`, as a real process."""

import csv
import json

from clickloop.reader import read_to_end
from tests.support.site import until
from tests.support.traffic import click, page
from trainer.lock import sole
from trainer.orders import Pointer
from trainer.predictions import _as_text
from trainer.registry import Registry


def test_files_make_versions_and_predictions_and_are_learned_once(folder, market_logs):
    registry = folder.for_market()
    folder.set(train__keep=2, train__keep_days=0)
    registry.point(Pointer(1, champion="dstn/1"))
    result = folder.json("train", *market_logs, "--predictions", "scores.csv")
    with (folder.path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["request_id", "ad_id", "clicked", "dstn", "memonet"]
    assert len({(row["request_id"], row["ad_id"]) for row in rows}) == len(rows) == 32_000
    assert (result["examples"], result["versions"]) == (32_000, 4)
    assert result["clicks"] == sum(int(row["clicked"]) for row in rows)
    assert all(accuracy["auc"] > 0.65 for accuracy in result["accuracy"].values())
    kept = sorted(int(path.name) for path in (folder.config.home / "registry/versions").iterdir())
    assert kept == [1, 3, 4]
    assert folder.json("train", *market_logs, "--predictions", "scores.csv")["examples"] == 0
    assert len((folder.path / "scores.csv").read_text().splitlines()) == 32_001


def test_with_no_times_a_file_added_to_the_list_is_all_that_is_learned(folder):
    folder.set(source__time="", source__request_id="", train__models="memonet")
    first, second = (folder.write(f"{n}.csv", "ad_id,clicked\n" + "a,0\nb,1\n" * n) for n in (5, 7))
    assert [folder.json("train", *f)["examples"] for f in ([first], [first, second])] == [10, 14]


def test_a_log_that_a_version_names_by_its_unhashed_features_is_not_learned_again(folder):
    names = [f"c{n}" for n in range(10)]
    folder.write("clickloop.toml", "[features.ad]\n" + "".join(f'{n}="category"\n' for n in names))
    folder.set(source__time="", source__request_id="", train__models="dnn")
    rows = [f"{','.join(names)},ad_id,clicked", *(f"{'x,' * 10}a,{n % 2}" for n in range(12))]
    first, second = (folder.write(f"{n}.csv", "\n".join(rows[: n + 1])) for n in (10, 12))
    folder.run("train", first)
    path = folder.config.home / "registry/manifests/000001.json"
    manifest = json.loads(path.read_text())
    assert manifest["position"]["source"] == "files/2 d11d6f91027637f279bf513fe4bbead6"
    manifest["position"]["source"] = "files 0aff736e62e4bb24cac67359eb9934ca"
    path.write_text(json.dumps(manifest))
    assert folder.json("train", first, second)["examples"] == 12


def test_clicks_that_match_no_page_make_no_version(folder):
    pages = folder.write("pages.jsonl", [page("1", "u", 0, "a")])
    clicks = folder.write("clicks.jsonl", [click("01", "u", 1, "a")])
    assert "no click matched" in folder.run("train", pages, "--clicks", clicks, code=1).stderr
    assert folder.json("models")["models"] == []


def test_a_run_killed_and_then_damaged_ends_as_an_unbroken_one(folder, market_logs):
    unbroken = folder.for_market()
    folder.run("train", *market_logs)
    folder.set(registry=folder.path / "broken")
    broken = folder.for_market()
    trainer = folder.start("clickloop", "train", *market_logs)
    until(lambda: len(broken.versions()) >= 2)
    trainer.process.kill()
    trainer.process.wait()
    newest = folder.path / f"broken/versions/{broken.versions()[-1]:06}/dstn.safetensors"
    newest.write_bytes(newest.read_bytes()[:-4] + b"oops")
    assert "does not match its checksum" in folder.run("train", *market_logs).stderr
    first, second = unbroken.manifests()[-1], broken.manifests()[-1]
    assert (second.examples, second.checksums) == (32_000, first.checksums)


def test_from_kafka_each_example_is_learned_once_across_kill_9(site, market_logs):
    registry = site.for_market()
    site.run("feed", *market_logs)
    site.worker()
    trainer = site.start("clickloop", "train")
    until(registry.versions)
    trainer.process.kill()
    pages = site.pages()
    site.run("train", "--drain")
    manifests = registry.manifests()
    assert manifests[-1].examples == sum(m.accuracy["dstn"].examples for m in manifests) == 32_000
    assert sum(m.accuracy["dstn"].clicks for m in manifests) == sum(sum(p.labels) for p in pages)
    announced = read_to_end(site.kafka, site.kafka.topic("models"))
    assert [json.loads(message.value())["version"] for message in announced] == registry.versions()


def test_a_rollback_pins_the_champion_and_rewinds_a_running_trainer(site, market_logs):
    registry = site.for_market()
    site.run("feed", *market_logs)
    site.worker()
    pages = site.pages()
    trainer = site.start("clickloop", "train")
    until(lambda: registry.versions() and registry.manifests()[-1].examples == 32_000)
    last, span = registry.versions()[-1], [pages[n].time for n in (3000, 3500)]
    assert (
        "has learned from" in site.run("models", "rollback", last, "--skip", *span, code=1).stderr
    )
    assert site.json("models", "rollback", "--skip", *span) == {
        "champion": "dstn/1",
        "pinned": True,
    }
    until(lambda: registry.manifests()[-1].examples == 30_000)
    assert (registry.manifest(last + 1).parent, trainer.running) == (1, True)
    site.run("replay", "--drain")
    assert {v.reason for v in registry.verdicts(last)} == {"it was rolled back"}
    assert site.json("models")["champion"] == "dstn/1"
    assert site.json("models", "unpin") == {"champion": "dstn/1", "pinned": False}
    assert (
        site.json("models", "promote", f"memonet/{last + 1}")["champion"] == f"memonet/{last + 1}"
    )
    assert site.json("models", "rollback")["champion"] == "dstn/1"
    assert "itself been rolled back" in site.run("models", "rollback", code=1).stderr
    assert "only dstn/1 and memonet/1" in site.run("models", "pin", "fm/1", code=1).stderr


def test_mistakes_are_named_before_any_training(folder, market_logs):
    assert "--clicks" in folder.run("train", market_logs[0], code=1).stderr
    assert "no such file" in folder.run("train", "absent.csv", code=1).stderr
    with sole(Registry(folder.config).folder, "trainer"):
        assert "another trainer" in folder.run("train", *market_logs, code=1).stderr


def test_an_id_is_no_formula_in_a_spreadsheet():
    assert [_as_text(text) for text in ("=A1", "@x", "-12", "-1+2")] == [
        "'=A1",
        "'@x",
        "-12",
        "'-1+2",
    ]
