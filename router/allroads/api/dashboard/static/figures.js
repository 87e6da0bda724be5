// The headline and the figures beside it.

import { h, share } from "./dom.js";
import { ACTIONS, UNANSWERED, count, counted, dollars, percent } from "./format.js";
import { NO_SEARCH, fromFirstPage, link } from "./address.js";
import { answered, shownTotals } from "./totals.js";

const MOST_ERRORS = 3;

export function figures(summary, routes) {
  const shown = shownTotals(summary, routes);
  return [headline(summary, shown, routes), savings(summary, shown, routes), requests(summary)];
}

const interval = ({ low, high }) => `95% interval ${percent(low)} to ${percent(high)}`;

const listing = (search, ...words) =>
  h("a.to-list", { href: link(fromFirstPage({ ...NO_SEARCH, ...search })) }, words);

function headline({ accuracy, trial }, shown, routes) {
  const byFeedback = accuracy && [
    `By feedback, ${percent(accuracy.value)} of ${counted(accuracy.count, "answer")} were right`,
    ` (${interval(accuracy)}; not a random sample).`,
  ];
  return h(
    "div.card.headline",
    h("div", h("p.claim", saving(shown)), loss(shown, routes)),
    shown.worse ? evidence(shown) : advice(shown, routes),
    shown.worse &&
      routes.some(({ promised }) => promised) &&
      h("p.hint", "This rests on audits in this time range. A promise's own checks are in its panel."),
    trial &&
      !shown.isTrial &&
      h(
        "p.hint",
        `${counted(trial.requests, "request")} in shadow mode got the large model's reply, and count only in the cost. `,
        "Choose such a route to see what going live would do.",
      ),
    byFeedback && h("p.hint", byFeedback),
  );
}

function saving({ savings, isTrial }) {
  if (savings?.cost_share == null)
    return savings?.saved_usd < 0 ? "Nothing was saved" : "No saving is known yet";
  const size = percent(Math.abs(1 - savings.cost_share));
  if (savings.saved_usd < 0) {
    return [isTrial ? "Going live would cost " : "Cost ", h("em.loss", `${size} more`), " than always-large"];
  }
  return [isTrial ? "Going live would save " : "Saved ", h("em", size), " against always-large"];
}

function loss({ savings, worse, agreement, isJudged, isTrial }, routes) {
  if (!worse)
    return !routes.some(({ promised }) => promised) && h("p.claim.unknown", "Quality is not measured");
  const it = savings?.cost_share == null ? "always-large" : "it";
  const [was, would] = isJudged
    ? ["were worse", "would be worse"]
    : [`differed from ${it}`, `would differ from ${it}`];
  const { covered } = agreement;
  const isPartial = covered < answered(agreement);
  return h(
    "p.claim",
    [h("em", percent(worse.share.value)), ` of replies ${isTrial ? would : was}`],
    isPartial && h("small", `among ${counted(covered, "request")} out of ${count(answered(agreement))}`),
  );
}

function evidence({ worse, agreement }) {
  const { value, low, high } = worse.share;
  const end = Math.min(1, Math.ceil(10 * high + 0.5) / 10);
  const style = { "--low": share(low / end), "--high": share(high / end), "--value": share(value / end) };
  return [
    h("div.interval", { "aria-hidden": true }, "0%", h("span", { style }), percent(end)),
    h(
      "p.hint",
      `${interval(worse.share)}, from ${counted(worse.share.count, "audit")} that `,
      `stand${worse.share.count === 1 ? "s" : ""} for ${counted(agreement.covered, "request")}. `,
      gaps(agreement),
      "An escalation agrees by definition. ",
      basis(worse, agreement),
      value > 0 && listing({ flag: "worse" }, "List them"),
    ),
  ];
}

function basis({ differed, graded, grader_failed, overturned }, agreement) {
  return [
    graded > 0 &&
      `${percent(1 - agreement.share.value)} differed, and a grader was asked about ${count(graded)} of the ` +
        `${counted(differed, "audit")} that did. `,
    !graded && differed > 0 && "None was graded, so every difference counts as worse. ",
    grader_failed > 0 && `It gave no verdict on ${count(grader_failed)}, which counts as worse. `,
    overturned > 0 && `Feedback overturned ${counted(overturned, "finding")}. `,
  ];
}

function gaps(agreement) {
  const { not_compared, not_open } = agreement;
  const of = (part) => `${count(part)} of ${count(answered(agreement))}`;
  return [
    not_compared > 0 && `${of(not_compared)} were not compared. `,
    not_open > 0 && `${of(not_open)} were not open to audit. `,
  ];
}

