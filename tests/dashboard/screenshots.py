"""Makes the pictures in the docs, by replaying the recording of a pool through the proxy.

The replay is spread over `--minutes`, so that the chart over time has something to show. It is skipped if
`--state` already exists.
"""

import argparse
import random
import time
from pathlib import Path

from PIL import Image

from allroads.recording.format import read_recording
from tests.dashboard.browsing import chromium
from tests.support import Say, Upstream, proxy_in_thread, user

SMALL_PRICE, LARGE_PRICE = 0.15, 3


def configure(upstream, rows, state):
    by_question = {row.question: row for row in rows}

    def as_recorded(body):
        row = by_question[body["messages"][0]["content"]]
        reply = next(reply for reply in (*row.small, *row.large) if reply.model == body["model"])
        prompt, written, *_ = row.usage(reply)
        usage = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
        return Say(reply.text, usage=usage)

    small, large = [reply.model for reply in rows[0].small], rows[0].large[0].model
    prices = dict.fromkeys(small, SMALL_PRICE) | {large: LARGE_PRICE}
    for name in prices:
        upstream.script(name, as_recorded)
    policy = {"escalate": {"lowest_percent": 10}}
    return {
        "models": {name: upstream.model(name, price={"input": p, "output": p}) for name, p in prices.items()},
        "routes": {"auto": {"sample": small, "escalate_to": large, "audit_percent": 10, "policy": policy}},
        "log": {"text": True},
        "state": f"sqlite:///{state}",
    }


def decision_id(proxy, words):
    before = ""
    while rows := proxy.send(f"/dashboard/data/decisions?before={before}").json["decisions"]:
        for row in rows:
            if words in row["question"]:
                return row["id"]
        before = rows[-1]["id"]
    raise SystemExit(f"No question has the words '{words}'.")


def photograph(browser, address, path, scheme):
    page = browser.new_page(viewport={"width": 1440, "height": 1600}, color_scheme=scheme, locale="en-GB")
    page.goto(address)
    page.wait_for_selector(".canvas")
    page.wait_for_selector("#decisions a")
    if scheme == "dark":
        page.locator(".stage").screenshot(path=path)
    else:
        box = page.locator(".graph").bounding_box()
        page.set_viewport_size({"width": 1440, "height": round(box["y"] + box["height"]) + 14})
        page.screenshot(path=path)
    # A palette brings the file to a third of its size.
    Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(
        path, optimize=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--state", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=25)
    parser.add_argument("--light", required=True, help="Words of the question to open in dashboard.png.")
    parser.add_argument("--dark", required=True, help="The same for dashboard-graph.png.")
    parser.add_argument("--output", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    rows, is_replayed = read_recording(options.recording), options.state.exists()
    with Upstream() as upstream, proxy_in_thread(configure(upstream, rows, options.state)) as proxy:
        for row in () if is_replayed else rows:
            proxy.chat(messages=user(row.question))
            time.sleep(random.expovariate(len(rows) / options.minutes / 60))
        with chromium() as browser:
            for name, scheme in (("dashboard.png", "light"), ("dashboard-graph.png", "dark")):
                address = f"{proxy.url}/dashboard#decision={decision_id(proxy, getattr(options, scheme))}"
                photograph(browser, address, options.output / name, scheme)


if __name__ == "__main__":
    main()
