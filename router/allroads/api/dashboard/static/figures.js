// The headline and the figures beside it.

import { h, share } from "./dom.js";
import { ACTIONS, UNANSWERED, count, counted, dollars, percent } from "./format.js";

const MOST_ERRORS = 3;

/** Where every route in view is in shadow mode, the figures are those of going live. */
export function figures(summary, routes) {
  const isTrial = Boolean(summary.trial) && routes.every(({ shadow }) => shadow);
  const shown = isTrial ? summary.trial : summary;
  return [headline(summary, shown, routes, isTrial), savings(summary, shown, routes, isTrial), requests(summary)];
}

const interval = ({ low, high }) => `95% interval ${percent(low)} to ${percent(high)}`;

const cost = (fraction) => h(fraction > 1 ? "em.loss" : "em", percent(fraction));

function headline({ accuracy, trial }, { agreement, worse, savings }, routes, isTrial) {
  const byFeedback = accuracy && [
    `By feedback, ${percent(accuracy.value)} of ${counted(accuracy.count, "answer")} were right`,
    ` (${interval(accuracy)}; not a random sample).`,
  ];
  const parts = agreement.share
    ? measured(agreement, worse, savings?.cost_share, isTrial)
    : unmeasured(agreement, savings?.cost_share, routes, isTrial);
  return h(
    "div.card.headline",
    parts,
    agreement.share &&
      routes.some(({ promised }) => promised) &&
      h("p.hint", "This rests on audits in this time range. A promise's own checks are in its panel."),
    trial && !isTrial && h("p.hint", "Choose a route in shadow mode to see what going live would do."),
    byFeedback && h("p.hint", byFeedback),
  );
}

/** Where a grader or feedback has had a say, the claim is "no worse". Otherwise it is only "agrees". */
function measured({ share: agreement, covered, not_compared, not_open }, worse, costShare, isTrial) {
  const isJudged = worse.graded + worse.overturned > 0;
  const { value, low, high } = worse.share;
  const agreed = isJudged ? { ...agreement, value: 1 - value, low: 1 - high, high: 1 - low } : agreement;
  const claims = isJudged ? ["Would be no worse than", "No worse than"] : ["Would agree with", "Agrees with"];
  const start = Math.max(0, Math.floor(10 * agreed.low - 0.5) / 10);
  const at = (value) => share((value - start) / (1 - start));
  const style = { "--low": at(agreed.low), "--high": at(agreed.high), "--value": at(agreed.value) };
  const all = covered + not_compared + not_open;
  return [
    h(
      "p.claim",
      [claims[isTrial ? 0 : 1], " always-large on ", h("em", percent(agreed.value))],
      covered < all ? ` of ${counted(covered, "request")} out of ${count(all)}, ` : " of requests, ",
      costShare == null ? "at an unknown cost" : ["at ", cost(costShare), " of its cost"],
    ),
    h("div.interval", { "aria-hidden": true }, percent(start), h("span", { style }), "100%"),
    h(
      "p.hint",
      `${interval(agreed)}, from ${counted(agreed.count, "audit")}. `,
      `It covers ${counted(covered, "request")}. `,
      gaps({ covered, not_compared, not_open }),
      "An escalation agrees by definition.",
    ),
    h("p.hint", basis(worse, agreement)),
  ];
}

function basis({ share, differed, graded, grader_failed, overturned }, agreement) {
  return [
    `${percent(share.value)} were worse`,
    graded
      ? `, and ${percent(1 - agreement.value)} differed. A grader was asked about ${count(graded)} of the ` +
        `${counted(differed, "audit")} that differed. `
      : ", by agreement alone: none was graded, so every difference counts. ",
    grader_failed > 0 && `It gave no verdict on ${count(grader_failed)}, which counts as worse. `,
    overturned > 0 && `Feedback overturned ${counted(overturned, "finding")}.`,
  ];
}

function gaps({ covered, not_compared, not_open }) {
  const of = (part) => `${count(part)} of ${count(covered + not_compared + not_open)}`;
  return [
    not_compared > 0 && `${of(not_compared)} were not compared. `,
    not_open > 0 && `${of(not_open)} were not open to audit. `,
  ];
}

function unmeasured(agreement, costShare, routes, isTrial) {
  const others = routes.filter(({ promised }) => !promised);
  const hasPromise = others.length < routes.length;
  const advice = others.some(({ audited }) => audited)
    ? [gaps(agreement), "It takes a finished audit to compare."]
    : ["Set ", h("code", "audit_percent: 5"), " on a route to measure it, with no labels."];
  const unknown = hasPromise ? "Its cost is not known yet" : "No comparison with always-large yet";
  const claim =
    costShare == null ? unknown : [isTrial ? "Would cost about " : "Costs about ", cost(costShare), " of always-large"];
  const subject = hasPromise ? "On routes with no promise, agreement" : "Agreement";
  return [
    h("p.claim", claim),
    hasPromise && h("p.hint", "In this time range. A promise makes its own checks, and its panel gives what they found."),
    (!hasPromise || others.length > 0) && h("p.hint", subject, " with always-large is not measured. ", advice),
  ];
}

function tile(title, value, ...rest) {
  return h("div.card.tile", h("h2", title), value, rest);
}

function savings(summary, { savings }, routes, isTrial) {
  const { spend_usd, estimated_usd, unpriced_requests, left_out, trial } = summary;
  if (!savings) {
    let why = "No request was answered by a policy.";
    if (isTrial) why = "The policy has not finished a request yet.";
    if (left_out) why = ["A route has no large model, or a model has no ", h("code", "price"), " in the config."];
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
  if (routes.some(({ promised }) => promised)) afterwards = trial ? "Checks, shadow" : "Checks, studies";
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
        `The policy ran on ${count(savings.requests)} of ${counted(trial.requests, "request")}. `,
        extra > 0 && `Shadow mode pays for both, and has cost ${dollars(extra)} more than always-large.`,
      ),
    estimated_usd > 0 && h("p.hint", `${dollars(estimated_usd)} of the spend is for calls that gave no count.`),
    left_out > 0 && h("p.hint", `Leaves out ${counted(left_out, "request")} of unknown price.`),
  );
}

function requests({ requests, actions, unanswered, errors, shed, mean_samples, degraded }) {
  const counts = { ...actions, ...unanswered };
  const causes = Object.entries(errors)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MOST_ERRORS)
    .map(([error, times]) => `${error} (${count(times)})`);
  const missed = Object.entries(unanswered).map(([status, n]) => `${count(n)} ${UNANSWERED[status].toLowerCase()}`);
  const rows = Object.entries({ ...ACTIONS, ...UNANSWERED })
    .filter(([action]) => counts[action])
    .map(([action, name]) => [
      h("span", name),
      h("span.track", h(`span.${action in ACTIONS ? action : "alarm"}`, { style: { width: share(counts[action] / requests) } })),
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
    degraded > 0 && h("p.hint.loss", `${count(degraded)} degraded by a fault or a budget.`),
    missed.length > 0 && h("p.hint.loss", missed.join(", "), causes.length ? `: ${causes.join(", ")}.` : "."),
    shed.text > 0 && h("p.hint", `Under load, the log shed ${counted(shed.text, "text")}.`),
    shed.record > 0 && h("p.hint.loss", `The log lost ${counted(shed.record, "record")}, which these totals still count.`),
  );
}
