"""The view of one decision, in headless Chromium. The tests share a proxy, but not decisions."""

import asyncio
import base64
import json
import threading

import pytest
from playwright.sync_api import expect

from tests.api.dashboard.browsing import DESKTOP, FITS, PHONE, refresh
from tests.support import (
    QUESTION,
    Say,
    Upstream,
    chain,
    config_for,
    fail,
    proxy_in_thread,
    tokens,
    tool_call,
    user,
)

MARKUP = "<img src=x id=injected>"
THREE = {"samples": {"min": 3, "max": 3}}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with Upstream() as upstream:
        # One sample at a time, so that each takes the scripted reply of its own number.
        models = {"small": {"max_concurrency": 1}, "middle": {"price": {"input": 5, "output": 5}}}
        config = config_for(upstream, tmp_path_factory.mktemp("detail"), models=models, log={"text": True})
        auto, doubting = config["routes"]["auto"], THREE | {"escalate": {"below": 0.999}}
        config["routes"] |= {
            "doubting": auto | {"policy": doubting},
            "ladder": auto | {"policy": doubting, "ladder": ["middle"]},
            "reflecting": auto | {"policy": THREE | {"escalate": None, "reflect": {"below": 0.999}}},
            "checked": auto | {"policy": doubting, "checks": ["python", "sql"]},
            "audited": auto | {"audit_percent": 100},
            "seven": auto | {"policy": {"samples": {"min": 7, "max": 7}}},
        }
        with proxy_in_thread(config) as proxy:
            yield upstream, proxy


@pytest.fixture(scope="module")
def proxy(scene):
    return scene[1]


@pytest.fixture
def opened(scene, show):
    upstream, proxy = scene

    def decide(route, *small, large=None, middle=None, question=QUESTION, size=DESKTOP, **body):
        for model, replies in ("small", small), ("large", [large or chain(18)]), ("middle", [middle]):
            upstream.script(model, *replies).received.clear()
        name = proxy.chat(**{"model": route, "messages": user(question)} | body).json["allroads"]["id"]
        page = show(f"decision={name}", size)
        expect(page.locator("#opened .id")).to_have_text(name)
        return page

    return decide


def sample(page, words):
    return page.locator("details[data-key^=sample] > summary", has_text=words)


def test_errors_are_marked_against_the_large_model_and_then_the_truth(opened):
    page = opened("doubting", chain(21), chain(21), chain(18))

    expect(page.locator(".votes tbody th")).to_have_text(["21", "18large model"])
    expect(page.locator(".cards .suspect")).to_contain_text(["Three boxes hold 21 eggs."])
    expect(sample(page, "gave 18")).not_to_contain_text("suspect")
    calls = page.locator(".part .figured tbody tr")
    expect(calls).to_contain_text([*["Samplesmall10 / 20$0.00003"] * 3, "Escalationlarge10 / 20$0.0006"])

    page.get_by_label("The right answer").fill("21")
    page.keyboard.press("Enter")
    expect(page.locator(".feedback")).to_contain_text("Saved. The served reply was wrong.")
    expect(page.locator(".votes tbody th")).to_have_text(["21true", "18large model"])
    expect(page.locator(".cards .suspect")).to_contain_text(["Three boxes hold 18 eggs."])
    expect(page.locator(".headline")).to_contain_text("By feedback")


def test_no_step_is_marked_where_the_large_model_agrees_with_no_sample(opened):
    page = opened("doubting", chain(21), chain(21), chain(20))

    expect(page.locator(".votes tbody tr").last).to_contain_text("18large model0 of 3")
    expect(page.locator(".graph .legend")).to_contain_text("No sample matches the large model's answer")
    expect(page.locator(".suspect")).to_have_count(0)


def test_an_open_decision_learns_of_its_audit_and_keeps_what_is_typed(opened):
    may_answer = threading.Event()

    async def large(_):
        await asyncio.to_thread(may_answer.wait, 60)
        return chain(18)

    page = opened("audited", chain(21), large=large)
    page.get_by_label("The right answer").fill("eigh")
    sample(page, "Sample 1").click()
    may_answer.set()

    expect(page.locator(".facts")).to_contain_text("differs from the large model")
    expect(page.get_by_label("The right answer")).to_have_value("eigh")
    expect(page.locator("[data-key='sample 0'] pre")).to_be_visible()
    page.get_by_text("The large model, in the audit").click()
    expect(page.locator("[data-key=large] pre")).to_have_text(chain(18))
    expect(page.locator(".part .figured tr").last).to_contain_text("Auditlarge · after the reply")


