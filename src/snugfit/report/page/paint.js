const LINE_HEIGHT = 12;
const MOST_COMPARED = 600; // blocks; with more in sight, each is too small to show what it shares

/** All the text of one chart. A label that would touch an earlier one, or leave the canvas, is not drawn. */
class Labels {
  constructor(pen, width) {
    Object.assign(this, { pen, width, taken: [] });
  }

  fitting(texts, room) {
    return texts.find((text) => this.pen.measureText(text).width <= room);
  }

  /** Where it would lie, or null if that is not free. */
  place(text, x, y, align) {
    const width = this.pen.measureText(text).width;
    const left = x - width * { left: 0, center: 0.5, right: 1 }[align];
    const right = left + width;
    const touches = (other) => left < other.right + 3 && other.left < right + 3 && Math.abs(y - other.y) < LINE_HEIGHT;
    return left < 0 || right > this.width || this.taken.some(touches) ? null : { left, right, y };
  }

  put(text, x, y, colour, align = "left") {
    const place = this.place(text, x, y, align);
    if (!place) return false;
    this.taken.push(place);
    this.pen.fillStyle = colour;
    this.pen.fillText(text, place.left, y);
    return true;
  }
}

function* multiples(step, [low, high]) {
  for (let value = Math.ceil(low / step) * step; value <= high; value += step) yield value + 0;
}

function drawAxes(chart, pen, labels) {
  const { muted, line } = chart.colours;
  labels.put(chart.schedule.unit, MARGIN.left - 10, chart.liveBottom + 14, muted, "right");
  labels.put("offset", MARGIN.left - 6, 10, muted, "right");
  const byteStep = 2 ** Math.ceil(Math.log2(Math.max((chart.bytes[1] - chart.bytes[0]) / 7, 1)));
  const roundsWell = byteStep >= chart.bytes[1] / 16;
  for (const byte of multiples(byteStep, chart.bytes)) {
    const y = Math.round(chart.y(byte));
    pen.fillStyle = line;
    pen.fillRect(MARGIN.left, y, chart.right - MARGIN.left, 1);
    labels.put(roundsWell ? formatSize(byte) : `0x${byte.toString(16)}`, MARGIN.left - 6, y + 4, muted, "right");
  }
  const rough = Math.max(((chart.time[1] - chart.time[0]) * 70) / (chart.right - MARGIN.left), 1);
  const timeStep = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  for (const time of multiples(timeStep, [Math.max(chart.time[0], 0), Math.min(chart.time[1], chart.end) - 1])) {
    const number = stepNumber(chart.schedule, time);
    if (number !== undefined) labels.put(numbers.format(number), chart.x(time + 0.5), chart.liveBottom + 14, muted, "center");
  }
}

/** Each stretch of a cut that is in sight, as its cut, left edge and width. */
function* cutsInSight(chart) {
  for (const cut of chart.schedule.cuts) {
    for (const [first, last] of cut.spans) {
      const box = chart.box(first, last, 0, Infinity);
      if (box) yield [cut, box[0], Math.max(box[2] - 1, 1)];
    }
  }
}

function drawCuts(chart, pen) {
  // What lies above the arena's end was saved, and stays blank.
  const top = clamp(chart.y(chart.arena.size), MARGIN.top, chart.bottom);
  for (const [, left, width] of cutsInSight(chart)) {
    pen.fillStyle = chart.colours.region;
    pen.fillRect(left, top, width, chart.liveBottom - top);
    pen.fillStyle = chart.colours.cut; // blocks may hide the shade, but never this strip
    pen.fillRect(left, chart.bottom + 5, width, GAP + CUT_STRIP - 7);
  }
}

/** Each has its number, and its old and new instructions. Where those would touch a neighbour's, only its number. */
function nameCuts(chart, labels) {
  const { text, muted } = chart.colours;
  const lineAt = (index) => chart.bottom + 16 + index * LINE_HEIGHT;
  if (!chart.schedule.cuts.length) return;
  ["cut", "old", "new"].forEach((heading, index) => labels.put(heading, MARGIN.left - 6, lineAt(index), muted, "right"));
  const widestFirst = [...cutsInSight(chart)].sort((a, b) => b[2] - a[2]);
  for (const [{ number, old, now }, left, width] of widestFirst) {
    const lines = [`${number}`, old, now].map((line, index) => [line.replace(" to ", "\u2013"), left + width / 2, lineAt(index)]);
    const isFree = (line) => labels.fitting([line[0]], width + 3 * LINE_HEIGHT) && labels.place(...line, "center");
    for (const line of lines.every(isFree) ? lines : lines.slice(0, 1)) labels.put(...line, text, "center");
  }
}