function advice({ agreement }, routes) {
  const others = routes.filter(({ promised }) => !promised);
  const hasPromise = others.length < routes.length;
  const remedy = others.some(({ audited }) => audited)
    ? [gaps(agreement), "It takes a finished audit to compare."]
    : ["Set ", h("code", "audit_percent: 5"), " on a route to measure it, with no labels."];
  return [
    hasPromise &&
      h("p.hint", "In this time range. A promise makes its own checks, and its panel gives what they found."),
    (!hasPromise || others.length > 0) &&
      h("p.hint", hasPromise && "On routes with no promise, quality is not measured. ", remedy),
  ];
}

function tile(title, value, ...rest) {
  return h("div.card.tile", h("h2", title), value, rest);
}

function savings(summary, { savings, isTrial }, routes) {
  const { spend_usd, estimated_usd, unpriced_requests, left_out, trial } = summary;
  if (!savings) {
    let why = "No request was answered by a policy.";
    if (isTrial) why = "The policy has not finished a request yet.";
    if (left_out)
      why = ["A route has no large model, or a model has no ", h("code", "price"), " in the config."];
    const spent = !unpriced_requests && ` Spent: ${dollars(spend_usd)}.`;
    return tile("Savings", h("p.value.unknown", "Unknown"), h("p.hint", why, spent));
  }
  const { saved_usd, cost_usd, audit_usd, always_large_usd } = savings;
  const most = Math.max(cost_usd + audit_usd, always_large_usd) || 1;
  const bar = (kind, usd) => h(`span.${kind}`, { style: { width: share(Math.max(0, usd) / most) } });
  const row = (name, usd, ...bars) => [h("span", name), h("span.track", bars), h("b", dollars(usd))];
  const isLoss = saved_usd < 0;
  const titles = isTrial
    ? ["Going live would save", "Going live would lose"]
    : ["Saved against always-large", "Lost against always-large"];
  let afterwards = trial ? "Audits, shadow" : "Audits";
  if (routes.some(({ promised }) => promised)) afterwards = trial ? "Checks, shadow" : "Spot checks, training";
  const extra = summary.savings && -summary.savings.saved_usd;
  return tile(
    titles[Number(isLoss)],
    h(isLoss ? "p.value.loss" : "p.value", dollars(Math.abs(saved_usd)), h("small", "estimated")),
    h(
      "div.comparison",
      row("Policy", cost_usd, bar("policy", cost_usd)),
      audit_usd > 0 && row(afterwards, audit_usd, bar("audits", audit_usd)),
      row("Always-large", always_large_usd, bar("large", always_large_usd)),
    ),
    isTrial &&
      h(
        "p.hint",
        `The policy ran on ${count(savings.requests)} of ${counted(trial.requests, "request")}. Live, audits cost extra. `,
        extra > 0 &&
          `Shadow mode pays for both, so this period cost ${dollars(extra)} more than always-large.`,
      ),
    estimated_usd > 0 &&
      h("p.hint", `${dollars(estimated_usd)} of the spend is for calls that gave no count.`),
    left_out > 0 && h("p.hint", `Leaves out ${counted(left_out, "request")} of unknown price.`),
  );
}

function requests({ requests, actions, unanswered, errors, shed, mean_samples, degraded, unchecked }) {
  const counts = { ...actions, ...unanswered };
  const causes = Object.entries(errors)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MOST_ERRORS)
    .map(([error, times]) => `${error} (${count(times)})`);
  const missed = Object.entries(unanswered).map(
    ([status, n]) => `${count(n)} ${UNANSWERED[status].toLowerCase()}`,
  );
  const rows = Object.entries({ ...ACTIONS, ...UNANSWERED })
    .filter(([action]) => counts[action])
    .map(([action, name]) => [
      h("span", name),
      h(
        "span.track",
        h(`span.${action in ACTIONS ? action : "alarm"}`, {
          style: { width: share(counts[action] / requests) },
        }),
      ),
      h("b", { title: counted(counts[action], "request") }, percent(counts[action] / requests)),
    ]);
  return tile(
    "Requests",
    h(
      "p.value",
      count(requests),
      mean_samples != null && h("small", `${counted(mean_samples, "sample")} on average`),
    ),
    h("div.comparison", rows),
    missed.length > 0 &&
      h(
        "p.hint.loss",
        listing({ flag: "failed" }, missed.join(", ")),
        causes.length ? `: ${causes.join(", ")}.` : ".",
      ),
    degraded > 0 &&
      h(
        "p.hint.loss",
        listing({ flag: "degraded" }, `${count(degraded)} degraded`),
        " by a fault or a budget.",
      ),
    unchecked > 0 &&
      h(
        "p.hint",
        listing({ flag: "unchecked" }, `${count(unchecked)} unchecked`),
        ": compared with no other reply.",
      ),
    shed.text > 0 && h("p.hint", `Under load, the log shed ${counted(shed.text, "text")}.`),
    shed.record > 0 &&
      h("p.hint.loss", `The log lost ${counted(shed.record, "record")}, which these totals still count.`),
  );
}
