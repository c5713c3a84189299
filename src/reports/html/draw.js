// Draws what a row opens: a function's code, graph, timelines and port pressure, or a source file. All text goes in as text nodes.

const LETTER = 6.7;
const LINE = 15;
// How many lines around a marked one stay when the others are hidden.
const CONTEXT = 3;
// A function of more lines than this opens with the others hidden.
const LONG = 200;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child !== null) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const clip = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const greatest = (numbers, least = 0) => numbers.reduce((most, number) => Math.max(most, number), least);

// The page's data has arrays for these, to stay small.
const asLine = ([address, text, latency, isOnPath, isEdited, comment, remark]) => ({ address, text, latency, isOnPath, isEdited, comment, remark });
const asEdge = ([to, kind, isOnPath]) => ({ to, kind, isOnPath });
const asRow = ([instruction, dispatched, issued, executed, retired, stall]) =>
  ({ instruction, dispatched, issued, executed, retired, stall });

// Each row has a line of each side, or null. Lines that both sides have stand level, unless blocks have changed their order.
function level([old, fresh]) {
  if (!fresh) return old.map((line) => [line]);
  const rows = [];
  for (let [left, right] = [0, 0]; left < old.length || right < fresh.length; ) {
    const isLevel = old[left]?.isEdited === fresh[right]?.isEdited;
    const takes = [isLevel || old[left]?.isEdited || !fresh[right], isLevel || fresh[right]?.isEdited || !old[left]];
    rows.push([takes[0] ? old[left++] : null, takes[1] ? fresh[right++] : null]);
  }
  return rows;
}

// A table for each side. A remark takes a row below its line, and the other side leaves that row empty.
function drawCode(sides, hasLatencies) {
  const rows = level(sides.map((side) => side.lines));
  const isMarked = rows.map((row) => row.some((line) => line && (line.isEdited || line.isOnPath || line.remark)));
  const spanning = (kind, text, attributes = {}) => html("tr", { class: kind }, html("td", { colspan: 6, ...attributes }, text));
  return sides.map((_, nth) => html("table", { class: `code ${nth ? "after" : "before"}` }, rows.map((row, at) => {
    const line = row[nth];
    const isFar = !isMarked.slice(Math.max(0, at - CONTEXT), at + CONTEXT + 1).includes(true);
    const far = isFar ? (isMarked[at - CONTEXT - 1] || at === 0 ? "far first" : "far") : "";
    const remarks = (row[0]?.remark.split("\n") ?? []).filter(Boolean);
    const kinds = line && [line.isOnPath && "path", line.isEdited && "edited", line.block !== undefined && "leader", far];
    return [
      !line ? spanning("gap", "") : html("tr", { class: kinds.filter(Boolean).join(" ") },
        html("td", { class: "faint", title: "Block" }, line.block === undefined ? "" : `B${line.block}`),
        html("td", { class: "faint" }, line.address),
        hasLatencies ? html("td", { class: "faint", title: "Latency" }, line.latency ?? "-") : null,
        html("td", { class: "sign" }, line.isEdited ? "−+"[nth] : ""),
        html("td", { title: line.text }, clip(line.text, 60)),
        html("td", { class: "comment" }, line.comment)),
      ...remarks.map((remark) => (nth ? spanning("gap", "") : spanning("remark", `↑ ${remark}`, { title: remark }))),
    ];
  })));
}

// A run of one instruction, such as padding, takes one line.
function caption(block) {
  const runs = [];
  for (const { text } of block.lines.filter((line) => line.isOnPath)) {
    if (runs.at(-1)?.text === text) runs.at(-1).times++;
    else runs.push({ text, times: 1 });
  }
  const others = block.lines.filter((line) => !line.isOnPath).length;
  const lines = runs.map(({ text, times }) => clip(text, 28) + (times > 1 ? ` ×${times}` : ""));
  return [`B${block.id}`, ...lines, ...(others ? [`${others} instruction${others > 1 ? "s" : ""}`] : [])];
}

// Puts each block in a layer below all that lead to it, loops aside.
function layer(nodes, entry) {
  const order = [];
  const visit = (node) => {
    if (!node || node.depth !== undefined) return;
    node.depth = 0;
    node.edges.forEach((edge) => visit(nodes.get(edge.to)));
    order.unshift(node);
  };
  [nodes.get(entry), ...nodes.values()].forEach(visit);
  const layers = [];
  order.forEach((node, position) => {
    for (const next of node.edges.map((edge) => nodes.get(edge.to))) {
      if (order.indexOf(next) > position) next.depth = Math.max(next.depth, node.depth + 1);
    }
    (layers[node.depth] ??= []).push(node);
  });
  return layers.map((members) => members.sort((one, other) => one.id - other.id));
}

