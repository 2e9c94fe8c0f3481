// Brings the page in line with a newer copy by changing only what differs, so that focus, scrolling, selections
// and whatever a person is in the middle of all stay as they are.

const LEFT_ALONE = "[data-frozen], dialog[open], form[data-edited]";

export function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
  } else if (!node.matches(LEFT_ALONE)) {
    copyAttributes(node, fresh);
    if (!fresh.hasAttribute("data-follows")) copyChildren(node, fresh); // or they stay until the whole part is here
  }
}

function copyAttributes(node, fresh) {
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
    if (name === "selected") node.selected = value !== null;
  }
}

function copyChildren(parent, fresh) {
  const keyOf = (node) => node.getAttribute?.("id") ?? "";
  const waiting = Map.groupBy(parent.childNodes, (node) => `${node.nodeName}#${keyOf(node)}`);
  const pairs = [...fresh.childNodes].map((child) => [waiting.get(`${child.nodeName}#${keyOf(child)}`)?.shift(), child]);
  for (const leftover of [...waiting.values()].flat()) leftover.remove();

  // Elements stay put and text moves around them, as moving an element would reset it.
  let previous = null;
  for (const [old, child] of pairs) {
    const node = old ?? document.importNode(child, true);
    let next = previous ? previous.nextSibling : parent.firstChild;
    while (node.nodeType === Node.ELEMENT_NODE && old && next && next.nodeType !== Node.ELEMENT_NODE) {
      const text = next;
      next = next.nextSibling;
      parent.append(text);
    }
    if (node !== next) parent.insertBefore(node, next);
    if (old) morph(old, child);
    previous = node;
  }
}
