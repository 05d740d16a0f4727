const MOST_SHRUNK = 12; // a chart on a scale that shrinks it more is too thin to read

/** The charts in sight, the table of tensors, and the one selection that they share. */
class Board {
  constructor() {
    Object.assign(this, { charts: [], listings: [] });
    this.table = new Table((tensor, zooms) => {
      const chart = this.charts.find(({ arena }) => arena === tensor.arena);
      this.select(tensor);
      if (zooms) chart.reveal(tensor);
      else chart.follow(tensor);
      this.bringIntoSight(chart);
    });
  }

  /** Charts of one `family` are the same memory before and after. */
  add(schedule, arena, family, owner) {
    const onSelect = (tensor) => {
      this.select(tensor);
      if (tensor) this.bringIntoSight(chart);
    };
    const chart = new Chart(schedule, arena, { onSelect, onView: () => this.markScales() });
    this.charts.push(Object.assign(chart, { family, owner, scale: element("p", "scale") }));
    return chart;
  }

  remove(isGone) {
    this.charts.filter(isGone).forEach((chart) => chart.observer.disconnect());
    this.charts = this.charts.filter((chart) => !isGone(chart));
  }

  /** After charts came or went. The table lists `preferred`, or else the last that has a chart. */
  refresh(preferred) {
    const owners = new Map(this.charts.map(({ schedule, owner }) => [schedule, owner]));
    this.listings = [...owners.keys()];
    fill(byId("listing"), [...owners.values()]);
    this.select(null);
    this.list(owners.has(preferred) ? preferred : this.listings.at(-1));
    this.rescale();
    this.search();
  }

  list(schedule) {
    byId("listing").selectedIndex = this.listings.indexOf(schedule);
    this.table.list(schedule?.tensors ?? []);
  }

  search() {
    const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const tensor of this.listings.flatMap((schedule) => schedule.tensors)) {
      tensor.matches = terms.every((term) => tensor.text.includes(term));
    }
    this.table.filter();
    this.charts.forEach((chart) => chart.invalidate());
  }

  select(tensor) {
    if (tensor && !this.table.shown.includes(tensor)) {
      // Whatever hides its row gives way.
      byId("at-peak").checked &&= tensor.atPeak;
      if (!tensor.matches) byId("search").value = "";
      this.list(tensor.schedule);
      this.search();
    }
    this.table.selected = tensor;
    byId("tensors").classList.toggle("docked", Boolean(tensor));
    byId("deselect").hidden = !tensor;
    this.table.scrollTo(tensor);
    for (const chart of this.charts) {
      chart.selected = tensor;
      chart.drawOverlay();
    }
  }

  /** Scroll no more than it takes to show the selected tensor between the tools and the docked table. */
  bringIntoSight(chart) {
    const { offset, stop } = chart.selected;
    const middle = (clamp(offset, ...chart.bytes) + clamp(stop, ...chart.bytes)) / 2;
    const top = getComputedStyle(byId("tools")).position === "sticky" ? byId("tools").offsetHeight : 0;
    const [plot, bottom] = [chart.plot.getBoundingClientRect(), innerHeight - byId("tensors").offsetHeight];
    const y = plot.top + chart.y(middle);
    if (y < top || y > bottom) scrollBy(0, plot.height < bottom - top ? plot.bottom - bottom : y - (top + bottom) / 2);
  }

  rescale() {
    const isOne = byId("one-scale").checked;
    for (const chart of this.charts) {
      const kin = this.charts.filter(({ family }) => isOne || family === chart.family);
      const most = Math.max(1, ...kin.map(({ arena }) => arena.size));
      chart.extent = isOne || most <= MOST_SHRUNK * chart.arena.size ? most : Math.max(chart.arena.size, 1);
      chart.reset();
    }
    byId("one-scale").parentNode.hidden = this.charts.length < 2;
    this.markScales();
  }

  /** Against the first chart, and by what each shows now, so that zooming one is marked too. */
  markScales() {
    const heights = this.charts.map(({ bytes }) => bytes[1] - bytes[0]);
    this.charts.forEach(({ scale }, index) => {
      const differs = Math.abs(heights[index] / heights[0] - 1) > 0.01;
      const [own, first] = [heights[index], heights[0]].map((height) => formatSize(Math.round(height)));
      const text = differs ? `Other scale: ${own} high, not ${first}` : `Scale: ${own} high`;
      scale.classList.toggle("differs", differs);
      if (scale.textContent !== text) scale.replaceChildren(element("span", "", text));
    });
  }
}
