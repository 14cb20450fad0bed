// Fills a table with a line for each key of either run's entries. Without any, its section says so.
function fill(id, entries, cells) {
  const keys = [...new Set(entries.flatMap(Object.keys))];
  const lines = keys.map((key) => cells(key, ...entries.map((run) => (Object.hasOwn(run, key) ? run[key] : null))));
  const rows = lines.filter(Boolean).map(([name, ...values]) => {
    const heading = Object.assign(element("th", "words", name), { scope: "row" });
    return element("tr", "", heading, ...values.map((value) => element("td", "", value ?? "—")));
  });
  byId(id).querySelector("tbody").replaceChildren(...rows);
  byId(id).classList.toggle("empty", !rows.length);
}

function render(state) {
  const runs = [state.a, state.b].map((name) => stored[name]);
  const both = (field) => runs.map((run) => run[field]);
  document.title = `${state.a} beside ${state.b}`;
  const link = (run, name) => Object.assign(element("a", "", name), { href: run.link });
  const facts = runs.map((run, side) => ({ Run: link(run, [state.a, state.b][side]), ...run.facts }));
  fill("facts", facts, (name, a, b) => (a || b) && [name, a, b]);
  byId("other-data").hidden = runs[0].data === runs[1].data;
  fill("settings", both("settings"), (name, a, b) => a !== b && [name, a, b]);

  const verdict = (claim) =>
    claim && element("div", "", element("b", claim.style, claim.tag), element("div", "", claim.difference));
  fill("claims", both("claims"), (_, a, b) => [(a ?? b).statement, verdict(a), verdict(b)]);

  const measures = new Map(both("measures").flatMap(Object.entries));
  const measure = measures.has(state.measure) ? state.measure : measures.keys().next().value;
  for (const option of byId("measure").options) option.hidden = option.disabled = !measures.has(option.value);
  byId("measure").value = measure;
  byId("printed-measure").textContent = measures.get(measure) ?? "";
  function difference(a, b) {
    const value = parseFloat(b.text) - parseFloat(a.text);
    return (value > 0 ? "+" : "") + value.toFixed(a.text.split(" ")[0].split(".")[1]?.length ?? 0);
  }
  fill("scores", both("scores").map((scores) => scores[measure] ?? {}), (_, a, b) => [
    !a || !b || a.label === b.label ? (a ?? b).label : `${a.label} / ${b.label}`,
    a?.text,
    b?.text,
    a && b && difference(a, b),
  ]);
}

const names = [...byId("a").options].map((option) => option.value);
const update = keepInAddress({ a: names[0], b: names[1] ?? names[0], measure: "" }, render);
for (const name of ["a", "b", "measure"]) byId(name).addEventListener("change", () => update());
