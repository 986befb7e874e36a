"""The commands and their options. This imports nothing slow, so that `--help` is quick."""

import argparse
import contextlib
from importlib.metadata import version

_KPIS = ("rpm", "cy", "iy", "mliy", "cpc")
_KEYS = "any key of [auction], bid, floor, budget, or one campaign's as in bid.NAME"
_FILES = "CSV, JSON lines or Parquet: a file, a folder, a glob or a URL"
_TIME = "as in 2026-01-31T09:00, or 2h for two hours ago"
_MODELS = "a version such as dstn/42, champion, shadow, or by default the logged scores"


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if _positive(text) > 65_535:
        raise argparse.ArgumentTypeError(f"{text} is above 65535")
    return int(text)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.1 or 10%")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "clickloop",
        description="Streaming click models, each version judged by replayed auctions.",
        epilog="Settings come from clickloop.toml. The join on Kafka is `faust -A stream worker`.",
    )
    parser.add_argument("--version", action="version", version=version("clickloop"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, module: str, summary: str, logs: str = "", json: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(module=f"infra.commands.{module}")
        if logs:
            sub.add_argument("files", nargs=logs, metavar="FILE", help=_FILES)
            sub.add_argument(
                "--clicks", action="append", default=[], metavar="FILE", help="a file of clicks"
            )
        if name in ("run", "feed", "join", "train"):
            _add_cut(sub)
        if json:
            sub.add_argument("--json", action="store_true", help="print the result as one object")
        return sub

    drain = "exit once all that is in Kafka has been dealt with"
    sub = command("demo", "demo", "run the closed loop on a synthetic market", json=True)
    sub.add_argument("--requests", type=_positive, help="default: what two minutes allow")
    sub = command("init", "init", "write a clickloop.toml for these files", "+", True)
    sub.add_argument("--force", action="store_true", help="replace the one that is there")
    command("run", "loop", "run every service; with files, feed them, report and exit", "*", True)
    sub = command("broker", "loop", "run local Kafka alone")
    sub.add_argument("--port", type=_port, help="default: 19092")
    sub = command("feed", "feed", "send files to Kafka in time order", "*", True)
    sub.add_argument("--require-clicks", action="store_true", help="refuse logs that have none")
    sub.add_argument(
        "--topics", action="store_true", help="with no FILE: reshape the topics of [adapter]"
    )
    sub.add_argument("--drain", action="store_true", help=f"with --topics: {drain}")
    command("check", "check", "list the topics and permissions needed, and any fault", json=True)
    command("join", "join", "print the examples that files make, with no broker", "+")
    sub = command("train", "train", "train from Kafka or, with no broker, from files", "*", True)
    sub.add_argument("--predictions", metavar="F.csv", help="write scores made before learning")
    sub.add_argument(
        "--accept-click-rate", action="store_true", help="take the rate from here on as the usual"
    )
    sub.add_argument("--drain", action="store_true", help=drain)
    sub = command("replay", "replay", "judge each new version on auctions that it has not learned")
    sub.add_argument("--drain", action="store_true", help=drain)
    sub = command("serve", "serve", "score and rank over HTTP, with the champion")
    sub.add_argument("--host", help="default: serve.host, 127.0.0.1")
    sub.add_argument("--port", type=_port, help="default: serve.port, 8600")
    sub.add_argument("--workers", type=_positive, metavar="N", help="processes; default: 1")
    sub = command("whatif", "whatif", "estimate the KPIs under other settings or models", "*", True)
    _add_auction_options(sub, "whatif")
    sub.add_argument(
        "--set", action="append", default=[], metavar="KEY=V1,V2", help=f"{_KEYS}; 0.1 or +10%%"
    )
    sub.add_argument("--model", action="append", default=[], metavar="M", help=_MODELS)
    sub.add_argument("--by", metavar="FIELD", help="slice by a context field, or by campaign")
    sub = command("tune", "tune", "search the auction's settings for a goal", "*", True)
    _add_auction_options(sub, "tune")
    sub.add_argument("--maximize", choices=_KPIS, default="rpm", help="default: %(default)s")
    for option, example in (
        ("--at-least", "cy=-1%%, which is the default"),
        ("--at-most", "iy=+5%%"),
    ):
        sub.add_argument(
            option, action="append", default=[], metavar="KPI=CHANGE", help=f"as in {example}"
        )
    sub.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=LOW..HIGH",
        help="default: both reserves and the squash",
    )
    sub.add_argument("--model", metavar="M", help=_MODELS)
    sub = command("crosscheck", "crosscheck", "estimate KPIs by importance sampling", "*", True)
    _add_auction_options(sub)
    sub.add_argument("--set", action="append", default=[], metavar="KEY=V", help=_KEYS)
    sub.add_argument("--model", metavar="M", help=_MODELS)
    sub.add_argument(
        "--policy", metavar="P", help='with no auction: "uniform", or a log to show ads as often as'
    )
    sub = command("market", "market", "send a synthetic market's events to Kafka, or write them")
    sub.add_argument("--requests", type=_positive, default=100_000, help="default: %(default)s")
    sub.add_argument("--rate", type=_positive, help="requests a second (default: no limit)")
    sub.add_argument("--seed", type=int, default=0)
    sub.add_argument("--live", action="store_true", help="have its users call `clickloop serve`")
    sub.add_argument("--seconds", type=_positive, help="with --live: stop after this long")
    sub.add_argument("--out", metavar="FOLDER", help="write JSON lines and a clickloop.toml there")
    command("examples", "topics", "print the examples in Kafka as JSON lines")
    command("rejects", "topics", "print the rejected records in Kafka as JSON lines")
    sub = command("forget", "topics", "erase a user's history from the join")
    sub.add_argument("user", metavar="USER")
    command("status", "status", "say whether all is healthy and, if not, why", "", True)
    sub = command("models", "versions", "list the versions; promote, pin or roll back", json=True)
    _add_orders(sub)
    sub = command("report", "versions", "write the HTML report", json=True)
    sub.add_argument("--out", metavar="F.html", help="default: .clickloop/report.html")
    sub.add_argument(
        "--explain", type=_positive, metavar="VERSION", help="default: the one before the newest"
    )
    return parser


def _add_cut(sub: argparse.ArgumentParser) -> None:
    """These cut before the join. The auctions' `--since` cuts after it, with histories kept."""
    cut = sub.add_argument_group("to use only part of the files")
    cut.add_argument("--since", dest="cut_since", metavar="TIME", help=_TIME)
    cut.add_argument("--until", dest="cut_until", metavar="TIME")
    cut.add_argument("--sample", type=_share, metavar="SHARE", help="of the users, as in 0.1")


def _add_auction_options(sub: argparse.ArgumentParser, page: str = "") -> None:
    sub.epilog = "With no FILE, it reads the auctions topic."
    sub.add_argument("--since", metavar="TIME", help=_TIME)
    sub.add_argument("--until", metavar="TIME")
    if page:
        sub.add_argument("--out", metavar="F.html", help=f"default: .clickloop/{page}.html")


def _add_orders(models: argparse.ArgumentParser) -> None:
    actions = models.add_subparsers(dest="action", metavar="ACTION")
    for name, summary, count in (
        ("promote", "make a model the champion", None),
        ("pin", "make a model the champion, and keep it so whatever the verdicts", None),
        ("unpin", "let verdicts choose the champion again", ""),
        ("rollback", "pin an earlier model, and have the trainer go on from its version", "?"),
    ):
        sub = actions.add_parser(name, help=summary, description=summary)
        sub.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
        if count != "":
            sub.add_argument("model", nargs=count, metavar="MODEL", help="as in dstn/42, or 42")
    sub.add_argument(
        "--skip", nargs=2, metavar=("FROM", "TO"), help="event times that are never to be learned"
    )
    sub.epilog = "By default: the last version before --skip, or else the previous champion."
