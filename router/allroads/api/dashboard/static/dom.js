// Every element is built here, and every string becomes a text node: no data is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(element, classes, attributes, children) {
  const { style = {}, on = {}, ...plain } = attributes;
  for (const [name, value] of Object.entries(plain)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.classList.add(...classes.filter(Boolean));
  restyle(element, style);
  for (const [event, listener] of Object.entries(on)) element.addEventListener(event, listener);
  return fill(element, children);
}

/** `h("p.hint", {title: "…"}, "text", child)`. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return build(document.createElement(tag), classes, attributes, rest);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), [], attributes, children);
}

export function restyle(element, style) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

const drawn = new WeakMap();

/** Refill only if `data` has changed, and keep the focus on the element with the same `data-key`. */
export function refill(element, data, render) {
  const signature = JSON.stringify(data);
  if (drawn.get(element) === signature) return;
  drawn.set(element, signature);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, render());
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export function setOptions(select, options, chosen) {
  refill(select, options, () => options.map(([value, label]) => h("option", { value }, label)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

export const share = (fraction) => `${100 * fraction}%`;

export const part = (title, content) => h("section.part", h("h3", title), content);

/** A table whose cells carry their column's name, which narrow screens show in place of a header. */
export function table(kind, columns, rows) {
  for (const row of rows) [...row.cells].forEach((cell, at) => (cell.dataset.column = columns[at]));
  const head = h(
    "tr",
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  return h(`table.${kind}`, h("thead", head), h("tbody", rows));
}

/** A collapsible section, built when it is first opened, since a sample can have hundreds of steps. */
export function folded(key, summary, content, isOpen = false) {
  const details = h("details", { "data-key": key, open: isOpen ? "" : null }, h("summary", summary));
  details.addEventListener("toggle", () => details.append(h("div", content())), { once: true });
  return details;
}
