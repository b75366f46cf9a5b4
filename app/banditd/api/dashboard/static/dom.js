// Building and updating elements. Strings enter the page only as text nodes.

function made(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => children.flat(Infinity).filter((child) => child !== false && child != null && child !== "")
  .map((child) => (child instanceof Node ? child : new Text(child)));

export const $ = (selector) => document.querySelector(selector);
export const h = (tag, attributes = {}, ...children) => made(document.createElement(tag), attributes, children);
export const shape = (tag, attributes = {}, ...children) =>
  made(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const hint = (...text) => h("p", { class: "hint" }, text);

// A user's id, whole, and kept from reordering the text around it.
export const id = (text) => h("bdi", { class: "id" }, text);
export const joined = (items) => items.map((item, at) => [at > 0 && ", ", item]);

export function say(notice, message) {
  if (notice.textContent !== message) notice.textContent = message;
  notice.hidden = !message;
}

// Changes only what differs, so a refresh keeps the reader's selection and tooltip. The focus follows its `data-key`.
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  merge(parent, nodes(children));
  if (key && document.activeElement.dataset.key !== key) {
    parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  }
}

function merge(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((next, at) => {
    const old = parent.childNodes[at];
    if (!old) return parent.append(next);
    if (old.isEqualNode(next)) return;
    if (old.nodeName !== next.nodeName || old instanceof Text) return old.replaceWith(next);
    for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    merge(old, [...next.childNodes]);
  });
}

// `fill` reuses elements, so their clicks are heard on a parent that stays.
export function onClick(parent, attribute, act) {
  parent.addEventListener("click", (event) => {
    const target = event.target.closest(`[${attribute}]`);
    if (target) act(target.getAttribute(attribute));
  });
}
