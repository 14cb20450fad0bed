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
// so that Back, a reload and a link restore it. Returns the function to call when a control has changed.
function keepInAddress(defaults, render, anchor = "") {
  const names = Object.keys(defaults);
  const state = () => Object.fromEntries(names.map((name) => [name, byId(name).value]));
  function restore() {
    const query = new URLSearchParams(location.search);
    for (const name of names) {
      byId(name).value = query.get(name) ?? defaults[name];
      if (byId(name).selectedIndex < 0) byId(name).value = defaults[name];
    }
    render(state());
  }
  addEventListener("popstate", restore);
  restore();
  return () => {
    render(state());
    history.replaceState(null, "", `?${new URLSearchParams(state())}${anchor}`);
  };
}
