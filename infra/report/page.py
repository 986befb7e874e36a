"""Fills a template in: one HTML file, with its charts drawn in it and nothing to fetch."""

from datetime import UTC, datetime
from pathlib import Path

import jinja2

MEASURES = {
    "rpm": "RPM: revenue per 1,000 requests",
    "cy": "CY: clicks per request",
    "cpc": "CPC: revenue per click",
    "iy": "IY: ads per request",
    "mliy": "MLIY: mainline ads per request",
    "log_loss": "Log loss (lower is better)",
}


def write_page(template: str, path: Path, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("infra.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(f"{template}.html.j2").render(
        written=datetime.now(UTC), **values
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