/** Returns those that are large enough to say more about, with their boxes. */
function drawBlocks(chart, pen) {
  const roomy = [];
  // What the search leaves out goes first, so that it never covers a match.
  for (const matches of [false, true]) {
    pen.globalAlpha = matches ? 1 : 0.15;
    let kind = null;
    for (const block of chart.arena.blocks) {
      const { first, last, start, stop, tensor } = block;
      const box = tensor.matches === matches && chart.box(first, last, start, stop);
      if (!box) continue;
      if (tensor.kind !== kind) pen.fillStyle = chart.colours[(kind = tensor.kind)];
      const [left, top, width, height] = box;
      pen.fillRect(left, top, width - (width > 3), height - (height > 3));
      if (width > 3 && matches) {
        // An operator that works in place begins where its input ends, so it needs an edge of its own.
        pen.clearRect(left - 1, top, 1, height);
        if (height > 3) roomy.push([block, box]);
      }
    }
  }
  return roomy;
}

/** Bytes that two tensors have at once: a result over its operand, or the results of two branches. */
function drawSharing(chart, pen, roomy) {
  const blocks = roomy.length > MOST_COMPARED ? [] : roomy.map(([block]) => block);
  pen.beginPath();
  blocks.forEach((a, index) => {
    for (const b of blocks.slice(index + 1)) {
      const [first, last] = [Math.max(a.first, b.first), Math.min(a.last, b.last)];
      const [start, stop] = [Math.max(a.start, b.start), Math.min(a.stop, b.stop)];
      const box = a.tensor !== b.tensor && first <= last && start < stop && chart.box(first, last, start, stop);
      if (box) pen.rect(box[0], box[1], box[2] - 1, box[3] - 1);
    }
  });
  pen.fillStyle = chart.colours.shared;
  pen.fill();
}

/** The topmost first. Where tensors share bytes, each name takes the first free line. */
function nameBlocks(roomy, labels) {
  for (const [{ tensor }, [left, top, width, height]] of roomy.reverse()) {
    const text = width > 50 && height > 15 && labels.fitting([`${tensor.name} ${tensor.type}`, tensor.name], width - 8);
    for (let y = top + 12; text && y < top + height - 2; y += LINE_HEIGHT + 1) {
      if (labels.put(text, left + 4, y, "#0b1018")) break;
    }
  }
}

function drawLimits(chart, pen, labels) {
  const { arena, colours } = chart;
  for (const [start, stop] of arena.reserved) {
    const box = chart.box(ENTRY, chart.end, start, stop);
    if (!box) continue;
    Object.assign(pen, { fillStyle: colours.muted, globalAlpha: 0.35 });
    pen.fillRect(...box);
    pen.globalAlpha = 1;
    if (box[3] > 14) labels.put("reserved", box[0] + 4, box[1] + 12, colours.text);
  }
  for (const [byte, text] of [[arena.bankEnd, "end of bank"], [arena.size, `end of ${arena.noun}`]]) {
    if (byte === null || byte < chart.bytes[0] || byte > chart.bytes[1]) continue;
    const y = Math.round(chart.y(byte));
    pen.fillStyle = colours.text;
    for (let dash = MARGIN.left; dash < chart.right; dash += 8) pen.fillRect(dash, y - 1, 4, 1);
    [chart.right - 2, chart.right - 110].some((x) => labels.put(text, x, y - 5, colours.text, "right"));
  }
}

/** Each column of pixels shows the most of the instructions in it, so that no spike is lost. */
function drawLive(chart, pen, labels) {
  const { live } = chart.arena;
  Object.assign(pen, { fillStyle: chart.colours.activation, globalAlpha: 0.6 });
  for (let x = MARGIN.left; x < chart.right; x++) {
    let most = 0;
    for (let at = Math.floor(chart.timeAt(x)); at < chart.timeAt(x + 1); at++) most = Math.max(most, live[at - ENTRY] ?? 0);
    const height = (most / chart.extent) * LIVE_HEIGHT;
    pen.fillRect(x, chart.liveBottom - height, 1, height);
  }
  Object.assign(pen, { fillStyle: chart.colours.line, globalAlpha: 1 });
  pen.fillRect(MARGIN.left, chart.liveBottom, chart.right - MARGIN.left, 1);
  labels.put("live bytes", MARGIN.left - 6, chart.liveBottom - LIVE_HEIGHT / 2 + 4, chart.colours.muted, "right");
}

/** Its instruction and operator are text above the chart, where they can wrap. */
function drawPeak(chart, pen, labels) {
  const { live, peak } = chart.arena;
  const x = Math.round(chart.x(peak + 0.5));
  if (x < MARGIN.left || x > chart.right) return;
  pen.fillStyle = chart.colours.peak;
  pen.fillRect(x, 4, 1, chart.bottom - 4);
  pen.fillRect(x, chart.liveBottom - LIVE_HEIGHT, 1, LIVE_HEIGHT);
  pen.beginPath();
  pen.arc(x + 0.5, chart.liveBottom - (live[peak - ENTRY] / chart.extent) * LIVE_HEIGHT, 3, 0, 2 * Math.PI);
  pen.fill();
  const onRight = x < (MARGIN.left + chart.right) / 2;
  labels.put("peak", x + (onRight ? 5 : -5), 12, chart.colours.peak, onRight ? "left" : "right");
}
