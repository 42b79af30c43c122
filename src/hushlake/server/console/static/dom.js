// Every element is made here. A child that is not a node becomes a text node, so data is never markup.

/** `h("a.button", {href, onclick}, ...children)`. The attributes may be left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (typeof value === "boolean" && !key.startsWith("aria-")) element.toggleAttribute(key, value);
    else element.setAttribute(key, value);
  }
  element.classList.add(...classes);
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** Replace an element's children. Focus stays on the control with the same `data-key`. */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(...present(children));
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

const ICONS = {
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  catalog: "M4 5h16v14H4zM4 10h16M10 5v14",
  decisions: "M6 21V4M6 4h12l-3 4.5 3 4.5H6",
  statistics: "M5 20v-7M12 20V5M19 20V9",
  audit: "M12 3l8 3v6c0 4-3 7.5-8 9c-5-1.5-8-5-8-9V6zM9 12l2 2 4-4",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  theme: "M4 12a8 8 0 1 0 16 0a8 8 0 1 0-16 0M12 4v16M12 9l5-3M12 14l7.5-4.5M12 19l8-5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  close: "M7 7l10 10M17 7L7 17",
  plus: "M12 5v14M5 12h14",
  open: "M9 6l6 6-6 6",
};

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
