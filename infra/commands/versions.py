"""`models` and `report`: the commands that show what is in the registry, and overrule it."""

from argparse import Namespace
from pathlib import Path

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError, require
from infra.output import print_json, show, table
from infra.report import write_report
from infra.summary import Summary
from infra.times import time_span
from trainer.orders import Rewind
from trainer.registry import Registry


def models(arguments: Namespace) -> None:
    registry = Registry(load_config())
    if arguments.action:
        said = _order(registry, arguments)
        pointer = registry.pointer()
        if arguments.json:
            print_json({"champion": pointer.champion, "pinned": pointer.pinned})
        else:
            show(said)
        return
    summary, pinned = Summary.of(registry), registry.pointer().pinned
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
        print_json({"champion": summary.champion, "pinned": pinned, "models": listed})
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
        champion = "* the champion" + ", pinned until `clickloop models unpin`" * pinned
        show(champion if summary.champion else "There is no champion yet.")


def _order(registry: Registry, arguments: Namespace) -> str:
    pointer, action = registry.pointer(), arguments.action
    if action == "unpin":
        registry.order(None, pinned=False)
        return "Verdicts choose the champion again."
    ends = getattr(arguments, "skip", None)
    skip = time_span(ends[0], ends[1], "--skip") if ends else None
    given = arguments.model or (_last_before(registry, skip[0]) if skip else pointer.predecessor)
    if not given:
        raise ClickloopError("no champion came before this one: name the version to go back to")
    name, manifest = registry.find(given)
    for file in manifest.checksums:
        registry.file(manifest, file)
    if action != "rollback":
        registry.order(name, pinned=action == "pin")
        return f"{name} is the champion" + (", whatever the verdicts." if action == "pin" else ".")
    require(
        not registry.orders().abandons(manifest),
        f"version {manifest.version} has itself been rolled back: name an earlier one",
    )
    require(
        not skip or manifest.position.last[0] < skip[0],
        f"version {manifest.version} has learned from the span to skip: name an earlier one",
    )
    registry.order(name, True, Rewind(manifest.version, skip))
    return (
        f"{name} is the champion, pinned until `clickloop models unpin`. "
        f"The trainer goes back to version {manifest.version}"
        + ", and skips that span"
        * bool(skip)
    ) + "."


def _last_before(registry: Registry, time: int) -> str:
    orders = registry.orders()
    for manifest in map(registry.manifest, reversed(registry.kept())):
        if manifest.position.last[0] < time and not orders.abandons(manifest):
            return str(manifest.version)
    raise ClickloopError("every version that is kept has learned from the span to skip")


def report(arguments: Namespace) -> None:
    config = load_config()
    path = Path(arguments.out) if arguments.out else config.home / "report.html"
    write_report(config, path, arguments.explain)
    if arguments.json:
        print_json({"report": str(path.absolute())})
    else:
        print(path.absolute())