// An edge that skips layers runs down a lane on the right, and one that goes back runs up a lane on the left.
function drawGraph({ graph, lines: code }) {
  const [GAP, LANE] = [22, 7];
  const nodes = new Map(graph.shown.map(([id, edges]) => {
    const block = { id, edges: edges.map(asEdge), lines: code.slice(...graph.extents[id]) };
    const lines = caption(block);
    return [block.id, { ...block, caption: lines, width: greatest(lines.map((line) => line.length)) * LETTER + 16, height: lines.length * LINE + 8 }];
  }));
  const layers = layer(nodes, graph.entry);
  const breadth = (members) => members.reduce((sum, node) => sum + node.width + GAP, -GAP);
  const width = greatest(layers.map(breadth));
  let top = GAP / 2;
  for (const members of layers) {
    let x = (width - breadth(members)) / 2;
    const floor = top + greatest(members.map((node) => node.height));
    for (const node of members) {
      Object.assign(node, { x, y: top, floor });
      x += node.width + GAP;
    }
    top = floor + GAP;
  }
  let [left, right] = [-LANE, width + LANE];
  const edges = [...nodes.values()].flatMap((from) => from.edges.map((edge) => {
    const to = nodes.get(edge.to);
    const side = to.depth === from.depth + 1 ? 0 : to.depth > from.depth ? 1 : -1;
    const [x1, x2] = [from, to].map((node) => node.x + node.width * (0.5 + side / 4));
    const lane = side > 0 ? (right += LANE) : side < 0 ? (left -= LANE) : 0;
    const route = side ? `V${from.floor + 6} H${lane} V${to.y - 11} H${x2}` : `V${from.floor + 3} L${x2},${to.y - 8}`;
    return svg("g", { class: `edge ${edge.kind} ${edge.isOnPath ? "path" : ""}` },
      svg("path", { d: `M${x1},${from.y + from.height} ${route} V${to.y - 1}` }),
      svg("path", { class: "head", d: `M${x2},${to.y - 2} l-2,-4 h4 z` }));
  }));
  const boxes = [...nodes.values()].map((node) =>
    svg("g", { class: `block ${node.lines.some((line) => line.isOnPath) ? "path" : ""}` },
      svg("title", {}, node.lines.slice(0, 40).map((line) => line.text).join("\n")),
      svg("rect", { x: node.x, y: node.y, width: node.width, height: node.height, rx: 4 }),
      node.caption.map((line, nth) => svg("text", { x: node.x + 8, y: node.y + LINE * (nth + 1), class: nth ? "" : "faint" }, line))));
  const size = { width: right - left + 4, height: top - GAP / 2 };
  return svg("svg", { class: "graph", ...size, style: `min-width: ${size.width * 0.7}px`, viewBox: `${left - 2} 0 ${size.width} ${size.height}` }, edges, boxes);
}

const labelWidth = (run) => greatest(run.instructions.map(([text]) => clip(text, 26).length), 12) * LETTER + 10;
const rowLabel = (text, y) => svg("text", { y: y + 11 }, svg("title", {}, text), clip(text, 26));

// `cycles` is the length of the axis, which the sides share.
function drawTimeline(run, cycles) {
  const [left, step] = [labelWidth(run), Math.max(3, Math.min(16, (run.timeline.length > 24 ? 560 : 250) / cycles))];
  const [height, tick] = [(run.timeline.length + 1) * LINE + 2, [2, 5, 10].find((tick) => tick * step >= 24)];
  const ticks = Array.from({ length: Math.floor(cycles / tick) + 1 }, (_, nth) => nth * tick).map((cycle) => [
    svg("line", { class: "grid", x1: left + cycle * step, x2: left + cycle * step, y1: LINE - 2, y2: height }),
    svg("text", { class: "faint", x: left + cycle * step, y: 10, "text-anchor": "middle" }, cycle),
  ]);
  const used = new Set();
  const rows = run.timeline.map(asRow).map((row, nth) => {
    const y = (nth + 1) * LINE;
    const phases = [
      ["waiting", row.dispatched, row.issued - row.stall],
      ["stalled", row.issued - row.stall, row.issued],
      ["executing", row.issued, Math.max(row.executed, row.issued + 0.3)],
      ["retiring", row.executed, row.retired],
    ].filter(([, from, to]) => to > from);
    phases.forEach(([phase]) => used.add(phase));
    return [rowLabel(run.instructions[row.instruction][0], y), ...phases.map(([phase, from, to]) =>
      svg("rect", { class: phase, x: left + from * step, y: y + 2, width: (to - from) * step - 0.5, height: LINE - 3, rx: 2 },
        svg("title", {}, `${phase} from cycle ${from} to ${Math.floor(to)}`)))];
  });
  return [
    svg("svg", { class: "timeline", width: left + cycles * step + 14, height }, ticks, rows),
    html("p", { class: "legend" }, [...used].map((phase) => html("span", { class: phase }, phase))),
  ];
}

