// One decision, whether it comes from the log or the playground.

import { h, share } from "./dom.js";
import {
  ACTIONS,
  UNANSWERED,
  answerColour,
  clipped,
  count,
  counted,
  dollars,
  duration,
  moment,
  score,
  sum,
} from "./format.js";
import { graphView } from "./graph.js";
import { link } from "./place.js";

const QUESTION_CHARS = 600;
const QUESTION_LINES = 4;
const MOST_ANSWERS = 6;

export const badge = (action, status) =>
  status === "ok" ? h(`span.badge.${action}`, ACTIONS[action]) : h("span.badge.alarm", UNANSWERED[status]);

export const failure = (message) => h("p.notice.problem", { role: "alert" }, message);

export function decisionView(decision) {
  const { question, reasoning, reply } = decision;
  const excerpt = clipped(question?.trim().replaceAll(/\n\s*\n/g, "\n") ?? "", QUESTION_CHARS).split("\n");
  const isCut = question?.length > QUESTION_CHARS || excerpt.length > QUESTION_LINES;
  const hasGraph = reasoning?.graph.answers.length > 0;
  return [
    heading(decision),
    question &&
      h("h2.question", excerpt.slice(0, QUESTION_LINES).join("\n"), excerpt.length > QUESTION_LINES && " …"),
    h("div.verdict", why(decision), votes(decision)),
    facts(decision),
    hasGraph && graphView(reasoning),
    question == null && decision.status === "ok" && textIsOff(decision),
    h(
      "div.texts",
      isCut && folded("The whole question", () => h("pre", question)),
      reply != null && folded("The reply that was served", () => h("pre", reply), !hasGraph),
      reasoning?.chains.map((chain, index) => sample(chain, index, reasoning.graph.answers)),
    ),
  ];
}

function heading({ action, status, degraded, shadow, route, client, tag, time, id }) {
  return h(
    "header",
    badge(action, status),
    degraded && h("span.badge.alarm", "Degraded"),
    shadow && h("span.badge.bypass", "Shadow"),
    h("span.hint", [route, client, tag, moment(time)].filter(Boolean).join(" · ")),
    h("code.id", { title: "The request's id" }, id),
  );
}

function why({ action, why }) {
  return h(`div.why.${action ?? "bypass"}`, h("h3", "Why"), h("p", why));
}

function votes({ votes, samples: drawn, rungs, reasoning, confidence }) {
  if (!votes.length) return null;
  const samples = drawn + rungs;
  const answers = reasoning?.graph.answers ?? [];
  const rows = answers.length
    ? answers.map(({ answer, samples, confidence }) => [answer, samples.length, confidence])
    : votes.map((size, place) => [
        place ? `Answer ${place + 1}` : "Leading answer",
        size,
        place ? null : confidence,
      ]);
  const unanswered = samples - sum(rows.map(([, size]) => size));
  const others = rows.length > MOST_ANSWERS ? rows.splice(MOST_ANSWERS - 1) : [];
  const row = ([name, size, confidence], place) =>
    h(
      "tr",
      { style: { "--colour": answerColour(place) } },
      h("th", { scope: "row", title: clipped(name, QUESTION_CHARS) }, clipped(name, QUESTION_CHARS)),
      h(
        "td",
        h("span.track", h("span", { style: { width: share(size / samples) } })),
        `${size} of ${samples}`,
      ),
      h("td", score(confidence)),
    );
  return h(
    "table.votes",
    h(
      "thead",
      h(
        "tr",
        ["Answer", "Votes", "Confidence"].map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      rows.map(row),
      others.length > 0 && row([`${others.length} others`, sum(others.map(([, size]) => size))], -1),
      unanswered > 0 && row(["No answer", unanswered], -1),
    ),
  );
}

function facts(decision) {
  const { served_by, cost_usd, large_cost_usd, prompt_tokens, completion_tokens, latency_ms } = decision;
  const { action, degraded, shadow, shadow_cost_usd, audit_cost_usd, estimated_usd } = decision;
  const { audited, agrees, verdict, feedback, reasoning } = decision;
  const found = { true: "agrees with the large model", false: "differs from the large model" };
  const verdicts = { worse: "worse", not_worse: "not worse", failed: "no verdict, which counts as worse" };
  const isLarges = action === "escalate" && !degraded;
  const graded = { true: " (served right)", false: " (served wrong)" };
  const afterwards = shadow ? "Paid for the trial" : audited ? "Cost of the audit" : "Cost after the reply";
  const entries = [
    served_by && ["Served by", served_by],
    reasoning?.served_answer && ["Its answer", clipped(reasoning.served_answer, 40)],
    [shadow ? "Paid for the reply" : "Cost", dollars(cost_usd)],
    audit_cost_usd !== 0 && [afterwards, dollars(audit_cost_usd)],
    estimated_usd > 0 && ["Of that, estimated", dollars(estimated_usd)],
    shadow_cost_usd != null && ["Live, it would cost", dollars(shadow_cost_usd)],
    ["Always-large", dollars(large_cost_usd)],
    ["Tokens", `${count(prompt_tokens)} in, ${count(completion_tokens)} out`],
    ["Latency", duration(latency_ms)],
    audited && !isLarges && ["Audit", found[agrees] ?? "not compared"],
    verdict && ["Grader", verdicts[verdict]],
    feedback?.answer && ["True answer", clipped(feedback.answer, 80) + (graded[feedback.correct] ?? "")],
    feedback && !feedback.answer && ["Feedback", feedback.correct ? "served right" : "served wrong"],
  ];
  return h(
    "dl.facts",
    entries.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

function textIsOff({ stores_text }) {
  const why = stores_text
    ? [
        "This decision has no text: it was made before ",
        h("code", "log.text"),
        " was on, or the log had no room for it.",
      ]
    : [
        "Prompts and replies are not stored, so there is no graph. ",
        h("code", "log: {text: true}"),
        " in the config keeps them.",
      ];
  const playground = h("a", { href: link({ view: "playground" }) }, "playground");
  return h("p.notice", why, " The ", playground, " draws a graph either way.");
}

/** Its content is built when it is first opened, since a sample can have hundreds of steps. */
function folded(summary, content, isOpen = false) {
  const details = h("details", { open: isOpen ? "" : null }, h("summary", summary));
  details.addEventListener("toggle", () => details.append(h("div", content())), { once: true });
  return details;
}

function sample({ source, text, complete, steps, confidences, suspect }, index, answers) {
  const place = answers.findIndex(({ samples }) => samples.includes(index));
  const unanswered = complete ? "no answer" : "failed, cut short, looping or malformed";
  const summary = [
    h("span.key", { style: { "--colour": answerColour(place) } }, `Sample ${index + 1}`),
    place < 0 ? h("span", unanswered) : h("span", "answered ", h("b", clipped(answers[place].answer, 40))),
    h("span.hint", `${source} · ${counted(steps.length, "step")}`),
    suspect != null && h("span.badge.alarm", `Step ${suspect + 1} is suspect`),
  ];
  const step = (text, at) =>
    h(
      at === suspect ? "li.suspect" : "li",
      h("span", text),
      h("b", { title: "Step confidence" }, score(confidences[at])),
    );
  return folded(summary, () => [place >= 0 && h("ol.steps", steps.map(step)), text && h("pre", text)]);
}
