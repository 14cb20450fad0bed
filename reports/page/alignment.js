function alignmentTable({ source, target, weights }) {
  const levels = atob(weights);
  const weightAt = (y, x) => (levels.charCodeAt(y * source.length + x) / 255).toFixed(2);
  const table = element("table", "alignment");
  const heading = (token, scope) => Object.assign(element("th", "", element("bdi", "", token)), { scope });
  const axes = element("td", "axes", element("div", "", "Source →"), element("div", "", "Output ↓"));
  table.createTHead().append(element("tr", "", axes, ...source.map((token) => heading(token, "col"))));
  const body = table.createTBody();
  target.forEach((written, y) => {
    const line = body.insertRow();
    line.append(heading(written, "row"));
    source.forEach((_, x) => line.insertCell().style.setProperty("--weight", weightAt(y, x)));
  });

  const reading = element("output", "", "Tap or point at a cell for its weight.");
  function read({ target: cell }) {
    if (!cell.matches("tbody td")) return;
    const [y, x] = [cell.parentNode.sectionRowIndex, cell.cellIndex - 1];
    table.querySelector(".chosen")?.classList.remove("chosen");
    cell.classList.add("chosen");
    const quoted = (token) => element("q", "", element("bdi", "", token));
    reading.replaceChildren(quoted(target[y]), " gives ", quoted(source[x]), ` ${weightAt(y, x)}`);
  }
  table.addEventListener("click", read);
  table.addEventListener("mouseover", read);
  const scale = element("div", "scale", "Attention weight 0", element("i", ""), "1");
  return element("div", "attention", element("div", "scroll", table), scale, reading);
}

for (const holder of document.querySelectorAll(".panels")) {
  holder.append(...stored.panels[holder.dataset.figure].map(alignmentTable));
}
