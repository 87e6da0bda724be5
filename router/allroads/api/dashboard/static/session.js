// The turns of one session, oldest first, with the model and the cached share of each.

import { get, messageOf } from "./api.js";
import { badges, failure } from "./decision.js";
import { byId, fill, h, share, table } from "./dom.js";
import { count, counted, dollars, moment, percent, sum } from "./format.js";
import { here, link, linkAlone } from "./address.js";
import { name } from "./text.js";

const REPLYING = ["sample", "ladder", "reflect", "escalate", "bypass"];
const card = byId("session");

let shown;

export const forgetSession = () => (shown = undefined);

/** It may have to search the whole log, so it does not refresh by itself. */
export async function showSession() {
  const { session, before } = here();
  const wanted = link({});
  if (shown === wanted) return;
  shown = wanted;
  card.ariaBusy = true;
  const found = session ? await get("decisions", { session, before }).catch(messageOf) : { decisions: [] };
  if (shown !== wanted) return;
  card.ariaBusy = false;
  if (typeof found === "string") {
    forgetSession();
    fill(card, failure(found));
  } else fill(card, view(found));
}

function reload() {
  forgetSession();
  showSession().then(() => card.querySelector("button")?.focus());
}

function view({ decisions, older, searched_to }) {
  const { session, before } = here();
  const turns = decisions.toReversed();
  return [
    h(
      "header",
      h("h2", "Session ", h("code", name(session))),
      h("button", { type: "button", on: { click: reload } }, "Refresh"),
    ),
    h("p.hint", "Requests that gave this name for their session, or that open with the same messages."),
    h("p", turns.length ? totals(turns) : "No turn of this session was found."),
    turns.length > 0 &&
      table("figured.cells", ["Turn", "Served by", "Tokens in", "Cached", "Cost"], turns.map(row)),
    (older || before) &&
      h(
        "div.tools",
        older && h("a.button", { href: link({ before: older }) }, "Earlier turns"),
        before && h("a.button", { href: link({ before: "" }) }, "Latest turns"),
        searched_to && h("span.hint", `The log was searched back to ${moment(searched_to)}.`),
      ),
  ];
}

function totals(turns) {
  const models = turns.map(({ served_by }) => served_by).filter(Boolean);
  const changes = models.filter((model, at) => at > 0 && model !== models[at - 1]).length;
  const isPriced = turns.every(({ cost_usd }) => cost_usd != null);
  const cost = isPriced ? sum(turns.map(({ cost_usd }) => cost_usd)) : null;
  return `${counted(turns.length, "turn")}, with ${counted(changes, "change")} of model. Cost: ${dollars(cost)}.`;
}

/** The prompt of the model that served, on average over its calls, and the share that it had cached. */
function prompt({ calls, served_by }) {
  const own = calls.filter(
    ({ model, purpose, outcome, after_reply }) =>
      model === served_by && REPLYING.includes(purpose) && outcome === "ok" && !after_reply,
  );
  const total = (field) => sum(own.map((call) => call[field]));
  if (!total("prompt_tokens")) return null;
  return {
    tokens: Math.round(total("prompt_tokens") / own.length),
    cached: total("cached_tokens") / total("prompt_tokens"),
    isEstimated: own.some(({ estimated }) => estimated),
  };
}

function row(turn) {
  const { id, time, served_by, reason, error, cost_usd } = turn;
  const sent = prompt(turn);
  const cached = sent && [
    h("span.track.policy", sent.cached > 0 && h("span", { style: { width: share(sent.cached) } })),
    percent(sent.cached),
    sent.isEstimated && h("span.hint", "estimated"),
  ];
  return h(
    "tr",
    h(
      "th",
      { scope: "row" },
      h("a.to-list", { href: linkAlone({ decision: id }) }, moment(time)),
      badges(turn),
      h("span.hint", name(error ?? reason ?? "")),
    ),
    [served_by && name(served_by), sent && count(sent.tokens), cached, dollars(cost_usd)].map((content) =>
      h("td", content ?? "–"),
    ),
  );
}
