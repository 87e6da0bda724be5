// The headline and the figures beside it.

import { h, share } from "./dom.js";
import { ACTIONS, UNANSWERED, count, counted, dollars, percent } from "./format.js";
import { NO_SEARCH, fromFirstPage, link } from "./address.js";
import { answered, isAllTrial, savedShare, shownTotals } from "./totals.js";

const MOST_ERRORS = 3;

export function figures(summary, routes) {
  const shown = shownTotals(summary, isAllTrial(summary, routes));
  return [headline(summary, shown, routes), savings(summary, shown, routes), requests(summary)];
}

const interval = ({ low, high }) => `95% interval ${percent(low)} to ${percent(high)}`;

/** A link to the decisions that a figure counts. */
export function listing(search, ...words) {
  const href = link(fromFirstPage({ ...NO_SEARCH, ...search }));
  return h("a.to-list", { href, "data-key": JSON.stringify(search) }, words);
}

function headline(summary, shown, routes) {
  const { accuracy, trial, graders } = summary;
  const byFeedback = accuracy && [
    `By feedback, ${percent(accuracy.value)} of ${counted(accuracy.count, "answer")} were right`,
    ` (${interval(accuracy)}; not a random sample).`,
  ];
  const isAudited = Boolean(shown.net || shown.worse);
  const audits = (flag, words) => listing({ flag, shadow: trial ? String(shown.isTrial) : "" }, words);
  return h(
    "div.card.headline",
    h("div", h("p.claim", saving(shown)), loss(shown, routes)),
    isAudited ? evidence(shown, audits) : advice(shown, routes),
    Object.values(graders).some(({ warnings }) => Object.keys(warnings).length) &&
      h("p.hint.loss", "A grader may be hiding worse replies. Its warnings are below."),
    isAudited &&
      routes.some(({ promised }) => promised) &&
      h("p.hint", "This rests on audits in this time range. A promise's own checks are in its panel."),
    trial && !shown.isTrial && trialApart(trial, shownTotals(summary, true)),
    byFeedback && h("p.hint", byFeedback),
  );
}

function trialApart({ requests }, { savings, net, worse }) {
  const share = savings?.cost_share;
  const worseShare = net?.worse ?? worse?.share.value;
  return h(
    "p.hint",
    [
      "All this leaves out ",
      listing({ shadow: "true" }, `${counted(requests, "request")} in shadow mode`),
      ".",
    ],
    share != null && [
      " Live, the policy would have ",
      share > 1 ? `cost ${percent(share - 1)} more` : `saved ${percent(1 - share)}`,
      worseShare == null ? " there." : ` there, with ${percent(worseShare)} of replies worse.`,
    ],
  );
}

function saving({ savings, isTrial }) {
  if (savings?.cost_share == null)
    return savings?.saved_usd < 0 ? "Nothing was saved" : "No saving is known yet";
  const { least, most, isWide, isFloor } = savedShare(savings);
  const size = percent(Math.abs(least));
  const other = most < 0 ? `as little as ${percent(-most)} more` : `a saving of up to ${percent(most)}`;
  const doubts = [
    isWide && `By the spread of the large model's replies, it may be ${other}.`,
    isFloor &&
      `The large model's thinking is not yet measured on ${counted(savings.floor_requests, "request")}.`,
  ].filter(Boolean);
  const [verb, limit, rest] =
    savings.saved_usd < 0
      ? [isTrial ? "Going live would cost " : "Cost ", "at most ", [h("em.loss", `${size} more`), " than"]]
      : [isTrial ? "Going live would save " : "Saved ", "at least ", [h("em", size), " against"]];
  const isBound = doubts.length > 0;
  return [
    verb,
    isBound && limit,
    rest,
    " ",
    h("span", "always-large"),
    isBound && h("small", doubts.join(" ")),
  ];
}

