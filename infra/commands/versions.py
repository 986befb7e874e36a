"""`models` and `report`: the commands that show what is in the registry."""

from argparse import Namespace
from pathlib import Path

from clickloop.config_file import load_config
from infra.output import print_json, show, table
from infra.report import write_report
from infra.summary import Summary
from trainer.registry import Registry


def models(arguments: Namespace) -> None:
    registry = Registry(load_config())
    summary = Summary.of(registry)
    verdicts = {verdict.model: verdict for verdict in summary.verdicts}
    entries = [
        (name, manifest, accuracy, verdicts.get(name))
        for manifest in summary.manifests
        for name, accuracy in zip(manifest.names(), manifest.accuracy.values(), strict=True)
    ]
    if arguments.json:
        listed = [
            {"model": name, "examples": manifest.examples, "accuracy": accuracy, "verdict": verdict}
            for name, manifest, accuracy, verdict in entries
        ]
        print_json({"champion": summary.champion, "models": listed})
    elif not entries:
        show(f"{registry.url} has no versions yet: `clickloop train` makes them")
    else:
        rows = (
            [
                name + " *" * (name == summary.champion),
                f"{manifest.examples:,}",
                "" if accuracy.auc is None else f"{accuracy.auc:.4f}",
                *([verdict.verdict, verdict.against, verdict.reason] if verdict else [""] * 3),
            ]
            for name, manifest, accuracy, verdict in entries
        )
        show(table(["model", ">examples", ">AUC", "verdict", "against", "reason"], rows))
        show("* the champion" if summary.champion else "There is no champion yet.")


def report(arguments: Namespace) -> None:
    config = load_config()
    path = Path(arguments.out) if arguments.out else config.home / "report.html"
    write_report(Summary.of(Registry(config)), path)
    if arguments.json:
        print_json({"report": str(path.absolute())})
    else:
        print(path.absolute())
