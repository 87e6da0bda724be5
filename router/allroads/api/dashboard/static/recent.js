// The list of recent decisions, and the one that is open beside it.

import { get, messageOf } from "./api.js";
import { badge, decisionView, failure } from "./decision.js";
import { byId, fill, h, refill } from "./dom.js";
import { counted, moment, score } from "./format.js";
import { go, here, link, scope } from "./place.js";

const list = byId("decisions");
const panel = byId("opened");

/** The id before each page that has been turned. */
let cursors = [];
let rows = [];
let filters;
let openedId;
let hasFailed = false;
let latestTurn = 0;

export async function refreshRecent({ turned = false } = {}) {
  const { action, decision } = here();
  const wanted = { ...scope(), action };
  const hasChanged = filters !== JSON.stringify(wanted);
  if (hasChanged) [filters, cursors] = [JSON.stringify(wanted), []];
  byId("action").value = action;
  // New rows must not move the one that is about to be chosen.
  const isInUse =
    list.querySelector(":focus-visible") || (matchMedia("(hover)").matches && list.matches(":hover"));
  if (isInUse && !hasChanged && !turned) return;
  const turn = ++latestTurn;
  const page = await get("decisions", { ...wanted, before: cursors.at(-1) });
  if (turn !== latestTurn) return;
  rows = page.decisions;
  refill(list, [rows, filters], () => (rows.length ? rows.map(row) : h("li.hint", "No decision matches.")));
  byId("newer").disabled = !cursors.length;
  byId("older").disabled = !page.has_more;
  if (!decision && (hasChanged || !openedId)) showOpened(rows[0]?.id);
  markOpened();
}

export async function showOpened(id) {
  if (id === openedId && !hasFailed) return;
  [openedId, hasFailed] = [id, false];
  markOpened();
  if (!id) return fill(panel);
  panel.ariaBusy = true;
  const found = await get(`decisions/${encodeURIComponent(id)}`).catch(messageOf);
  if (id !== openedId) return;
  hasFailed = typeof found === "string";
  fill(panel, hasFailed ? failure(found) : decisionView(found));
  panel.ariaBusy = false;
}

function markOpened() {
  const links = [...list.querySelectorAll("a")];
  const stop = links.find((item) => item.dataset.key === openedId) ?? links[0];
  for (const item of links) {
    item.ariaCurrent = item.dataset.key === openedId;
    item.tabIndex = item === stop ? 0 : -1;
  }
}

function row({ id, action, status, error, degraded, shadow, confidence, question, reason, samples, route, time }) {
  function click(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    showOpened(id);
    go({ decision: id });
    const { top } = panel.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) panel.scrollIntoView({ block: "start" });
  }
  const flags = [degraded && "degraded", shadow && "shadow"].filter(Boolean);
  return h(
    "li",
    h(
      "a",
      { href: link({ decision: id }), "data-key": id, on: { click } },
      h(
        "span.top",
        badge(action, status),
        confidence != null && h("b", { title: "Confidence" }, score(confidence)),
        h("time", moment(time)),
      ),
      h("span.preview", question || error || reason),
      h("span.hint", [route, counted(samples, "sample"), ...flags].filter(Boolean).join(" · ")),
    ),
  );
}

async function turnTo(pages) {
  cursors = pages;
  await refreshRecent({ turned: true }).catch((error) =>
    refill(list, null, () => h("li.hint", messageOf(error))),
  );
  list.scrollTop = 0;
  list.querySelector("a")?.focus({ preventScroll: true });
}

byId("newer").addEventListener("click", () => turnTo(cursors.slice(0, -1)));
byId("older").addEventListener("click", () => turnTo([...cursors, rows.at(-1).id]));
list.addEventListener("keydown", (event) => {
  const side = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!side) return;
  event.preventDefault();
  event.target.closest("li")?.[side]?.firstElementChild.focus();
});
