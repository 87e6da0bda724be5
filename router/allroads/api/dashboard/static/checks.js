// What each check found in each reply.

import { h, table } from "./dom.js";
import { name } from "./text.js";

const FINDINGS = { passed: "passed", failed: "failed", unknown: "could not tell" };

const finding = (status) => h(status === "failed" ? "span.loss" : "span", FINDINGS[status]);

/** Null if no check applied. Without stored text, only the served reply's results are known. */
export function checksTable({ checks, detail }) {
  const samples = detail?.samples ?? [];
  const all = new Set([checks ?? {}, ...samples.map((each) => each.checks)].flatMap(Object.keys));
  function ofSamples(check) {
    const groups = Object.keys(FINDINGS)
      .map((status) => [status, samples.flatMap((each, at) => (each.checks[check] === status ? at + 1 : []))])
      .filter(([, numbers]) => numbers.length);
    return groups.map(([status, numbers]) =>
      h("div", `Sample${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}: `, finding(status)),
    );
  }
  const row = (check) =>
    h(
      "tr",
      h("th", { scope: "row" }, name(check)),
      h("td", checks?.[check] ? finding(checks[check]) : "not run"),
      detail && h("td", ofSamples(check)),
    );
  const columns = ["Check", "The served reply", ...(detail ? ["The samples"] : [])];
  return all.size ? table("figured", columns, [...all].map(row)) : null;
}
