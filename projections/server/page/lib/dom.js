// The only code that makes elements. A string becomes a text node and is never parsed, which is
// what keeps users' text from becoming markup.

/** `h("a.link.dim", {href}, "text")`. Attributes and children that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...flatten(rest));
  return element;
}

/** Gives `parent` these children, changing only what differs, so that focus and scrolling stay. */
export function patch(parent, ...children) {
  const wanted = flatten(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const present = [...parent.childNodes];
  wanted.forEach((node, place) => {
    const old = present[place];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) patchElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

function patchElement(old, wanted) {
  const value = wanted.value;
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  patch(old, [...wanted.childNodes]);
  // What the user is typing or dragging is newer than what was drawn.
  if (old.matches("input:not(:focus), select") && old.value !== value) old.value = value;
}

function setAttribute(element, name, value) {
  // The Content-Security-Policy forbids the attribute, and allows this.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

const isPresent = (value) => value != null && value !== false;
const flatten = (children) => children.flat(Infinity).filter(isPresent).map(inOrder);

/** Spells out the characters that would reorder the text after them. */
function inOrder(child) {
  const spelled = (it) => `\\u{${it.codePointAt(0).toString(16)}}`;
  return typeof child === "string" ? child.replace(/[\u202a-\u202e\u2066-\u2069]/g, spelled) : child;
}
