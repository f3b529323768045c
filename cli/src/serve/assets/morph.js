// Brings a page up to date in place, so that focus, scrolling, selections, typing and open folds all stay.

/**
 * Makes the children of `old` like those of `fresh`. They are paired by id, or else by their order.
 * @param {Element} old
 * @param {Element | DocumentFragment} fresh
 */
export function morph(old, fresh) {
  const named = new Map([...old.children].filter(idOf).map((child) => [idOf(child), child]));
  const unnamed = [...old.childNodes].filter((child) => !idOf(child));
  const pairs = [...fresh.childNodes].map((node) => {
    const place = idOf(node) ? -1 : unnamed.findIndex((other) => isAlike(other, node));
    const twin = place < 0 ? named.get(idOf(node)) : unnamed.splice(0, place + 1).pop();
    named.delete(idOf(node));
    return { node, twin: twin?.nodeName === node.nodeName ? twin : undefined };
  });
  // Removing first means that what stays is not moved, which would take its focus.
  const kept = new Set(pairs.map(({ twin }) => twin));
  [...old.childNodes].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  let next = old.firstChild;
  for (const { node, twin } of pairs) {
    if (twin === next) next = next.nextSibling;
    else old.insertBefore(twin ?? node, next);
    if (twin && !twin.isEqualNode(node)) update(twin, node);
  }
}

/**
 * By its attribute, because a control named `id` hides that property of its form.
 * @param {Node} node
 */
const idOf = (node) => (node instanceof Element && node.getAttribute("id")) || "";

/**
 * @param {Node} one
 * @param {Node} other
 */
function isAlike(one, other) {
  const kind = (/** @type {Node} */ node) => (node instanceof Element ? node.classList[0] : "");
  return one.nodeName === other.nodeName && kind(one) === kind(other);
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-kept")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (["open", "aria-busy"].includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morph(old, fresh);
}
