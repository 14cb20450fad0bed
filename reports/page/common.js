"use strict";

const byId = (id) => document.getElementById(id);
const stored = JSON.parse(byId("data").textContent);

// Corpus text enters a page only here, as text nodes.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// The view's state is the address's query, a parameter for each control that `defaults` names by its id,
// so that Back, a reload and a link restore it. Returns the function to call when a control has changed,
// which adds a step to the history unless it is told to replace the last one.
function keepInAddress(defaults, render, anchor = "") {
  const names = Object.keys(defaults);
  const state = () => Object.fromEntries(names.map((name) => [name, byId(name).value]));
  function warn(missing) {
    byId("gone").hidden = !missing.length;
    byId("gone").textContent = `This link asks for “${missing.join("” and “")}”, which is not here. Another is shown.`;
  }
  function restore() {
    const query = new URLSearchParams(location.search);
    const missing = [];
    for (const name of names) {
      byId(name).value = query.get(name) ?? defaults[name];
      if (byId(name).selectedIndex < 0) {
        if (query.get(name)) missing.push(query.get(name));
        byId(name).value = defaults[name];
      }
    }
    warn(missing);
    render(state());
  }
  addEventListener("popstate", restore);
  restore();
  return ({ replace = false } = {}) => {
    warn([]);
    render(state());
    history[replace ? "replaceState" : "pushState"](null, "", `?${new URLSearchParams(state())}${anchor}`);
  };
}