def test_a_reflection_shows_what_was_told_to_whom_and_the_second_reply(opened, scene):
    page = opened("reflecting", chain(21), chain(21), chain(18), f"Now {MARKUP}\n{chain(18)}")
    told = scene[0].bodies("small")[-1]["messages"][-1]["content"]

    expect(page.locator("blockquote .line")).to_have_text(told.split("\n"))
    expect(page.locator(".review > p")).to_contain_text("gave 21")
    expect(page.locator("[data-key=second] pre")).to_contain_text(MARKUP)
    expect(page.locator(".votes tbody th")).to_have_text(["21", "18second reply"])
    expect(sample(page, "suspect")).to_contain_text(["Told of step 2"])
    expect(sample(page, "suspect")).to_have_count(1)
    expect(page.locator(".cards .suspect")).to_contain_text(["Three boxes hold 21 eggs."])


def test_a_rung_is_told_from_a_sample(opened):
    page = opened("ladder", chain(21), chain(20), chain(18), middle=chain(18))

    expect(sample(page, "Rung")).to_contain_text("middlegave 182 stepsServed")
    sample(page, "Rung").click()
    expect(page.locator("details[open]")).to_contain_text("is sent the client's request")
    expect(page.locator(".part .figured tr").last).to_contain_text("Rungmiddle10 / 20$0.00015")


def test_a_leader_that_is_not_the_most_confident_is_explained(scene, show):
    upstream, proxy = scene
    upstream.script("small", chain(21), chain(21), chain(18)).received.clear()
    name = proxy.chat().json["allroads"]["id"]
    stored = proxy.send(f"/dashboard/data/decisions/{name}").json
    stored["confidence"], stored["detail"]["graph"]["answers"][1]["confidence"] = 0.27, 0.73
    page = show("view=playground")
    page.route(f"**/decisions/{name}*", lambda route: route.fulfill(json=stored))
    show(f"decision={name}")

    expect(page.locator("#opened .ballot")).to_contain_text("The most common answer leads, though the scorer")


def calling(city):
    return Say(
        None, "tool_calls", {"tool_calls": [tool_call("weather", json.dumps({"city": city, "days": 2}))]}
    )


TOOLS = {"tools": [{"type": "function", "function": {"name": "weather"}}]}
STRUCTURED = {
    "SQL": (lambda n: f"SELECT name FROM t WHERE age > {n} ORDER BY name", "WHERE age > 7", {}),
    "code": (lambda n: f"```js\nlet s = '{MARKUP} $a$';\nreturn s + {n};\n```", "return s + 7;", {}),
    "JSON": (lambda n: json.dumps({"name": MARKUP, "size": n}), '"size": 7', {}),
    "tool calls": (calling, '"city": 7,', TOOLS),
}


@pytest.mark.parametrize("kind", STRUCTURED)
def test_structured_replies_show_as_differences(opened, kind):
    reply, line, body = STRUCTURED[kind]
    page = opened("doubting", reply(7), reply(7), reply(8), large=reply(9), question="Write it.", **body)

    expect(page.locator(".facts")).to_contain_text(f"Compared as{kind}")
    expect(page.locator(".diff del")).to_have_text([line, line])
    expect(page.locator(".diff ins mark")).to_have_text(["8", "9"])
    expect(page.locator("[data-key='difference large'] summary")).to_contain_text("The large model")
    expect(page.locator("#injected, .formula")).to_have_count(0)


def test_formulas_are_typeset_whole_and_can_do_nothing_else(opened):
    long = (
        r"\frac{a_1 + a_2 + a_3 + a_4}{\sqrt{b}} = \vec{v} + \pmb{x} + \begin{pmatrix} 1 \\ 2 \end{pmatrix}"
    )
    steps = [
        rf"1. We know that \({long}\) for {n}.{chr(10)}Final answer: $\boxed{{\frac{{\sqrt{{5}}}}{{{n}}}}}$."
        for n in (2, 2, 3)
    ]
    hostile = (
        rf"$\href{{https://example.org}}{{x}} \includegraphics{{a.png}} \text{{{MARKUP}}}$ and $\nonsense$"
    )
    page = opened("auto", *steps, question=rf"Pens cost $5 and $10. What is $x^2$? {hostile}")

    expect(page.locator("h2.question .typeset")).to_have_count(2)
    expect(page.locator("h2.question")).to_contain_text("Pens cost $5 and $10. What is")
    expect(page.locator("h2.question .formula").last).to_have_text(r"$\nonsense$")
    expect(page.locator(".votes .mfrac")).to_have_count(2)
    expect(page.locator(".cards .step .mtable").first).to_be_visible()
    page.wait_for_function(
        "() => [...document.querySelectorAll('.cards .label, .cards .typeset')].every(each =>"
        " each.scrollWidth <= each.clientWidth + 1 && each.scrollHeight <= each.clientHeight + 2)"
    )
    expect(page.locator("#injected, .formula :is(a, img)")).to_have_count(0)