// A bar for each port's total, and below it each instruction's share.
function drawPressure(run) {
  const [left, BARS] = [labelWidth(run), 46];
  const totals = run.units.map((_, unit) => run.instructions.reduce((sum, [, cycles]) => sum + cycles[unit], 0));
  const [busiest, heaviest] = [greatest(totals, 0.01), greatest(run.instructions.flatMap(([, cycles]) => cycles), 0.01)];
  const figure = (number) => String(Math.round(number * 100) / 100);
  let right = left;
  const columns = run.units.map((name, unit) => {
    if (totals[unit] === 0 && run.units.length > 2) return [];
    const [x, width, bar] = [right, Math.max(name.length, 5) * LETTER + 6, ((BARS - LINE) * totals[unit]) / busiest];
    const centred = (y, text, attributes = {}) => svg("text", { x: x + width / 2, y, "text-anchor": "middle", ...attributes }, text);
    right += width + 2;
    const shares = run.instructions.flatMap(([, cycles], nth) => cycles[unit] === 0 ? [] : [
      svg("rect", { class: "pressure", x, y: BARS + (nth + 1) * LINE + 1, width, height: LINE - 1, opacity: 0.1 + (0.3 * cycles[unit]) / heaviest }),
      centred(BARS + (nth + 1) * LINE + 12, figure(cycles[unit])),
    ]);
    return [
      svg("rect", { class: "pressure", x: x + 6, y: BARS - bar, width: width - 12, height: bar, rx: 2 }),
      centred(BARS - bar - 3, figure(totals[unit])), centred(BARS + 12, name, { class: "faint" }), ...shares,
    ];
  });
  const labels = run.instructions.map(([text], nth) => rowLabel(text, BARS + (nth + 1) * LINE + 1));
  return svg("svg", { class: "ports", width: right, height: BARS + (labels.length + 1) * LINE + 2 }, labels, columns);
}

// The sides stand in columns, with like parts level.
function drawFunction({ title, notes, has_latencies: hasLatencies, sides }) {
  for (const side of sides) {
    side.lines = side.lines.map(asLine);
    side.graph?.extents.forEach(([first], block) => (side.lines[first].block = block));
  }
  const across = (draw) => sides.map((side, nth) => html("section", { class: side.is_cured ? "cured" : "" }, draw(side, nth) ?? null));
  const titled = (heading, ...content) => [html("h4", {}, heading), ...content];
  const code = drawCode(sides, hasLatencies);
  const parts = [across((side) => html("h3", {}, side.title))];
  parts.push(across((_, nth) => titled(hasLatencies ? "Code, with latencies" : "Code", code[nth])));
  const isLoop = !sides[0].graph;
  const extent = ({ shown, extents }) => (shown.length < extents.length ? `, ${shown.length} of ${extents.length} blocks: padfn cfg shows all` : "");
  if (!isLoop) parts.push(across((side) => side.graph && titled(`Control flow${extent(side.graph)}`, drawGraph(side))));
  for (let nth = 0; nth < greatest(sides.map((side) => side.runs.length)); nth++) {
    const cycles = greatest(sides.flatMap((side) => side.runs[nth]?.timeline ?? []).map((row) => asRow(row).retired), 1);
    const timeline = across(({ runs }) => runs[nth] && titled(`Timeline: ${runs[nth].title}`, drawTimeline(runs[nth], cycles)));
    const pressure = across(({ runs }) => runs[nth] && titled("Port pressure, in cycles", drawPressure(runs[nth])));
    // A loop's timeline is long, and would push the rest out of sight.
    parts.push(...(isLoop ? [pressure, timeline] : [timeline, pressure]));
  }
  const grid = html("div", { class: "sides", style: `grid-template-columns: repeat(${sides.length}, 1fr)` }, parts);
  const canFold = !isLoop && code[0].querySelector(".far") && code[0].querySelector("tr:not(.far)");
  const box = html("input", { id: "fold", type: "checkbox", ...(sides[0].lines.length > LONG && { checked: "" }) });
  const fold = canFold ? [html("label", {}, box, " Show only the lines near a finding or an edit")] : [];
  return [html("h2", {}, title), ...notes.map((note) => html("p", {}, note)), ...fold, grid];
}

// A source file with notes below its lines. `current` is the position of one note among them all.
function drawSource({ title, source }, current) {
  let [nth, expected] = [0, source[0][0]];
  const row = (attributes, number, margin, text) =>
    html("tr", attributes, html("td", { class: "faint" }, number), html("td", { class: "margin" }, margin), html("td", {}, text));
  const rows = source.map(([number, margin, text, notes]) => {
    const gap = number === expected ? null : row({ class: "gap" }, "⋮", "", "");
    expected = number + 1;
    const note = ([kind, pointer, words]) =>
      row({ class: `note ${kind}`, ...(nth++ === current && { "aria-current": true }) }, "", "", html("div", {}, html("span", {}, `${pointer} `), html("span", {}, words)));
    return [gap, number ? row({}, number, margin, text) : null, ...notes.map(note)];
  });
  return [html("h2", { class: "file" }, title), html("table", { class: "code source" }, rows)];
}

// A table of figures. A click on a row hands its label to `pick`.
function drawOverview({ title, table: { rows: [headings, ...rows] } }, pick) {
  const cells = (tag, [figures, label]) => [figures.map((figure) => html(tag, { class: "number" }, figure)), html(tag, {}, label)];
  const row = (data) => Object.assign(html("tr", {}, cells("td", data)), { onclick: () => pick(data[1]) });
  return [html("h2", {}, title), html("table", { class: "overview" }, html("tr", {}, cells("th", headings)), rows.map(row))];
}
