"""From files to Kafka: nothing is skipped or learned twice, and users keep their histories."""

from clickloop.events import CLICKS, PAGES
from tests.files.shop import NAMES, as_text, expected, pages_of, renamed, traffic
from tests.support.reference import in_order
from trainer.registry import Registry


def test_files_hand_over_to_live_events_with_warm_histories(site, desk, monkeypatch):
    site.set(train__models="lr", model__rows=2**10, join__history_age="2h")
    for name in (name for name in site.env if name.startswith("CLICKLOOP_")):
        monkeypatch.setenv(name, site.env[name])
    site.worker()
    pages = pages_of(rows := traffic(0, pages=150))
    logged = [row for page in pages[:100] for row in page]
    desk.init(desk.write("log.csv", as_text(renamed(logged, NAMES[1]))))
    site.run("train", "log.csv")

    desk.call("feed", "log.csv", "--since", logged[-1]["time"] - 2 * 3_600_000)
    events = []
    for page in pages[95:]:  # the live events overlap the files
        ids = {key: page[0][own] for key, own in (("request_id", "request"), ("user_id", "user"))}
        ids["time"] = page[0]["time"]
        events.append((PAGES, ids | {"ads": [{"ad_id": row["ad"]} for row in page]}))
        events += [(CLICKS, ids | {"ad_id": row["ad"]}) for row in page if row["label"]]
    site.send(events, end=rows[-1]["time"])
    live = in_order(site.examples())[-50:]
    assert live == expected(rows, history_age=2 * 3_600_000)[-50:]
    assert any(page["unclicked"] for page in live[:3])

    site.run("train", "--drain")
    assert Registry(site.config).manifests()[-1].examples == len(rows)
