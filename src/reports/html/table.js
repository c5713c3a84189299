// The totals and the table. Only the rows in view exist, and an entry's detail is parsed when it is opened.

const ROW_HEIGHT = 26;
const BATCH = 128;
const WIDEST_COLUMN = 14;
const element = (id) => document.getElementById(id);
const page = JSON.parse(element("summary").textContent);
const batches = element("details").textContent.split("\n");
const entries = page.rows.map((cells, index) => ({ cells, index, words: cells.join("\n").toLowerCase() }));
const isNumber = page.columns.map((_, column) => page.rows.some((cells) => typeof cells[column] === "number"));
let shown = entries;
let opened = null;

function drawRows() {
  const scroller = element("scroller");
  const count = Math.ceil(innerHeight / ROW_HEIGHT) + 20;
  const first = Math.max(0, Math.min(Math.floor(scroller.scrollTop / ROW_HEIGHT) - 10, shown.length - count));
  const inView = shown.slice(first, first + count);
  const spacer = (rows) => html("tr", { style: `height: ${rows * ROW_HEIGHT}px` });
  const row = (entry) =>
    html("tr", { class: "entry", "data-index": entry.index, ...(entry === opened && { "aria-current": true }) },
      entry.cells.map((cell, column) => html("td", isNumber[column] ? { class: "number" } : { title: cell ?? "" }, cell)));
  element("table").tBodies[0].replaceChildren(spacer(first), ...inView.map(row), spacer(shown.length - first - inView.length));
}

function search() {
  const wanted = element("search").value.toLowerCase().split(/\s+/);
  shown = entries.filter((entry) => wanted.every((word) => entry.words.includes(word)));
  element("count").textContent = `${shown.length} of ${entries.length}`;
  element("scroller").scrollTop = 0;
  drawRows();
}

// Numbers start with the greatest. Empty cells come last.
function sortBy(column, heading) {
  const order = heading.getAttribute("aria-sort");
  const descends = order ? order === "ascending" : isNumber[column];
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
  const compare = isNumber[column] ? (one, other) => one - other : new Intl.Collator("en", { numeric: true }).compare;
  entries.sort(({ cells: { [column]: one } }, { cells: { [column]: other } }) =>
    one === null || other === null ? (one === null) - (other === null) : compare(one, other) * (descends ? -1 : 1));
  search();
}

function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).text();
}

function overviews() {
  const pick = (label) => {
    element("search").value = label;
    search();
  };
  return page.overviews.flatMap((overview) => drawOverview(overview, pick));
}

async function openEntry(entry) {
  opened = entry;
  drawRows();
  if (!entry) return element("detail").replaceChildren(...(page.overviews.length ? overviews() : [html("p", {}, page.empty)]));
  const [index, note] = page.targets[entry.index] ?? [entry.index];
  const batch = batches[Math.floor(index / BATCH)];
  const detail = JSON.parse(index < BATCH ? batch : await unpack(batch))[index % BATCH];
  if (entry !== opened) return;
  element("detail").replaceChildren(...(detail.source ? drawSource(detail, note) : drawFunction(detail)));
  element("detail").scrollTop = 0;
  element("detail").querySelector(".note[aria-current]")?.scrollIntoView({ block: "center", inline: "start" });
}

const entryAt = (index) => entries.find((entry) => String(entry.index) === index);

function choose(entry) {
  history.replaceState(null, "", `#${entry?.index ?? ""}`);
  openEntry(entry);
}

function step(event) {
  const distance = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = distance && shown[shown.indexOf(opened) + distance];
  if (!next) return;
  event.preventDefault();
  const [scroller, top] = [element("scroller"), shown.indexOf(next) * ROW_HEIGHT];
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + 3 * ROW_HEIGHT - scroller.clientHeight));
  choose(next);
}

document.title = element("title").textContent = page.title;
element("note").textContent = page.note;
fill(element("totals"), {}, page.totals.map(([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value))));
fill(element("lists"), {}, page.lists.filter(([, items]) => items.length).map(([title, items]) =>
  html("details", {}, html("summary", {}, `${title} (${items.length})`), html("pre", {}, items.join("\n")))));
element("table").tHead.append(html("tr", {}, page.columns.map((title, column) => {
  // The first column takes the room that the others leave.
  const letters = Math.min(greatest(page.rows.map((cells) => cells[column]?.length ?? 0), title.length), WIDEST_COLUMN);
  const size = isNumber[column] ? { class: "number" } : column ? { style: `width: ${letters * LETTER + 26}px` } : {};
  const heading = html("th", size, html("button", {}, title));
  heading.onclick = () => sortBy(column, heading);
  return heading;
})));
element("table").tBodies[0].onclick = ({ target }) => {
  const entry = entryAt(target.closest("tr")?.dataset.index);
  if (entry) choose(entry);
};
element("summarise").hidden = !page.overviews.length;
element("summarise").onclick = () => choose(null);
element("search").oninput = search;
element("search").onkeydown = element("scroller").onkeydown = step;
element("scroller").onscroll = window.onresize = drawRows;
window.onhashchange = () => openEntry(entryAt(location.hash.slice(1)) ?? (page.overviews.length ? null : shown[0]));
search();
window.onhashchange();
