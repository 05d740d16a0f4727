const KINDS = ["activation", "input", "output", "state", "scratch"];
const ENTRY = -1; // the instruction at which inputs are set

const byId = (id) => document.getElementById(id);
const numbers = new Intl.NumberFormat("en-US");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function swatch(colour) {
  const square = element("i", "swatch");
  square.style.background = `var(--${colour})`;
  return square;
}

function formatSize(bytes) {
  for (const [unit, scale] of [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]]) {
    if (bytes >= scale) return `${Number((bytes / scale).toFixed(unit === "KiB" ? 1 : 2))} ${unit}`;
  }
  return `${bytes} B`;
}

function exactSize(bytes) {
  return bytes < 1024 ? `${bytes} B` : `${numbers.format(bytes)} B (${formatSize(bytes)})`;
}

function counted(count, noun) {
  return `${numbers.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Inside a delegate the steps of a schedule are nodes, which have numbers of their own. */
function stepNumber(schedule, at) {
  return schedule.nodes ? schedule.nodes[at] : at;
}

function describeStep(schedule, at) {
  if (at < 0 || at >= schedule.steps.length) return at < 0 ? "the entry" : "the exit";
  const origin = schedule.origins?.[at];
  const was = origin && origin !== `${at}` ? ` (${origin} in the original)` : "";
  return `${schedule.unit} ${stepNumber(schedule, at)}${was}, ${schedule.words[schedule.steps[at]]}`;
}

/** Turn the rows of numbers of a method or a delegate into objects, and give each arena its blocks. */
function unpack(schedule) {
  if (schedule.unpacked) return schedule;
  const arenas = new Map(schedule.arenas.map((arena) => [arena.memId, Object.assign(arena, { blocks: [] })]));
  schedule.tensors = schedule.tensors.map(([name, ...fields]) => {
    const [kind, type, producer, source] = fields.slice(0, 4).map((word) => schedule.words[word]);
    const arena = arenas.get(fields[4]);
    const tensor = { name, kind, type, producer, source, arena, schedule, bank: arena.name, matches: true };
    Object.assign(tensor, { offset: Infinity, stop: 0, first: Infinity, last: ENTRY, atPeak: false, share: fields[6] });
    tensor.text = [name, kind, type, producer, source, arena.name].join(" ").toLowerCase();
    tensor.blocks = fields[5].map(([start, stop, first, last]) => {
      tensor.offset = Math.min(tensor.offset, start);
      tensor.stop = Math.max(tensor.stop, stop);
      tensor.first = Math.min(tensor.first, first);
      tensor.last = Math.max(tensor.last, last);
      tensor.atPeak ||= first <= arena.peak && arena.peak <= last;
      const block = { start, stop, first, last, tensor };
      arena.blocks.push(block);
      return block;
    });
    tensor.bytes = tensor.stop - tensor.offset;
    return tensor;
  });
  return Object.assign(schedule, { unpacked: true });
}

/** The first row is the heading. A cell is a number, a text or an element. `figures` are columns to set right. */
function smallTable(rows, figures = []) {
  const table = element("table");
  rows.forEach((cells, index) => {
    const row = table.insertRow();
    cells.forEach((cell, column) => {
      const isFigure = figures.includes(column) || /^(>= )?[\d,]+$/.test(rows.at(-1)[column]);
      const made = row.appendChild(element(index ? "td" : "th", isFigure ? "number" : ""));
      made.append(typeof cell === "number" ? numbers.format(cell) : cell);
    });
  });
  const scroller = element("div", "small");
  scroller.append(table);
  return scroller;
}

function fill(menu, names) {
  menu.replaceChildren(...names.map((name) => element("option", "", name)));
  menu.hidden = names.length < 2;
}

function card(className, heading, ...children) {
  const made = element("section", `card ${className}`);
  made.append(element("h3", "", heading), ...children);
  return made;
}

function folded(className, summary, ...children) {
  const details = element("details", className);
  details.append(element("summary", "", summary), ...children);
  return details;
}

/** The original's card beside the plan's, so that they stay level. */
function pair(cards) {
  const row = element("div", "pair");
  row.append(...cards.map((each) => each ?? element("div", "absent")));
  row.hidden = !cards.some(Boolean);
  return row;
}

function ofSide(side, text) {
  return side.label ? `${side.label}: ${text}` : text[0].toUpperCase() + text.slice(1);
}

function showTooltip(event, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines.length;
  tooltip.replaceChildren(...lines.map((line) => element("div", "", line)));
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tooltip.style.left = "0";
  tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
  tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, innerWidth);
}
