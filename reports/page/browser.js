const PAGE_SIZE = 10;
const LONGEST_COMPARED = 2000; // tokens; the comparison is quadratic
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}";
const TOKEN = new RegExp(`[${UNSPACED}]|(?:(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}\\u200c\\u200d])+|\\S`, "gu");

const byId = (id) => document.getElementById(id);
const stored = JSON.parse(byId("data").textContent);
// Captions are scored without case, so they are compared without it.
const tokens = (text) => (stored.browser.captions ? text.toLowerCase() : text).match(TOKEN) ?? [];
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

// The positions in each list that belong to a longest common subsequence.
function sharedPositions(a, b) {
  const [rows, columns] = [Math.min(a.length, LONGEST_COMPARED), Math.min(b.length, LONGEST_COMPARED)];
  const width = columns + 1;
  const longest = new Uint16Array((rows + 1) * width);
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1; j >= 0; j--) {
      const at = i * width + j;
      longest[at] = a[i] === b[j] ? longest[at + width + 1] + 1 : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  const shared = [new Set(), new Set()];
  for (let i = 0, j = 0; i < rows && j < columns; ) {
    if (a[i] === b[j]) {
      shared[0].add(i++);
      shared[1].add(j++);
    } else if (longest[(i + 1) * width + j] >= longest[i * width + j + 1]) i++;
    else j++;
  }
  return shared;
}

// The share of two texts' tokens that they have in common, in order: 0 to 1.
function similarity(first, second) {
  if (first === second) return 1;
  const [a, b] = [tokens(first), tokens(second)];
  return (2 * sharedPositions(a, b)[0].size) / (a.length + b.length || 1);
}

function marked(text, shared, side) {
  const parts = [];
  let end = 0;
  let open = null;
  [...text.matchAll(TOKEN)].forEach((match, position) => {
    const gap = text.slice(end, match.index);
    end = match.index + match[0].length;
    if (shared.has(position) || position >= LONGEST_COMPARED) {
      parts.push(gap + match[0]);
      open = null;
    } else if (open) open.append(gap + match[0]);
    else parts.push(gap, (open = element("mark", side, match[0])));
  });
  return [...parts, text.slice(end)];
}

function startBrowser(data) {
  const selects = [byId("row-a"), byId("row-b")];
  const chosen = () => selects.map((select) => data.rows[select.value]);
  const outputs = (index) => chosen().map((row) => data.outputs[index][row.picks[index]]);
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
  let sorted = [];
  let searchable = [];
  let shown = [];
  let page = 0;

  function line(name, className, text, parts = [text]) {
    const value = element("dd", className, ...parts);
    value.dir = direction(text);
    return [element("dt", className, name), value];
  }

  function alignment(row, side, index) {
    const packed = row.alignments[index];
    if (!packed?.weights) return [];
    const details = element("details", "", element("summary", "", `Alignment of ${side}`));
    details.addEventListener("toggle", () => details.append(alignmentTable(packed)), { once: true });
    return [details];
  }

  function item(index) {
    const [a, b] = outputs(index);
    const [rowA, rowB] = chosen();
    const shared = sharedPositions(tokens(a), tokens(b));
    const lines = element(
      "dl",
      "",
      ...line(data.captions ? "File" : "Source", "source", data.sources[index]),
      ...data.references[index].flatMap((text, n) => line(n ? "" : "Reference", "reference", text)),
      ...line("A", "output a", a, marked(a, shared[0], "a")),
      ...line("B", "output b", b, marked(b, shared[1], "b")),
    );
    const alignments = [...alignment(rowA, "A", index), ...(rowA === rowB ? [] : alignment(rowB, "B", index))];
    const card = element("article", "item", element("span", "position", `${index + 1}`));
    if (index in data.photographs) {
      const src = `data:image/jpeg;base64,${data.photographs[index]}`;
      card.append(Object.assign(element("img", "photograph"), { src, alt: data.sources[index] }));
    }
    card.append(element("div", "texts", lines, ...alignments));
    return card;
  }

  function show(number) {
    page = number;
    const first = page * PAGE_SIZE;
    const visible = shown.slice(first, first + PAGE_SIZE);
    const count = (n) => n.toLocaleString("en");
    byId("items").replaceChildren(...visible.map(item));
    byId("count").textContent = visible.length
      ? `${count(first + 1)} to ${count(first + visible.length)} of ${count(shown.length)}`
      : "Nothing matches.";
    byId("previous").disabled = page === 0;
    byId("next").disabled = first + PAGE_SIZE >= shown.length;
  }

  function turn(pages) {
    const scrolledPastTop = byId("items").getBoundingClientRect().top < byId("next").getBoundingClientRect().bottom;
    show(page + pages);
    if (scrolledPastTop) byId("items").scrollIntoView();
  }

  function search() {
    const query = fold(byId("search").value.trim());
    const text = (index) =>
      (searchable[index] ??= fold([data.sources[index], ...data.references[index], ...outputs(index)].join("\n")));
    shown = query ? sorted.filter((index) => text(index).includes(query)) : sorted;
    show(0);
  }

  function sort() {
    const keys = data.sources.map((_, index) => sortKeys[byId("sort").value](index));
    sorted = [...keys.keys()].sort((left, right) => keys[left] - keys[right]);
    searchable = [];
    search();
  }

  selects.forEach((select, side) => (select.value = data.start[side]));
  for (const select of [...selects, byId("sort")]) select.addEventListener("change", sort);
  byId("search").addEventListener("input", search);
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
  sort();
}

for (const holder of document.querySelectorAll(".panels")) {
  holder.append(...stored.panels[holder.dataset.figure].filter((panel) => panel.weights).map(alignmentTable));
}
if (stored.browser) startBrowser(stored.browser);
