"""The splits and the list, in headless Chromium. The tests share one log, and leave it as it is."""

import re
import time
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.api.dashboard.browsing import FITS, PHONE
from tests.state.support import audited, decision
from tests.support import Upstream, config_for, proxy_in_thread, wait_for

NOW = time.time()


def said(question):
    return {"question": question, "reply": "18", "error": None, "samples": [], "answers": []}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    mail = {"route": "mail", "tag": "post", "policy_id": "p2", "time": NOW - 4000}
    records = [
        *(
            decision(n, time=NOW - 60 * n, tag="shop", policy_id="p1", text=said(f"Order {n}"))
            for n in range(60)
        ),
        audited("fine", **mail),
        audited("worse", **mail, agrees=False, verdict="worse", text=said("Ein Brief über ÄPFEL")),
        decision("split", **mail, votes=(2, 1)),
        decision("lone", **mail, votes=(1,)),
        decision("poor", **mail, degraded=True),
        decision("broken", **mail, status="failed", error="502 upstream_error", large_cost_usd=0),
        decision("trial", route="trial", time=NOW - 5000, shadow=True, cost_usd=1, shadow_cost_usd=0.25),
        decision("ancient", time=NOW - 5 * 86400, text=said("Order of the last week")),
    ]
    with (
        Upstream() as upstream,
        proxy_in_thread(config_for(upstream, tmp_path_factory.mktemp("list"))) as proxy,
    ):
        for record in records:
            proxy.app.state.engine.store.log(record)
        yield proxy


@pytest.fixture
def show(show):
    """The page is shared, so this waits until it has left the last test's figures."""
    page = show("view=playground")

    def go(*place):
        page.mouse.move(0, 0)
        with page.expect_request(lambda request: "/data/decisions?" in request.url):
            return show(*place)

    return go


def expect_rows(page, *ids):
    listed = "[...document.querySelectorAll('#decisions .row')].map(row => row.dataset.key).join()"
    wait_for(lambda: page.evaluate(listed) == ",".join(map(str, ids)))


def test_the_figures_split_by_route_tag_and_policy(show):
    page = show()
    rows = page.locator("#splits tbody tr")

    expect(rows.nth(0).locator("td")).to_have_text(["60", "$54.0090%", "–not measured", "0"])
    expect(rows.nth(1).locator("td")).to_have_text(
        ["6", "$2.4048%", "50%up to 91%, 2 audits, for 2 requests", "11 degraded"]
    )
    expect(rows.nth(2)).to_contain_text("trialIf it were live1$0.7575%")
    page.get_by_role("link", name="Policy", exact=True).click()
    expect(rows.locator("th")).to_contain_text(["p1auto", "p2mail", "None"])
    page.get_by_role("link", name="Tag", exact=True).click()
    assert page.url.endswith("#by=tag")
    page.get_by_role("link", name="post", exact=True).click()
    expect(page.locator(".claim")).to_contain_text(["Saved 48%", "50% of replies were worse"])
    expect(page.get_by_label("Tag", exact=True)).to_have_value("post")
    expect(page.locator("#decisions .row")).to_have_count(6)


def test_the_figures_lead_to_their_requests_and_each_filter_has_an_address(show):
    page = show()

    for words, name in (
        ("List them", "worse"),
        ("1 failed", "broken"),
        ("1 degraded", "poor"),
        ("1 unch", "lone"),
    ):
        page.get_by_role("link", name=words).click()
        expect_rows(page, name)
        expect(page.locator("#opened .id")).to_have_text(name)
    page.get_by_label("Outcome").select_option("Samples disagreed")
    expect_rows(page, "split")
    assert page.url.endswith("#flag=disagreed")
    expect(page.get_by_label("Outcome")).to_have_value("disagreed")


def test_search_finds_words_an_id_and_a_time(show):
    page = show()

    def search(words):
        page.get_by_label("Search", exact=True).fill(words)
        page.keyboard.press("Enter")

    search("äpfel brief")
    expect_rows(page, "worse")
    search("ancient")
    expect_rows(page, "ancient")
    page.go_back()
    expect(page.get_by_label("Search", exact=True)).to_have_value("äpfel brief")
    search('"last week"')
    page.get_by_role("link", name="Search all that is kept").click()
    expect_rows(page, "ancient")

    page = show("tag=shop")
    page.get_by_label("Up to").fill(f"{datetime.fromtimestamp(NOW - 60 * 57):%Y-%m-%dT%H:%M}")
    expect_rows(page, 57, 58, 59)
    expect(page.get_by_label("Up to")).to_have_value(
        f"{datetime.fromtimestamp(NOW - 60 * 57):%Y-%m-%dT%H:%M}"
    )


def test_pages_survive_a_reload_back_and_a_double_click(show):
    page = show("tag=shop")
    first = page.locator("#decisions .preview").first
    expect(first).to_have_text("Order 0")

    page.locator("#older").evaluate("button => { button.click(); button.click() }")
    expect(first).to_have_text("Order 25")
    page.get_by_role("button", name="Older").click()
    expect(first).to_have_text("Order 50")
    page.get_by_role("button", name="Newer").click()
    expect(first).to_have_text("Order 25")
    page.reload()
    expect(first).to_have_text("Order 25")
    page.go_back()
    expect(first).to_have_text("Order 50")
    expect(page.get_by_label("Tag", exact=True)).to_have_value("shop")
    page.get_by_role("button", name="Newest").click()
    expect(page.locator("#list-status")).to_have_text("Updates by itself.")
    first.hover()
    expect(page.locator("#list-status")).to_contain_text("Paused")


def test_with_the_proxy_down_no_figures_stand_under_another_routes_name(show):
    page = show()
    expect(page.locator("#decisions .row")).to_have_count(25)

    page.route("**/data/**", lambda route: route.abort())
    page.get_by_label("Route", exact=True).select_option("mail")
    expect(page.locator("#problems")).to_contain_text("The proxy cannot be reached")
    expect(page.locator("#figures")).to_be_hidden()
    expect(page.locator("#decisions")).to_be_hidden()
    page.unroute("**/data/**")
    page.go_back()
    expect(page.locator("#figures")).to_be_visible()


def test_a_phone_shows_the_whole_list_or_one_decision(show):
    page = show("decision=3", PHONE)
    page.reload()
    expect(page.locator("h2.question")).to_be_in_viewport()
    expect(page.locator("#figures")).to_be_hidden()

    page.get_by_role("link", name="All decisions").click()
    expect(page.locator("#decisions .row")).to_have_count(25)
    assert page.locator("#decisions").evaluate("list => list.scrollHeight <= list.clientHeight")
    controls = page.locator(":is(.masthead, .filters) :is(a, select, button, input):visible")
    assert min(controls.evaluate_all("all => all.map(each => each.offsetHeight)")) >= 44
    assert page.evaluate(FITS)

    page.get_by_role("link", name=re.compile("Order 20")).click()
    expect(page.locator("h2.question")).to_have_text("Order 20")
    expect(page.locator("h2.question")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("link", name=re.compile("Order 20"))).to_be_in_viewport()
