// The headline and the figures beside it.

import { h, share } from "./dom.js";
import { ACTIONS, count, counted, dollars, percent } from "./format.js";

export function figures(summary, routes) {
  return [headline(summary, routes), savings(summary), requests(summary)];
}

const interval = ({ low, high }) => `95% interval ${percent(low)} to ${percent(high)}`;

const cost = (fraction) => h(fraction > 1 ? "em.loss" : "em", percent(fraction));

function headline({ audit, savings, accuracy, shadow, requests, actions }, routes) {
  const isTrial = shadow > 0 && shadow === requests - (actions.bypass ?? 0);
  const byFeedback = accuracy && [
    `By feedback, ${percent(accuracy.value)} of ${counted(accuracy.count, "answer")} were right`,
    ` (${interval(accuracy)}; not a random sample).`,
  ];
  const parts = audit?.agreement ? measured(audit, routes, isTrial) : unmeasured(savings, audit, routes);
  return h("div.card.headline", parts, byFeedback && h("p.hint", byFeedback));
}

function measured({ agreement, cost_share, policy_cost_share }, routes, isTrial) {
  const start = Math.max(0, Math.floor(10 * agreement.low - 0.5) / 10);
  const at = (value) => share((value - start) / (1 - start));
  const style = { "--low": at(agreement.low), "--high": at(agreement.high), "--value": at(agreement.value) };
  const isPriced = cost_share != null;
  const aboutCost = isTrial
    ? `Shadow mode itself costs ${percent(cost_share)}. `
    : `The cost includes audits; without them it is ${percent(policy_cost_share)}. `;
  return [
    h(
      "p.claim",
      [
        isTrial ? "Would agree" : "Agrees",
        " with always-large on ",
        h("em", percent(agreement.value)),
        " of requests, ",
      ],
      isPriced
        ? ["at ", cost(isTrial ? policy_cost_share : cost_share), " of its cost"]
        : "at an unknown cost",
    ),
    h("div.interval", { "aria-hidden": true }, percent(start), h("span", { style }), "100%"),
    h(
      "p.hint",
      `${interval(agreement)}, from ${counted(agreement.count, "audit")}. `,
      isPriced && aboutCost,
      routes.length > 1 && routes.some(({ audited }) => !audited) && "Routes without audits are left out.",
    ),
  ];
}

function unmeasured(savings, audit, routes) {
  let advice = ["Set ", h("code", "audit_percent: 5"), " on a route to measure it, with no labels."];
  if (audit) advice = "No audit so far had a short answer to compare.";
  else if (routes.some(({ audited }) => audited)) advice = "It will be once the first audit has finished.";
  const claim = savings?.always_large_usd
    ? [
        "Costs about ",
        cost((savings.cost_usd + savings.audit_usd) / savings.always_large_usd),
        " of always-large",
      ]
    : "No comparison with always-large yet";
  return [h("p.claim", claim), h("p.hint", "Agreement with always-large is not measured. ", advice)];
}

function tile(title, value, ...rest) {
  return h("div.card.tile", h("h2", title), value, rest);
}

function savings({ savings, shadow, unpriced_requests, known_spend_usd, actions, requests }) {
  if (!savings) {
    const why =
      actions.bypass === requests
        ? "Every request bypassed the policy."
        : ["A route has no large model, or a model has no ", h("code", "price"), " in the config."];
    const spent = !unpriced_requests && ` Spent: ${dollars(known_spend_usd)}.`;
    return tile("Savings", h("p.value.unknown", "Unknown"), h("p.hint", why, spent));
  }
  const { saved_usd, cost_usd, audit_usd, always_large_usd } = savings;
  const most = Math.max(cost_usd + audit_usd, always_large_usd) || 1;
  const bar = (kind, usd) => h(`span.${kind}`, { style: { width: share(Math.max(0, usd) / most) } });
  const row = (name, usd, ...bars) => [h("span", name), h("span.track", bars), h("b", dollars(usd))];
  const isLoss = saved_usd < 0;
  const leftOut = requests - (actions.bypass ?? 0) - savings.requests;
  return tile(
    isLoss ? "Lost against always-large" : "Saved against always-large",
    h(isLoss ? "p.value.loss" : "p.value", dollars(Math.abs(saved_usd)), h("small", "estimated")),
    h(
      "div.comparison",
      row("Policy", cost_usd, bar("policy", cost_usd)),
      audit_usd > 0 && row(shadow ? "Audits, shadow" : "Audits", audit_usd, bar("audits", audit_usd)),
      row("Always-large", always_large_usd, bar("large", always_large_usd)),
    ),
    shadow > 0 && h("p.hint", "Shadow mode pays for both. “Policy” is what serving it would cost."),
    leftOut > 0 && h("p.hint", `Leaves out ${counted(leftOut, "request")} of unknown price.`),
  );
}

function requests({ requests, actions, mean_samples, degraded }) {
  const rows = Object.entries(ACTIONS)
    .filter(([action]) => actions[action])
    .map(([action, name]) => [
      h("span", name),
      h("span.track", h(`span.${action}`, { style: { width: share(actions[action] / requests) } })),
      h("b", { title: counted(actions[action], "request") }, percent(actions[action] / requests)),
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
  );
}
