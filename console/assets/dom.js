// Small helpers that the other scripts share.

/** Makes an element. A string among the children becomes text, and is never parsed. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Waits for that long, and then until the tab can be seen, so that a hidden one costs nothing. */
export async function pause(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Returns a function that calls `act` once it has not itself been called for a moment. */
export function debounced(act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, 200);
  };
}

/** Makes the children of `shown` like those of `fresh`. What is the same stays, with its focus. */
export function morph(shown, fresh) {
  let current = shown.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let match = current;
    // An element that has an ID is kept even if others have come or gone before it.
    while (wanted.id && match && match.id !== wanted.id) match = match.nextSibling;
    if (!match || !isSameKind(match, wanted)) {
      shown.insertBefore(wanted, current);
      continue;
    }
    while (current !== match) current = removeAndGetNext(current);
    update(match, wanted);
    current = match.nextSibling;
  }
  while (current) current = removeAndGetNext(current);
}

function removeAndGetNext(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function isSameKind(one, other) {
  const isKept = (node) => node.dataset?.keep !== undefined;
  return one.nodeName === other.nodeName && one.id === other.id && isKept(one) === isKept(other);
}

function update(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  if (node.dataset.keep !== undefined || node.isEqualNode(wanted)) return;
  for (const { name } of [...node.attributes]) {
    // It is the viewer who opens a <details>.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  morph(node, wanted);
}
