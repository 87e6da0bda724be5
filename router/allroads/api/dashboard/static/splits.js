// The figures for each route, tag and policy.

import { h, refill, table } from "./dom.js";
import { count, counted, dollars, percent, sum } from "./format.js";
import { fromFirstPage, here, link } from "./address.js";
import { answered, shownTotals } from "./totals.js";
import { name } from "./text.js";

const FIELDS = { route: "Route", tag: "Tag", policy_id: "Policy" };
const FIRST_ROWS = 8;
const OTHER_TAGS = "(other)";

let showsAll = false;

export function showSplits(card, splits, routes) {
  const fields = Object.keys(FIELDS).filter((field) => Object.keys(splits[field]).length > 1);
  const by = fields.includes(here().by) ? here().by : fields[0];
  card.hidden = !by;
  if (!by) return;
  refill(card, [splits[by], fields, routes, here(), showsAll], () => {
    const rows = Object.entries(splits[by]).sort(([, a], [, b]) => b.requests - a.requests);
    const tab = (field) =>
      h(
        "a",
        { href: link({ by: field }), "aria-current": field === by ? "page" : null, "data-key": field },
        FIELDS[field],
      );
    function click() {
      showsAll = true;
      showSplits(card, splits, routes);
    }
    const shown = showsAll ? rows : rows.slice(0, FIRST_ROWS);
    return [
      h("header", h("h2", "Split by"), h("nav", { "aria-label": "Split by" }, fields.map(tab))),
      table(
        "figured",
        [FIELDS[by], "Requests", "Saved", "Worse", "Failed"],
        shown.map(([value, totals]) => row(by, value, totals, routes)),
      ),
      shown.length < rows.length && h("button", { type: "button", on: { click } }, `Show all ${rows.length}`),
    ];
  });
}

const cell = (value, hint) => [value, hint && h("span.hint", hint)];

function row(field, value, totals, routes) {
  const shown = shownTotals(totals, routes);
  const label = value ? name(value) : "None";
  const isPresent = routes.some(({ policy_id }) => policy_id === value);
  const failed = sum(Object.values(totals.unanswered));
  return h(
    "tr",
    h(
      "th",
      { scope: "row" },
      value && value !== OTHER_TAGS
        ? h("a", { href: link(fromFirstPage({ [field]: value })), "data-key": `${field} ${value}` }, label)
        : label,
      field === "policy_id" && h("span.hint", name(totals.routes.join(", ")), isPresent && " (in use)"),
      shown.isTrial && h("span.badge.bypass", "If it were live"),
    ),
    [
      count(totals.requests),
      saved(shown),
      worse(shown),
      cell(
        failed ? h("span.loss", count(failed)) : "0",
        totals.degraded > 0 && `${count(totals.degraded)} degraded`,
      ),
    ].map((content) => h("td", content)),
  );
}

function saved({ savings }) {
  if (!savings) return h("span.unknown", "–");
  const { saved_usd, cost_share } = savings;
  const size = cost_share != null && percent(Math.abs(1 - cost_share));
  return saved_usd < 0
    ? cell(h("span.loss", dollars(saved_usd)), size && `${size} more`)
    : cell(dollars(saved_usd), size);
}

function worse({ worse, agreement, isJudged, isPromised }) {
  if (!worse) return cell(h("span.unknown", "–"), isPromised ? "see its promise" : "not measured");
  const { value, high, count: audits } = worse.share;
  const notes = [
    `up to ${percent(high)}`,
    counted(audits, isJudged ? "audit" : "ungraded audit"),
    agreement.covered < answered(agreement) && `for ${counted(agreement.covered, "request")}`,
  ];
  return cell(percent(value), notes.filter(Boolean).join(", "));
}
