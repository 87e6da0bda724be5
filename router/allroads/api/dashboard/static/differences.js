// The leading answer against each other one, line by line.

import { folded, h } from "./dom.js";
import { answerColour } from "./format.js";
import { name } from "./text.js";
import { answerName } from "./votes.js";

const OTHERS = { large: "The large model", reflection: "The second reply" };
const TAGS = { "-": "del", "+": "ins" };

export function differences(detail) {
  const side = (sign, place) =>
    h(
      "span.key",
      { style: { "--colour": answerColour(OTHERS[place] ? -1 : place) } },
      OTHERS[place] ?? answerName(detail, place),
      ` (${sign})`,
    );
  const pair = ({ other, field, lines, is_cut }, at) =>
    folded(
      `difference ${other}`,
      [side("−", 0), side("+", other), field && h("span.hint", "differ in ", h("code", name(field)))],
      () => [
        lines.some(([sign]) => TAGS[sign])
          ? h("pre.diff", { dir: "ltr" }, lines.map(line))
          : h(
              "p.hint",
              is_cut
                ? "They start alike."
                : "These parts are the same. The replies differ in what they say beside them.",
            ),
        is_cut && h("p.hint", "Only their first lines are shown. The whole replies are below."),
      ],
      at === 0 || other in OTHERS,
    );
  return h("div.texts", detail.differences.map(pair));
}

function line([sign, parts]) {
  const content = parts.map((text, at) => (at % 2 ? h("mark", text) : text));
  return h(`${TAGS[sign] ?? "span"}.line.${sign === "…" ? "hint" : ""}`, { "data-sign": sign }, content);
}