def test_prices_and_code_are_no_formulas_and_load_no_typesetter(opened):
    page = opened("auto", chain(18), question="From $5 to $10, is 2**10 more?")
    page.reload()
    expect(page.locator(".cards")).to_be_visible()
    cases = {
        "$5 and $10": [],
        "$5-$10, or $5,$6 and $1.50/$2": [],
        "5$, or 10$": [],
        "$250,000 - $175,000 = $75,000": [],
        "3*$5=$<<3*5=15>>15, or $5+$(3) and $2*3=$ 6": [],
        "US$5 or ($7 in US$)": [],
        "echo $HOME/$USER and `$x$`": [],
        r"\$5 and \$6": [],
        "It is $5, so $x = 5$ and $2xy$ or $4,$": ["x = 5", "2xy", "4,"],
        r"$\$18$, $ \pi $ and $12$": [r"\$18", r" \pi ", "12"],
        "\\[a\nb\\] $$c$$ \\(d\\)": ["a\nb", "c", "d"],
    }
    found = page.evaluate(
        """async texts => {
            const { pieces } = await import("./dashboard/static/formulas.js");
            return texts.map(text => pieces(text).flatMap(piece => piece.tex ?? []));
        }""",
        list(cases),
    )

    assert dict(zip(cases, found, strict=True)) == cases
    assert not page.evaluate("performance.getEntriesByType('resource').some(r => r.name.includes('katex'))")


def test_right_to_left_text_reads_in_order_even_after_a_latin_word(opened):
    question = "Python היא שפה טובה מאוד"
    page = opened(
        "auto", *(f"1. Java هي لغة برمجة رقم {n}.\nThe answer is {n}." for n in (7, 7, 8)), question=question
    )
    sample(page, "Sample 1").click()

    places = (
        "h2.question .line",
        "#decisions .preview",
        ".cards .step .label",
        ".steps li > span",
        "pre .line",
    )
    for place in places:
        expect(page.locator(place).first).to_have_css("direction", "rtl")
    expect(page.locator("pre .line").last).to_have_css("direction", "ltr")


def test_a_phone_shows_the_leader_of_six_answers_and_cuts_no_emoji(opened):
    question = "Count " + "x " * 296 + "y👩‍👩‍👧 and more"
    page = opened("seven", *map(chain, (1, 2, 3, 4, 5, 6, 6)), question=question, size=PHONE)
    expect(page.locator(".map .answer")).to_have_count(6)

    frame = page.locator(".scroller").bounding_box()
    for answer in page.locator(".map .answer").all():
        box = answer.bounding_box()
        assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"]
    assert page.locator("h2.question").inner_text().endswith("x y…")
    assert page.evaluate(FITS)


def test_steps_keep_their_signs_powers_and_rows(opened):
    def reply(profit):
        working = (
            rf"We have 2**10 = 1024. It is $\\begin{{pmatrix}} 1 \\ 2 \\end{{pmatrix}}$. So x = {profit}."
        )
        return f'{{"reasoning": "{working}", "answer": "{profit}"}}'

    page = opened("auto", reply(7), reply(7), reply(-7))

    expect(page.locator(".cards")).to_contain_text("2**10 = 1024")
    expect(page.locator(".cards .step mtr")).to_have_count(2)
    expect(page.locator(".cards .suspect")).to_contain_text("x = -7")


# Moves a formula out of the graph, and leaves it at the same place on the screen, in the same type.
OUT_OF_THE_GRAPH = """formula => {
  const { left, top, width, height } = formula.getBoundingClientRect();
  const { font, color, textAlign } = getComputedStyle(formula);
  const background = getComputedStyle(formula.closest(".node")).backgroundColor;
  Object.assign(formula.style, { font, color, textAlign, background, position: "absolute" });
  for (const [name, px] of Object.entries({ left: left + scrollX, top: top + scrollY, width, height }))
    formula.style[name] = `${px}px`;
  document.body.append(formula);
}"""
DIFFERING_PIXELS = """async pictures => {
  const [a, b] = await Promise.all(pictures.map(async png => {
    const image = await createImageBitmap(new Blob([Uint8Array.from(atob(png), each => each.charCodeAt())]));
    const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return canvas.getImageData(0, 0, image.width, image.height).data;
  }));
  return a.filter((value, at) => at % 4 === 1 && Math.abs(value - b[at]) > 64).length;
}"""
RULES_THAT_REACH_A_FORMULA = """() => {
  const rules = [...document.styleSheets].filter(({ href }) => !href.includes("katex"))
    .flatMap(sheet => [...sheet.cssRules]).flatMap(rule => (rule.selectorText ? rule : [...rule.cssRules]));
  const parts = [...document.querySelectorAll(".katex *")];
  return rules.map(rule => rule.selectorText)
    .filter(rule => !/^\\*|katex/.test(rule) && parts.some(part => part.matches(rule)));
}"""


