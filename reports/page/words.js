const LONGEST_COMPARED = 2000; // tokens; the comparison is quadratic
const UNKNOWN_MARK = "\u2047";
const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"].map((name) => `\\p{sc=${name}}`).join("");
const TOKEN = new RegExp(`[${UNSPACED}]\\p{M}*|(?:(?![${UNSPACED}\\u02bc])[\\p{L}\\p{M}\\p{N}\\u200c\\u200d])+|\\S`, "gu");
const RIGHT_TO_LEFT_SCRIPTS = ["Arab", "Hebr", "Syrc", "Thaa", "Nkoo", "Adlm"];
const RIGHT_TO_LEFT = new RegExp(RIGHT_TO_LEFT_SCRIPTS.map((script) => `\\p{sc=${script}}`).join("|"), "u");

// Captions are scored without case, so they are compared without it.
const tokens = (text) => (stored.browser.captions ? text.toLowerCase() : text).match(TOKEN) ?? [];

// Tokens as a search sees them: without case or accents, and with one kind of apostrophe.
function searchTokens(text) {
  const fold = (token) => token.replace(/[‘’ʼ]/, "'").normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return (text.match(TOKEN) ?? []).map((token) => (token === UNKNOWN_MARK ? "unk" : fold(token)));
}

// The positions of `words` that belong to an occurrence of `query`.
function foundPositions(words, query) {
  return words.flatMap((_, start) =>
    query.every((word, n) => words[start + n] === word) ? query.map((_, n) => start + n) : [],
  );
}

// A corpus may call its sides anything, such as "src", so a human's `sample` speaks for a code that says nothing.
function direction(language, sample) {
  try {
    if (RIGHT_TO_LEFT_SCRIPTS.includes(new Intl.Locale(language).maximize().script)) return "rtl";
  } catch {}
  const letters = sample.match(/\p{L}/gu) ?? [];
  return 2 * letters.filter((letter) => RIGHT_TO_LEFT.test(letter)).length > letters.length ? "rtl" : "ltr";
}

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

// The text as nodes. What `query` finds is highlighted, and an output's tokens outside `shared` are marked.
function marked(text, query, side, shared) {
  const found = new Set(foundPositions(searchTokens(text), query));
  const parts = [];
  let end = 0;
  let open = null;
  [...text.matchAll(TOKEN)].forEach((match, position) => {
    const gap = text.slice(end, match.index);
    end = match.index + match[0].length;
    let word = match[0];
    if (word === UNKNOWN_MARK) {
      word = Object.assign(element("abbr", "unknown", "UNK"), { title: "A word outside the model's vocabulary" });
    }
    if (found.has(position)) word = element("span", "found", word);
    if (!shared || shared.has(position) || position >= LONGEST_COMPARED) {
      parts.push(gap, word);
      open = null;
    } else if (open) open.append(gap, word);
    else parts.push(gap, (open = element("mark", side, word)));
  });
  return [...parts, text.slice(end)];
}
