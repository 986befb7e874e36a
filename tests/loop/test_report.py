"""The report, in a real browser."""

from clickloop.verdict import KPIS, Delta, Evidence, Verdict
from tests.support.browser import MARKUP, rendered


def test_the_report_draws_curves_and_kpis_and_keeps_text_as_text(folder, market_logs):
    registry = folder.for_market()
    folder.run("report", "--out", "empty.html")
    assert "No version has been published" in rendered(folder.path / "empty.html")
    logs = []
    for path in market_logs[::2]:  # with markup in every ad's id, and in a field's values
        text = path.read_text().replace('"ad0', f'"{MARKUP}').replace('"ios"', f'"{MARKUP}"')
        logs.append(folder.write(path.name, text))
    folder.run("train", logs[0], "--clicks", logs[1])
    values = dict.fromkeys([*KPIS, "log_loss"], 1.0)
    evidence = Evidence(9000, 900, values, values, dict.fromkeys(values, Delta(0.02, 0.01, 0.03)))
    registry.record(2, [Verdict(1, "dstn/2", MARKUP, "promote", MARKUP, 0, evidence)])
    folder.run("report")
    page = rendered(folder.config.home / "report.html")
    assert (page.count("<svg"), page.count("<polyline")) == (9, 6)
    assert "RPM: revenue per 1,000 requests" in page and "+2.0%" in page
    assert "What version 3 relies on" in page and "examples that came after" in page
    assert (page.count('class="importance"'), page.count('class="attention"')) == (2, 3)
    assert all(text in page for text in ("ad.ad_id", "unclicked ads", "HCNet's attention"))
    assert page.count("&lt;img") > 10 and not any(
        tag in page for tag in ("<img", "<script", "<link")
    )
