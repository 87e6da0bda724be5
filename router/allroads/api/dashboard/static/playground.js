import { messageOf, post } from "./api.js";
import { decisionView, failure } from "./decision.js";
import { byId, fill, setOptions } from "./dom.js";
import { ACTIONS } from "./format.js";

const EXAMPLE =
  "A train covers 150 km at 60 km/h, waits 20 minutes, and covers another 100 km at 80 km/h. " +
  "How many minutes does the journey take? Think step by step.";

const [form, question, route, status, panel] = ["ask", "question", "ask-route", "ask-status", "answered"].map(
  byId,
);
let asking = null;

export function offerRoutes(names) {
  setOptions(
    route,
    names.map((name) => [name, name]),
    route.value,
  );
}

function setAsking(controller) {
  asking = controller;
  byId("send").ariaDisabled = panel.ariaBusy = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function ask() {
  setAsking(new AbortController());
  status.textContent = "Asking…";
  try {
    const decision = await post("ask", { route: route.value, question: question.value }, asking.signal);
    fill(panel, decisionView(decision));
    status.textContent = `${ACTIONS[decision.action]}.`;
  } catch (error) {
    fill(panel, failure(messageOf(error)));
    status.textContent = "";
  } finally {
    panel.hidden = false;
    setAsking(null);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!asking) ask();
});
question.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
byId("stop").addEventListener("click", () => asking.abort());
byId("example").addEventListener("click", () => {
  question.value = EXAMPLE;
  question.focus();
});
