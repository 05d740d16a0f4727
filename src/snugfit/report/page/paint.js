function label(pen, text, x, y, colour, align = "left") {
  Object.assign(pen, { fillStyle: colour, textAlign: align });
  pen.fillText(text, x, y);
}

function shortened(pen, text, room) {
  if (pen.measureText(text).width <= room) return text;
  let kept = text.slice(0, 200);
  while (kept && pen.measureText(`${kept}\u2026`).width > room) kept = kept.slice(0, -1);
  return `${kept}\u2026`;
}

function* multiples(step, [low, high]) {
  for (let value = Math.ceil(low / step) * step; value <= high; value += step) yield value + 0;
}

function drawAxes(chart, pen) {
  const { muted, line } = chart.colours;
  const byteStep = 2 ** Math.ceil(Math.log2(Math.max((chart.bytes[1] - chart.bytes[0]) / 7, 1)));
  const roundsWell = byteStep >= chart.bytes[1] / 16;
  for (const byte of multiples(byteStep, chart.bytes)) {
    const y = Math.round(chart.y(byte));
    pen.fillStyle = line;
    pen.fillRect(MARGIN.left, y, chart.right - MARGIN.left, 1);
    label(pen, roundsWell ? formatSize(byte) : `0x${byte.toString(16)}`, MARGIN.left - 6, y + 4, muted, "right");
  }
  const rough = Math.max(((chart.time[1] - chart.time[0]) * 70) / (chart.right - MARGIN.left), 1);
  const timeStep = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  for (const time of multiples(timeStep, [Math.max(chart.time[0], 0), Math.min(chart.time[1], chart.end) - 1])) {
    label(pen, numbers.format(time), chart.x(time + 0.5), chart.liveBottom + 14, muted, "center");
  }
  label(pen, "instruction", MARGIN.left - 12, chart.liveBottom + 14, muted, "right");
  label(pen, "offset", MARGIN.left - 6, 9, muted, "right");
}

function drawRegions(chart, pen) {
  for (const [first, last, text] of chart.method.regions) {
    const box = chart.box(first, last, 0, Infinity);
    if (!box) continue;
    const [left, , width] = box;
    // What lies above the arena's end was saved, and stays blank.
    const top = Math.min(Math.max(chart.y(chart.arena.size), MARGIN.top), chart.liveBottom - LIVE_HEIGHT);
    pen.fillStyle = chart.colours.region;
    pen.fillRect(left, top, Math.max(width - 1, 1), chart.liveBottom - top);
    if (pen.measureText(text).width < width - 8) {
      label(pen, text, left + 4, chart.liveBottom - LIVE_HEIGHT + 10, chart.colours.muted);
    }
  }
}

function drawBlocks(chart, pen) {
  const roomy = [];
  // What the search leaves out goes first, so that it never covers a match.
  for (const matches of [false, true]) {
    pen.globalAlpha = matches ? 1 : 0.15;
    let kind = null;
    for (const { first, last, start, stop, tensor } of chart.arena.blocks) {
      const box = tensor.matches === matches && chart.box(first, last, start, stop);
      if (!box) continue;
      if (tensor.kind !== kind) pen.fillStyle = chart.colours[(kind = tensor.kind)];
      const [left, top, width, height] = box;
      pen.fillRect(left, top, width - (width > 3), height - (height > 3));
      if (width > 3 && matches) {
        // An operator that works in place begins where its input ends, so it needs an edge of its own.
        pen.clearRect(left - 1, top, 1, height);
        if (width > 60 && height > 15) roomy.push([tensor, box]);
      }
    }
  }
  for (const [tensor, [left, top, width]] of roomy) {
    const text = [`${tensor.name} ${tensor.type}`, tensor.name].find((text) => pen.measureText(text).width < width - 8);
    if (text) label(pen, text, left + 4, top + 12, "#0b1018");
  }
}

function drawLimits(chart, pen) {
  const { arena, colours } = chart;
  for (const [start, stop] of arena.reserved) {
    const box = chart.box(ENTRY, chart.end, start, stop);
    if (!box) continue;
    Object.assign(pen, { fillStyle: colours.muted, globalAlpha: 0.35 });
    pen.fillRect(...box);
    pen.globalAlpha = 1;
    if (box[3] > 14) label(pen, "reserved", box[0] + 4, box[1] + 12, colours.text);
  }
  for (const [byte, text, x, align] of [
    [arena.size, "end of arena", chart.right - 2, "right"],
    [arena.capacity, "end of bank", chart.right - 100, "right"],
  ]) {
    if (byte === null || byte < chart.bytes[0] || byte > chart.bytes[1]) continue;
    const y = Math.round(chart.y(byte));
    pen.fillStyle = colours.text;
    for (let dash = MARGIN.left; dash < chart.right; dash += 8) pen.fillRect(dash, y - 1, 4, 1);
    if (y > MARGIN.top + 14) label(pen, text, x, y - 5, colours.text, align);
  }
}

/** Each column of pixels shows the most of the instructions in it, so that no spike is lost. */
function drawLive(chart, pen) {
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
  label(pen, "live bytes", MARGIN.left - 6, chart.liveBottom - LIVE_HEIGHT / 2 + 4, chart.colours.muted, "right");
}

function drawPeak(chart, pen) {
  const { live, peak } = chart.arena;
  const x = Math.round(chart.x(peak + 0.5));
  if (x < MARGIN.left || x > chart.right) return;
  pen.fillStyle = chart.colours.peak;
  pen.fillRect(x, 4, 1, chart.liveBottom - 4);
  pen.beginPath();
  pen.arc(x + 0.5, chart.liveBottom - (live[peak - ENTRY] / chart.extent) * LIVE_HEIGHT, 3, 0, 2 * Math.PI);
  pen.fill();
  const onRight = x < (MARGIN.left + chart.right) / 2;
  const room = onRight ? chart.right - x : x - MARGIN.left;
  const text = shortened(pen, `peak ${formatSize(live[peak - ENTRY])} at ${describeInstruction(chart.method, peak)}`, room - 5);
  label(pen, text, x + (onRight ? 5 : -5), 12, chart.colours.peak, onRight ? "left" : "right");
}
