"""Takes the pictures in the docs from `allroads demo`. Its audits fall by chance, so its figures vary.

It needs Pillow, which no extra installs.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from processes import running

WIDTH, MARGIN = 1440, 14


def photograph_overview(page: Page, path: Path) -> None:
    """Down to the end of the open decision's graph."""
    page.evaluate("scrollTo(0, 0)")
    bottom = page.locator(".graph").evaluate("graph => graph.getBoundingClientRect().bottom")
    page.set_viewport_size({"width": WIDTH, "height": round(bottom) + MARGIN})
    page.screenshot(path=path)


def photograph_decision(page: Page, path: Path) -> None:
    page.locator("#opened").screenshot(path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--light", default="lamp in stock", help="Search words for dashboard.png.")
    parser.add_argument("--dark", default="lowest price", help="The same for dashboard-graph.png.")
    parser.add_argument("--output", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    from PIL import Image

    pictures = [
        ("dashboard.png", "light", options.light, photograph_overview),
        ("dashboard-graph.png", "dark", options.dark, photograph_decision),
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        running([sys.executable, "-m", "allroads", "demo"], "/health", Path(folder)) as demo,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        address = f"http://127.0.0.1:{demo.port}/dashboard"
        for name, scheme, words, photograph in pictures:
            page = browser.new_page(
                viewport={"width": WIDTH, "height": 2400}, color_scheme=scheme, locale="en-GB"
            )
            search = {"words": words, "flag": "disagreed"}
            if not (
                found := page.request.get(f"{address}/data/decisions", params=search).json()["decisions"]
            ):
                sys.exit(f"No decision whose samples disagreed has the words '{words}'.")
            doubtful = min(found, key=lambda each: each["confidence"])
            page.goto(f"{address}#decision={doubtful['id']}")
            page.wait_for_selector(".canvas")
            page.wait_for_selector("#decisions .row")
            photograph(page, path := options.output / name)
            # A palette brings the file to a third of its size.
            palette = Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1)
            palette.save(path, optimize=True)


if __name__ == "__main__":
    main()
