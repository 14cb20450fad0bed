const PAGE_SIZE = 10;

function startBrowser(data) {
  const [sourceLanguage, targetLanguage] = data.langs;
  let rows = [];
  let query = [];
  const outputs = (index) => rows.map((row) => data.outputs[index][row.picks[index]]);
  const length = (index) => tokens(data.captions ? data.references[index][0] ?? "" : data.sources[index]).length;
  const closeness = (index, text) => Math.max(0, ...data.references[index].map((other) => similarity(text, other)));
  const advantageOfB = (index) => {
    const [a, b] = outputs(index);
    return a === b ? 0 : closeness(index, b) - closeness(index, a);
  };
  const sortKeys = {
    order: (index) => index,
    different: (index) => similarity(...outputs(index)),
    "a-closer": advantageOfB,
    "b-closer": (index) => -advantageOfB(index),
    longest: (index) => -length(index),
    shortest: length,
  };

  const searchable = new Map();
  function matches(index) {
    return [data.sources[index], ...data.references[index], ...outputs(index)].some((text) => {
      if (!searchable.has(text)) searchable.set(text, ` ${searchTokens(text).join(" ")} `);
      return searchable.get(text).includes(` ${query.join(" ")} `);
    });
  }

  function alignment(row, index) {
    const packed = row.alignments[index];
    if (!packed?.weights) return [];
    const details = element("details", "", element("summary", "", `Alignment of ${row.label}`));
    details.addEventListener("toggle", () => details.append(alignmentTable(packed)), { once: true });
    return [details];
  }

  function item(index) {
    const [source, references, written] = [data.sources[index], data.references[index], outputs(index)];
    const sourceSide = { lang: sourceLanguage ?? "", dir: direction(sourceLanguage, source) };
    const targetSide = { lang: targetLanguage ?? "", dir: direction(targetLanguage, references.join(" ")) };
    const line = (name, className, side, parts) => [
      element("dt", className, ...name),
      Object.assign(element("dd", className, ...parts.filter(Boolean)), side),
    ];
    const shared = sharedPositions(...written.map(tokens));
    function trainingPair(row) {
      if (!(index in row.copies)) return [];
      const [trainedSource, trainedTarget] = row.copies[index];
      return [
        ...line(["Training source"], "trained", sourceSide, [trainedSource]),
        ...line(["Training target"], "trained", targetSide, [trainedTarget]),
      ];
    }
    const lines = element(
      "dl",
      "",
      ...line([data.captions ? "File" : "Source"], "source", sourceSide, marked(source, query)),
      ...references.flatMap((text, n) => line(n ? [] : ["Reference"], "reference", targetSide, marked(text, query))),
      ...["a", "b"].flatMap((side, n) => {
        const name = [element("b", side, side.toUpperCase()), element("bdi", "", rows[n].label)];
        const output = line(name, `output ${side}`, targetSide, marked(written[n], query, side, shared[n]));
        return [...output, ...trainingPair(rows[n])];
      }),
    );
    lines.dir = targetSide.dir; // each name stands where its output starts
    const card = element("article", "item", element("span", "position", `${index + 1}`));
    if (index in data.photographs) {
      const src = `data:image/jpeg;base64,${data.photographs[index]}`;
      card.append(Object.assign(element("img", "photograph"), { src, alt: source }));
    }
    const distinct = rows[0] === rows[1] ? rows.slice(1) : rows;
    card.append(element("div", "texts", lines, ...distinct.flatMap((row) => alignment(row, index))));
    return card;
  }

  let sorted = { by: null, indices: [] };
  function render(state) {
    rows = [state.a, state.b].map((id) => data.rows.find((row) => row.id === id));
    query = searchTokens(state.search);
    const by = JSON.stringify([state.a, state.b, state.sort]);
    if (by !== sorted.by) {
      const keys = data.sources.map((_, index) => sortKeys[state.sort](index));
      sorted = { by, indices: [...keys.keys()].sort((left, right) => keys[left] - keys[right]) };
    }
    const copier = { "a-copied": rows[0], "b-copied": rows[1] }[state.show];
    const listed = copier ? sorted.indices.filter((index) => index in copier.copies) : sorted.indices;
    const shown = query.length ? listed.filter(matches) : listed;
    const nothing = listed.length
      ? "Nothing matches. The search looks for whole words."
      : "No copied output is recorded for this system.";
    const pages = Math.ceil(shown.length / PAGE_SIZE);
    const page = (byId("page").value = Math.max(1, Math.min(parseInt(state.page) || 1, pages)));
    const first = (page - 1) * PAGE_SIZE;
    const visible = shown.slice(first, first + PAGE_SIZE);
    const count = (n) => n.toLocaleString("en");
    byId("items").replaceChildren(...visible.map(item));
    byId("count").textContent = visible.length
      ? `${count(first + 1)} to ${count(first + visible.length)} of ${count(shown.length)}`
      : nothing;
    const chosen = (id) => byId(id).selectedOptions[0].text;
    const searched = query.length ? `, containing “${state.search}”` : "";
    byId("printed-view").textContent = (copier ? `${chosen("show")}. ` : "") + chosen("sort") + searched;
    byId("previous").disabled = page === 1;
    byId("next").disabled = page >= pages;
  }

  const [a, b] = data.start;
  const update = keepInAddress({ a, b, sort: "order", show: "all", search: "", page: 1 }, render, "#browser");
  function show(page, options) {
    byId("page").value = page;
    update(options);
  }
  function turn(pages) {
    const scrolledPastTop = byId("items").getBoundingClientRect().top < byId("next").getBoundingClientRect().bottom;
    show(Number(byId("page").value) + pages);
    if (scrolledPastTop) byId("items").scrollIntoView();
  }
  for (const name of ["a", "b", "sort", "show"]) byId(name).addEventListener("change", () => show(1));
  byId("search").addEventListener("input", () => show(1, { replace: true }));
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
}

if (stored.browser) startBrowser(stored.browser);
