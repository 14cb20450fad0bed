"use strict";

// Corpus text enters the page only here, as text nodes.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

// By most letters, not the first: an Arabic sentence may well open with a Latin name or an unknown word.
function direction(text) {
  const letters = text.match(/\p{L}/gu) ?? [];
  return 2 * letters.filter((letter) => RIGHT_TO_LEFT.test(letter)).length > letters.length ? "rtl" : "ltr";
}

function alignmentTable({ source, target, weights }) {
  const levels = atob(weights);
  const table = element("table", "alignment");
  const heading = (token, scope) => Object.assign(element("th", "", element("bdi", "", token)), { scope });
  table.createTHead().append(element("tr", "", element("td", ""), ...source.map((token) => heading(token, "col"))));
  const body = table.createTBody();
  target.forEach((written, y) => {
    const line = body.insertRow();
    line.append(heading(written, "row"));
    source.forEach((read, x) => {
      const weight = (levels.charCodeAt(y * source.length + x) / 255).toFixed(2);
      const cell = line.insertCell();
      cell.style.setProperty("--weight", weight);
      cell.title = `${written} / ${read}: ${weight}`;
    });
  });
  return element("div", "scroll", table);
}
