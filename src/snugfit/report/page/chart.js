const MARGIN = { left: 70, right: 8, top: 22, bottom: 20 };
const LIVE_HEIGHT = 72;
const GAP = 14;
const CUT_STRIP = 32; // more, for the numbers of cuts
const MIN_DRAG = 5;
const PAN_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5 };

/** One arena: address against time above, and live bytes below. Hovering only repaints a second canvas. */
class Chart {
  constructor(schedule, arena, { onSelect, onView }) {
    Object.assign(this, { schedule, arena, onSelect, onView, hovered: null, selected: null, drag: null });
    Object.assign(this, { extent: arena.size, end: schedule.steps.length + 1 });
    this.plot = Object.assign(element("div", schedule.cuts.length ? "plot with-cuts" : "plot"), { tabIndex: 0 });
    [this.canvas, this.overlay] = [element("canvas"), element("canvas")];
    this.plot.setAttribute("role", "application");
    this.plot.setAttribute("aria-label", `${arena.name}: address against time. The table lists the same tensors.`);
    this.plot.setAttribute("aria-describedby", "chart-keys");
    this.plot.append(this.canvas, this.overlay);
    this.listen();
    this.reset();
    this.observer = new ResizeObserver(() => this.draw());
    this.observer.observe(this.plot);
  }

  get right() { return this.width - MARGIN.right; }
  get liveBottom() { return this.height - MARGIN.bottom; }
  get bottom() { return this.liveBottom - LIVE_HEIGHT - GAP - (this.schedule.cuts.length ? CUT_STRIP : 0); }
  x(time) { return MARGIN.left + ((time - this.time[0]) / (this.time[1] - this.time[0])) * (this.right - MARGIN.left); }
  y(at) { return this.bottom - ((at - this.bytes[0]) / (this.bytes[1] - this.bytes[0])) * (this.bottom - MARGIN.top); }
  timeAt(x) { return this.time[0] + ((x - MARGIN.left) / (this.right - MARGIN.left)) * (this.time[1] - this.time[0]); }
  byteAt(y) { return this.bytes[0] + ((this.bottom - y) / (this.bottom - MARGIN.top)) * (this.bytes[1] - this.bytes[0]); }

  show(time, bytes) {
    const within = ([low, high], floor, ceiling, least) => {
      const span = Math.min(Math.max(high - low, least), ceiling - floor);
      const start = clamp((low + high - span) / 2, floor, ceiling - span);
      return [start, start + span];
    };
    this.time = within(time, ENTRY, this.end, 3);
    this.bytes = within(bytes, 0, this.extent, 16);
    this.invalidate();
  }

  reset() { this.show([ENTRY, this.end], [0, this.extent]); }

  zoomAbout(factor, time, byte) {
    const about = (range, centre) => range.map((edge) => centre + (edge - centre) / factor);
    this.show(about(this.time, time), about(this.bytes, byte));
  }

  /** About the selected tensor, or else the peak. */
  zoom(factor) {
    if (this.selected?.arena !== this.arena) {
      return this.zoomAbout(factor, clamp(this.arena.peak + 0.5, ...this.time), this.bytes[0]);
    }
    this.centreOn(this.selected, factor);
  }

  /** On its largest block, since the middle of a tensor that was cut may be empty. */
  centreOn({ blocks }, factor = 1) {
    const area = ({ first, last, start, stop }) => (last + 1 - first) * (stop - start);
    const { first, last, start, stop } = blocks.reduce((best, block) => (area(block) > area(best) ? block : best));
    const around = ([low, high], centre) => [-1, 1].map((way) => centre + (way * (high - low)) / factor / 2);
    this.show(around(this.time, (first + last + 1) / 2), around(this.bytes, (start + stop) / 2));
  }

  /** Pan to a tensor, if none of it is in sight. */
  follow(tensor) {
    if (!tensor.blocks.some(({ first, last, start, stop }) => this.box(first, last, start, stop))) this.centreOn(tensor);
  }

  reveal({ first, last, offset, stop }) {
    const [time, bytes] = [Math.max(last + 1 - first, 10), stop - offset];
    this.show([first - time, last + 1 + time], [offset - 4 * bytes, stop + 4 * bytes]);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const moved = ([low, high], way) => [low, high].map((edge) => edge + (way * (high - low)) / 5);
    const [pan, factor] = [PAN_KEYS[event.key], ZOOM_KEYS[event.key]];
    if (pan) this.show(moved(this.time, pan[0]), moved(this.bytes, pan[1]));
    else if (factor) this.zoom(factor);
    else if (event.key === "0") this.reset();
    else return;
    event.preventDefault();
  }