def test_a_formula_looks_the_same_in_a_card_as_outside_the_graph(opened):
    signs = r"\sqrt{42} \vec{v} \underbrace{a}_{2} \left| \frac{\frac{x}{2}}{3} \right| \text{ and } y"
    rows = "\n".join(rf"a_{{{n}}} &= {' + '.join(['1'] * 70)} \\" for n in range(8))
    replies = [
        f"1. Take ${signs}$.\n2. So $y = {n}$.\nThe answer is $\\boxed{{\\sqrt{{{n}}}}}$." for n in (2, 2, 3)
    ]
    replies[2] = replies[2].replace("2. So", f"\\begin{{align*}}\n{rows}\n\\end{{align*}}\n\n2. So")
    page = opened("auto", *replies)
    formula = page.locator(".cards .typeset").first
    expect(page.locator(".cards .answer .sqrt")).to_have_count(2)
    expect(page.locator(".cards .formula:not(.typeset)")).to_have_count(0)
    expect(page.locator(".cards .step .mtable").first).to_be_visible()
    assert page.evaluate(RULES_THAT_REACH_A_FORMULA) == []

    page.mouse.move(0, 0)
    formula.scroll_into_view_if_needed()
    element, box = formula.element_handle(), formula.bounding_box()
    in_the_card = page.screenshot(clip=box)
    element.evaluate(OUT_OF_THE_GRAPH)
    outside = page.screenshot(clip=box)
    element.evaluate("formula => formula.querySelector('.sqrt svg').remove()")
    without_the_root = page.screenshot(clip=box)
    element.evaluate("formula => formula.remove()")

    def differing(*pictures):
        return page.evaluate(DIFFERING_PIXELS, [base64.b64encode(each).decode() for each in pictures])

    # Edges are smoothed a little differently, which is far less than the loss of one sign.
    assert differing(in_the_card, outside) < differing(outside, without_the_root) / 4


def test_a_card_shows_all_its_steps_and_marks_follow_the_feedback(opened):
    def reply(each):
        return f"1. A box holds {each} eggs.\n2. Three hold {3 * each} eggs.\nThe answer is {3 * each}."

    page = opened("doubting", reply(7), reply(7), reply(6))
    suspect, legend = page.locator(".cards .suspect"), page.locator(".graph .legend")
    expect(suspect.locator(".label")).to_have_text(["A box holds 7 eggs.", "Three hold 21 eggs."])
    expect(legend).to_contain_text("if the large model is right")

    page.get_by_role("button", name="Wrong", exact=True).click()
    expect(legend).to_contain_text("if the leading answer is right")
    expect(suspect).to_contain_text(["eggs"])
    expect(suspect).not_to_contain_text("7 eggs")


def test_feedback_is_shown_whole_kept_and_never_contradictory(opened, proxy):
    page = opened("auto", chain(18))
    name, box = page.locator("#opened .id").inner_text(), page.get_by_label("The right answer")
    truth = (
        "Each of the three boxes holds seven eggs, whatever the label on the box may say.\nThe answer is 21."
    )
    proxy.send("/v1/feedback", {"id": name, "answer": truth})
    refresh(page)
    expect(box).to_have_value(truth)
    expect(page.locator(".facts")).to_contain_text("The answer is 21. (served wrong)")

    page.get_by_role("button", name="Right", exact=True).click()
    expect(page.locator(".feedback")).to_contain_text("Not saved: the served reply does not give this answer")
    page.get_by_role("button", name="Wrong", exact=True, pressed=True).click()
    expect(page.locator(".feedback")).to_contain_text("Saved.")
    stored = proxy.send(f"/dashboard/data/decisions/{name}").json["feedback"]
    assert stored == {"answer": truth, "correct": False}


