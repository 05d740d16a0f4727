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

function describeInstruction(method, at) {
  if (at >= 0 && at < method.instructions.length) return `instruction ${at}, ${method.words[method.instructions[at]]}`;
  return at < 0 ? "the entry" : "the exit";
}

/** Turn a method's rows of numbers into objects, and give each arena its blocks. */
function unpack(method) {
  const arenas = new Map(method.arenas.map((arena) => [arena.memId, Object.assign(arena, { blocks: [] })]));
  method.tensors = method.tensors.map(([name, ...fields]) => {
    const [kind, type, producer, source] = fields.slice(0, 4).map((word) => method.words[word]);
    const arena = arenas.get(fields[4]);
    const tensor = { name, kind, type, producer, source, arena, bank: arena.name, matches: true, atPeak: false };
    Object.assign(tensor, { offset: Infinity, stop: 0, first: Infinity, last: ENTRY });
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
