// Builds elements. A string always becomes a text node, and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// What has not changed is left alone, so a selection lasts and a screen reader does not repeat it.
export function setChildren(parent, ...children) {
  const wanted = [...element("div", "", ...children).childNodes];
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// Makes a group of buttons of which one is pressed.
export function onSwitch(group, choose) {
  for (const button of group.children) {
    button.addEventListener("click", () => {
      for (const other of group.children) other.setAttribute("aria-pressed", other === button);
      choose(button.value);
    });
  }
}
