// What is being looked at lives in the address's fragment, so that it can be shared and Back works.

import { query } from "./api.js";
import { byId } from "./dom.js";

const DEFAULTS = { view: "", route: "", hours: "24", action: "", decision: "" };

export function here() {
  const place = { ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  for (const name of ["hours", "action"]) {
    if (![...byId(name).options].some(({ value }) => value === place[name])) place[name] = DEFAULTS[name];
  }
  return place.view === "playground" ? place : { ...place, view: "" };
}

export function link(changes) {
  const changed = Object.entries({ ...here(), ...changes }).filter(
    ([name, value]) => value !== DEFAULTS[name],
  );
  return `#${query(Object.fromEntries(changed))}`;
}

export function go(changes) {
  history.pushState(null, "", link(changes));
  dispatchEvent(new PopStateEvent("popstate"));
}

export function scope() {
  const { route, hours } = here();
  return { route, hours: hours === "all" ? "" : hours };
}
