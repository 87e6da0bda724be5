import { messageOf, post } from "./api.js";
import { byId, setOptions } from "./dom.js";
import { ACTIONS } from "./format.js";
import { decisionPanel } from "./panel.js";
import { go, here } from "./address.js";

// One of the demo's questions, since the demo can answer no others.
const EXAMPLE = "A box holds 12 eggs. How many eggs are in 3 boxes?";

const [form, question, route, status, example] = [
  "ask",
  "question",
  "ask-route",
  "ask-status",
  "example",
].map(byId);
const panel = decisionPanel(byId("answered"));
let asking = null;
let openedId = "";

export function offerRoutes(names) {
  setOptions(
    route,
    names.map((name) => [name, name]),
    route.value || here().route,
  );
}

/** Shows the decision that the address names. If it names none, an error on display is kept. */
export function refreshPlayground() {
  const { decision } = here();
  if (asking || !(decision || openedId)) return;
  if (decision !== openedId) status.textContent = "";
  panel.open((openedId = decision));
}

function setAsking(controller) {
  asking = controller;
  byId("send").ariaDisabled = byId("answered").ariaBusy = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function ask() {
  setAsking(new AbortController());
  status.textContent = "Asking…";
  const body = { route: route.value, question: question.value };
  const decision = await post("ask", body, asking.signal)
    .catch(messageOf)
    .finally(() => setAsking(null));
  const hasFailed = typeof decision === "string";
  if (hasFailed) panel.showFailure(decision);
  else panel.show(decision);
  status.textContent = hasFailed ? "" : `${ACTIONS[decision.action]}.`;
  openedId = decision.id ?? "";
  if (here().view) go({ decision: openedId });
}

/** The example is offered only where it overwrites nothing. */
function showDraft() {
  example.hidden = Boolean(question.value.trim());
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!question.value.trim()) status.textContent = "Write a question first.";
  else if (!asking) ask();
});
question.addEventListener("input", showDraft);
question.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
byId("stop").addEventListener("click", () => asking.abort());
example.addEventListener("click", () => {
  question.value = EXAMPLE;
  question.focus();
  showDraft();
});
addEventListener("pageshow", showDraft);
