// The form for feedback on a decision.

import { messageOf, post } from "./api.js";
import { h } from "./dom.js";

export function feedbackForm({ id }, onStored) {
  const answer = h("input", {
    dir: "auto",
    required: "",
    placeholder: "The right answer",
    "aria-label": "The right answer",
  });
  const status = h("p.hint", { role: "status" });

  async function send(said) {
    status.textContent = "Saving…";
    const stored = await post("feedback", { id, ...said }).catch(messageOf);
    const hasFailed = typeof stored === "string";
    status.classList.toggle("loss", hasFailed);
    if (hasFailed) return (status.textContent = stored);
    const verdicts = { true: "was right.", false: "was wrong.", null: "could not be compared with it." };
    status.textContent = `Saved. The served reply ${verdicts[stored.correct]}`;
    onStored();
  }

  function submit(event) {
    event.preventDefault();
    if (answer.value.trim()) send({ answer: answer.value.trim() });
  }

  const verdict = (label, correct) => {
    const click = () => send({ correct, answer: answer.value.trim() || undefined });
    return h("button", { type: "button", on: { click } }, label);
  };
  return h(
    "form.tools.feedback",
    { on: { submit } },
    [answer, h("button", "Save")],
    h("div.tools", h("span.hint", "The served reply was"), verdict("Right", true), verdict("Wrong", false)),
    status,
  );
}