def test_queries_part_at_the_clause_that_differs_and_on_rows_that_are_shown(opened):
    schema = (
        "CREATE TABLE airports (code TEXT PRIMARY KEY, city TEXT, name TEXT, country TEXT);\n"
        "CREATE TABLE flights (number INTEGER PRIMARY KEY, source TEXT REFERENCES airports(code),\n"
        "  dest TEXT REFERENCES airports(code));"
    )
    landing = (
        "SELECT COUNT(*) FROM airports AS T1 JOIN flights AS T2 ON T1.Code = T2.Dest WHERE T1.City = 'Oslo'"
    )
    leaving = (
        "select count(*) from flights join airports on flights.source  =  airports.code where city = 'Oslo'"
    )
    question = "How many flights land in Oslo?"
    page = opened("checked", landing, landing, leaving, large=landing, question=f"{schema}\n\n{question}")

    expect(page.locator("h2.question")).to_have_text(question)
    expect(page.locator("[data-key='difference 1'] summary .hint")).to_have_text("differ in JOIN")
    expect(page.locator(".diff mark")).to_have_text(["Dest", "source"])
    expect(page.locator(".cards .step", has_text="JOIN")).to_have_count(2)
    tables, first, second = page.locator(".parting pre").all_inner_texts()
    assert {"flights", "airports", "'Oslo'"} <= set(tables.split())
    assert int(first) != int(second)


def test_programs_show_their_checks_and_the_input_on_which_they_parted(opened):
    def program(body):
        return f"```python\ndef size(n: int) -> str:\n    return {body}\n```"

    right, wrong = program("str(n)"), program(f"str(n) if n < 3 else {MARKUP!r}")
    question = "Write size(n), which gives a number as text.\n\nassert size(2) == '2'"
    page = opened("checked", right, wrong, program("'0'"), large=program("f'{n}'"), question=question)

    checks = page.locator(".part", has_text="The served reply").first
    expect(checks.locator("tbody tr")).to_have_text(["pythonpassedSamples 1, 2: passedSample 3: failed"])
    call, *results = page.locator("[data-key='difference 1'] .parting pre").all_inner_texts()
    assert sorted(results) == [f"returns '{int(call.removeprefix('size(')[:-1])}'", f"returns {MARKUP!r}"]
    expect(page.locator("[data-key=served] > summary")).to_contain_text("gave Answer")
    expect(page.locator("#injected, [data-key='difference large']")).to_have_count(0)


def test_a_tool_loop_shows_its_request_every_differing_field_and_its_session(opened):
    def calling(city, days, cached=0):
        call = tool_call("weather", json.dumps({"city": city, "days": days}))
        usage = tokens(1000, 20, prompt_tokens_details={"cached_tokens": cached})
        return Say(None, "tool_calls", {"tool_calls": [call]}, usage)

    loop = [
        *user("Plan a trip."),
        {"role": "assistant", "content": None, "tool_calls": [tool_call("weather", '{"city": "Voss"}')]},
        {"role": "tool", "tool_call_id": "call_weather", "content": "Rain"},
    ]
    body = TOOLS | {"messages": loop, "prompt_cache_key": MARKUP}
    opened("doubting", calling("Oslo", 1, 750), **body)
    page = opened(
        "doubting", *[calling("Oslo", 1)] * 2, calling("Bodø", 2), large=calling("Oslo", 1, 100), **body
    )

    expect(page.locator("[data-key='difference 1'] code")).to_have_text(["weather.city", "weather.days"])
    page.get_by_text("The request", exact=True).click()
    request = page.locator("[data-key=request]")
    expect(request.locator("pre")).to_contain_text(['weather({"city": "Voss"})', "Rain", '"name": "weather"'])
    expect(request).not_to_contain_text("not kept")

    page.get_by_role("link", name="Its session").click()
    expect(page.locator("#session h2")).to_have_text(f"Session {MARKUP}")
    cells = page.locator("#session td:not(:last-child)")
    expect(cells).to_have_text(["small", "1,000", "75%", "large", "1,000", "10%"])
    page.locator("#session tbody a").first.click()
    expect(page.locator("#opened .facts")).to_contain_text("Served bysmall")


def test_a_failed_large_model_has_no_price_of_zero(opened):
    page = opened("doubting", chain(1), chain(2), chain(3), large=fail(400))
    expect(page.locator(".facts")).to_contain_text("Always-largeunknown")


def test_the_playground_takes_the_direction_of_its_text_and_its_status_stays_with_its_decision(scene, show):
    scene[0].script("small", chain(18))
    page = show("view=playground")
    page.get_by_label("Ask a question").fill("كم بيضة في ثلاثة صناديق؟")
    expect(page.locator("#question")).to_have_css("direction", "rtl")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#ask-status")).to_have_text("Accepted.")
    page.go_back()
    expect(page.locator("#ask-status")).to_be_empty()
