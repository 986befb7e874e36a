"""`clickloop demo`, which the suite runs once."""


def test_the_demo_runs_on_a_kafka_of_its_own(folder):
    folder.set(kafka__brokers="127.0.0.1:1", registry=folder.path / "the user's")
    result = folder.json("demo", "--requests", 15_000)
    assert result["versions"] >= 2 and result["champion"]
    assert all(accuracy["auc"] > 0.65 for accuracy in result["accuracy"].values())
    assert not (folder.path / "the user's").exists()