  listen() {
    const on = (type, handler) => this.plot.addEventListener(type, handler, { passive: false });
    on("pointerdown", (event) => {
      if (event.button) return;
      this.plot.setPointerCapture(event.pointerId);
      this.drag = { from: this.point(event), to: this.point(event), pans: event.shiftKey };
    });
    on("pointermove", (event) => (this.drag ? this.dragTo(this.point(event)) : this.hover(event)));
    on("pointerup", (event) => this.drag && this.drop(event));
    for (const type of ["pointerleave", "pointercancel"]) {
      on(type, (event) => {
        this.hovered = this.drag = null;
        showTooltip(event, []);
        this.drawOverlay();
      });
    }
    on("keydown", (event) => this.press(event));
    on("dblclick", () => this.reset());
    on("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const [x, y] = this.point(event);
      const factor = Math.exp(-clamp(event.deltaY, -50, 50) / 150);
      this.zoomAbout(factor, this.timeAt(x), this.byteAt(Math.min(y, this.bottom)));
    });
  }

  point(event) {
    const box = this.plot.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  dragTo([x, y]) {
    const [lastX, lastY] = this.drag.to;
    this.drag.to = [x, y];
    if (!this.drag.pans) return this.drawOverlay();
    const [time, bytes] = [this.timeAt(lastX) - this.timeAt(x), this.byteAt(lastY) - this.byteAt(y)];
    this.show(this.time.map((edge) => edge + time), this.bytes.map((edge) => edge + bytes));
  }

  /** A drag along only one axis, or over the live bytes, leaves the other axis as it is. */
  drop(event) {
    const { from, to, pans } = this.drag;
    this.drag = null;
    const wide = Math.abs(to[0] - from[0]) > MIN_DRAG;
    const tall = Math.abs(to[1] - from[1]) > MIN_DRAG && from[1] <= this.bottom;
    const ordered = (a, b) => [Math.min(a, b), Math.max(a, b)];
    if (!pans && (wide || tall)) {
      const time = wide ? ordered(this.timeAt(from[0]), this.timeAt(to[0])) : this.time;
      this.show(time, tall ? ordered(this.byteAt(from[1]), this.byteAt(to[1])) : this.bytes);
    } else if (!pans) {
      this.hover(event);
      this.onSelect(this.hovered);
    }
  }

  /** The tensor under a point, or else one within a pixel of it. */
  tensorAt(x, y) {
    if (x < MARGIN.left || x > this.right || y < MARGIN.top || y > this.bottom) return null;
    for (const reach of [0, 1]) {
      const [early, late] = [this.timeAt(x - reach), this.timeAt(x + reach)];
      const [low, high] = [this.byteAt(y + reach), this.byteAt(y - reach)];
      const found = this.arena.blocks.findLast(
        (b) => b.first <= late && early < b.last + 1 && b.start <= high && low < b.stop,
      );
      if (found) return found.tensor;
    }
    return null;
  }

  hover(event) {
    const [x, y] = this.point(event);
    const at = Math.floor(this.timeAt(x));
    const tensor = (this.hovered = this.tensorAt(x, y));
    const lines = [];
    if (tensor) {
      lines.push(`${tensor.name}  ${tensor.type}`, `${tensor.kind}, ${exactSize(tensor.bytes)}`);
      lines.push(`offset ${numbers.format(tensor.offset)} (0x${tensor.offset.toString(16)})`);
      lines.push(`live from ${stepNumber(this.schedule, tensor.first)} to ${stepNumber(this.schedule, tensor.last)}`);
      lines.push(tensor.producer && `written by ${tensor.producer}`, tensor.source);
    }
    if (x >= MARGIN.left && x < this.right && this.arena.live[at - ENTRY] !== undefined) {
      lines.push(`At ${describeStep(this.schedule, at)}: ${exactSize(this.arena.live[at - ENTRY])} live`);
      const cuts = this.schedule.cuts.filter(({ spans }) => spans.some(([first, last]) => first <= at && at <= last));
      lines.push(...cuts.slice(0, 3).map((cut) => `${cut.label}, ${cut.pieces} pieces: ${cut.description}`));
    }
    showTooltip(event, lines.filter(Boolean));
    this.drawOverlay();
  }

  invalidate() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.draw();
    });
  }

  context(canvas) {
    const [width, height] = [this.width, this.height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const pen = canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, this.width, this.height);
    pen.font = "11px system-ui, sans-serif";
    return pen;
  }

  /** On screen, clipped to the plot, and at least a pixel each way; null if out of sight. */
  box(first, last, start, stop) {
    if (last + 1 <= this.time[0] || first >= this.time[1] || stop <= this.bytes[0] || start >= this.bytes[1]) return null;
    const left = Math.round(Math.max(this.x(first), MARGIN.left));
    const top = Math.round(Math.max(this.y(stop), MARGIN.top));
    const width = Math.round(Math.min(this.x(last + 1), this.right)) - left;
    const height = Math.round(Math.min(this.y(start), this.bottom)) - top;
    return [left, top, Math.max(width, 1), Math.max(height, 1)];
  }

  draw() {
    Object.assign(this, { width: this.plot.clientWidth, height: this.plot.clientHeight });
    if (!this.width) return;
    const style = getComputedStyle(this.plot);
    const names = [...KINDS, "text", "muted", "line", "peak", "region", "cut", "shared"];
    this.colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    const pen = this.context(this.canvas);
    const labels = new Labels(pen, this.width);
    drawCuts(this, pen);
    drawAxes(this, pen, labels);
    const roomy = drawBlocks(this, pen);
    drawSharing(this, pen, roomy);
    drawLive(this, pen, labels);
    drawPeak(this, pen, labels);
    drawLimits(this, pen, labels);
    nameCuts(this, labels);
    nameBlocks(roomy, labels);
    this.onView();
    this.drawOverlay();
  }

  drawOverlay() {
    if (!this.width) return;
    const pen = this.context(this.overlay);
    pen.strokeStyle = this.colours.text;
    pen.lineWidth = 1.5;
    for (const tensor of [this.hovered, this.selected]) {
      for (const { first, last, start, stop } of tensor?.arena === this.arena ? tensor.blocks : []) {
        const box = this.box(first, last, start, stop);
        if (box) pen.strokeRect(...box);
      }
    }
    if (this.drag && !this.drag.pans) {
      const { from, to } = this.drag;
      pen.strokeRect(...from, to[0] - from[0], to[1] - from[1]);
    }
  }
}