function loss({ savings, worse, net, agreement, isJudged, isTrial }, routes) {
  if (!worse && !net)
    return !routes.some(({ promised }) => promised) && h("p.claim.unknown", "Quality is not measured");
  const it = savings?.cost_share == null ? "always-large" : "it";
  const [was, would] =
    net || isJudged ? ["were worse", "would be worse"] : [`differed from ${it}`, `would differ from ${it}`];
  const covered = coveredBy(net, agreement);
  return h(
    "p.claim",
    [h("em", percent(net ? net.worse : worse.share.value)), ` of replies ${isTrial ? would : was}`],
    net && [
      ", ",
      h("span", percent(net.better), " better"),
      " and ",
      h("span", percent(net.unknown), " unknown"),
    ],
    covered < answered(agreement) &&
      h("small", `among ${counted(covered, "request")} out of ${count(answered(agreement))}`),
  );
}

/** Net marks also cover the audits that could not be compared, as unknown. */
const coveredBy = (net, { covered, not_compared }) => covered + (net ? not_compared : 0);

function evidence({ worse, net, agreement }, audits) {
  const measured = (net ?? worse).share;
  const { value, low, high } = measured;
  const start = Math.min(0, Math.floor(10 * low) / 10);
  const end = Math.min(1, Math.max(0.1, Math.ceil(10 * high + 0.5) / 10));
  const at = (fraction) => share((fraction - start) / (end - start));
  const style = { "--low": at(low), "--high": at(high), "--value": at(value) };
  const flags = net ? ["worse", "better", "unknown"].filter((flag) => net[flag] > 0) : value ? ["worse"] : [];
  return [
    h("div.interval", { "aria-hidden": true }, percent(start), h("span", { style }), percent(end)),
    h(
      "p.hint",
      net && `On balance (worse plus unknown, minus better) it is ${percent(value)}: `,
      `${interval(measured)}, from ${counted(measured.count, "audit")} that `,
      `stand${measured.count === 1 ? "s" : ""} for ${counted(coveredBy(net, agreement), "request")}. `,
      gaps(agreement),
      "An escalation agrees by definition. ",
      worse && basis(worse, agreement, net),
    ),
    flags.length > 0 &&
      h(
        "p.hint.tools",
        flags.map((flag) => audits(flag, `List ${flag}`)),
      ),
  ];
}

function basis({ differed, graded, grader_failed, overturned }, agreement, net) {
  const differences = `${percent(1 - agreement.share.value)} differed`;
  const ungraded = net
    ? `${differences}. No grader was asked, so a check or a second reply of the large model decided. `
    : "None was graded, so every difference counts as worse. ";
  return [
    graded > 0 &&
      `${differences}, and a grader was asked about ${count(graded)} of the ` +
        `${counted(differed, "audit")} that did. `,
    !graded && differed > 0 && ungraded,
    grader_failed > 0 &&
      `It gave no verdict on ${count(grader_failed)}, which counts as ${net ? "unknown" : "worse"}. `,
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
  const afterwards = routes.some(({ promised }) => promised) ? "Checks, training" : "Audits";
  const inAll = summary.savings?.saved_usd ?? 0;
  const trialCost = trial ? (summary.live_savings?.saved_usd ?? 0) - inAll : 0;
  const { isWide, isFloor } = savedShare(savings);
  const limit = isWide || isFloor ? ["or more", "or less"][Number(isLoss)] : "estimated";
  return tile(
    titles[Number(isLoss)],
    h(isLoss ? "p.value.loss" : "p.value", dollars(Math.abs(saved_usd)), h("small", limit)),
    h(
      "div.comparison",
      row("Policy", cost_usd, bar("policy", cost_usd)),
      audit_usd > 0 && row(afterwards, audit_usd, bar("audits", audit_usd)),
      row("Always-large", always_large_usd || null, bar("large", always_large_usd)),
    ),
    isTrial &&
      h(
        "p.hint",
        `The policy ran on ${count(savings.requests)} of ${counted(trial.requests, "request")}. Live, audits cost extra.`,
      ),
    trialCost > 0 &&
      h(
        "p.hint",
        `Shadow mode pays for both, which cost ${dollars(trialCost)} more than always-large.`,
        !isTrial && ` With that, the period ${inAll < 0 ? "lost" : "saved"} ${dollars(Math.abs(inAll))}.`,
      ),
    !always_large_usd && h("p.hint", "Where the large model failed, no saving is counted."),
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
