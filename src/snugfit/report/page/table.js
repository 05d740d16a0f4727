const ROW_HEIGHT = 24; // as in the style sheet
const ROWS_SHOWN = 18;
const COLUMNS = [
  ["name", "Tensor"],
  ["kind", "Kind"],
  ["type", "Type"],
  ["bytes", "Bytes", "number"],
  ["share", "At the peak", "number"],
  ["bank", "Bank"],
  ["offset", "Offset", "number"],
  ["first", "First", "number"],
  ["last", "Last", "number"],
  ["producer", "Written by"],
];

function cellText(tensor, key) {
  if (key === "share" && !tensor.atPeak) return "";
  const value = key === "first" || key === "last" ? stepNumber(tensor.schedule, tensor[key]) : tensor[key];
  return typeof value === "number" ? numbers.format(value) : value;
}

/** Only the rows in sight exist as elements. `onSelect` is told whether the user asks to zoom to the tensor. */
class Table {
  constructor(onSelect) {
    Object.assign(this, { onSelect, tensors: [], shown: [], key: "bytes", descending: true, selected: null });
    this.headers = COLUMNS.map(([key, title, className]) => {
      const header = element("div", className);
      const button = header.appendChild(element("button", "", title));
      header.setAttribute("role", "columnheader");
      button.dataset.key = key;
      button.onclick = () => {
        this.descending = this.key === key ? !this.descending : ["bytes", "share"].includes(key);
        this.key = key;
        this.list(this.tensors);
      };
      return byId("head").appendChild(header);
    });
    byId("scroller").onscroll = () => this.draw();
    byId("scroller").onkeydown = (event) => this.press(event);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const at = this.shown.indexOf(this.selected);
    const page = Math.max(Math.floor(byId("scroller").clientHeight / ROW_HEIGHT) - 1, 1);
    const moves = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + page, PageUp: at - page, Enter: at };
    const to = { ...moves, Home: 0, End: Infinity }[event.key];
    if (to === undefined || !this.shown.length) return;
    event.preventDefault();
    this.onSelect(this.shown[clamp(to, 0, this.shown.length - 1)], event.key === "Enter");
  }

  list(tensors) {
    const { key } = this;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = typeof tensors[0]?.[key] === "number" ? (a, b) => a - b : collator.compare;
    const sign = this.descending ? -1 : 1;
    this.tensors = [...tensors].sort((a, b) => sign * compare(a[key], b[key]));
    COLUMNS.forEach(([column], index) => {
      const order = this.descending ? "descending" : "ascending";
      this.headers[index].setAttribute("aria-sort", column === key ? order : "none");
    });
    this.filter();
  }

  filter() {
    const onlyAtPeak = byId("at-peak").checked;
    this.shown = this.tensors.filter((tensor) => tensor.matches && (tensor.atPeak || !onlyAtPeak));
    byId("count").textContent = `${numbers.format(this.shown.length)} of ${numbers.format(this.tensors.length)}`;
    byId("sum").textContent = onlyAtPeak ? this.sums() : "";
    byId("scroller").setAttribute("aria-rowcount", this.shown.length);
    byId("rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    byId("scroller").scrollTop = 0;
    this.draw();
  }

  /** Each arena has a peak of its own. */
  sums() {
    const sums = new Map();
    for (const { bank, share } of this.shown) sums.set(bank, (sums.get(bank) ?? 0) + share);
    const listed = [...sums].map(([bank, sum]) => `${numbers.format(sum)} B in ${bank}`).join(", ");
    return listed && `At the peak these hold ${listed}. Shared bytes count once, for the larger tensor.`;
  }

  scrollTo(tensor) {
    const [scroller, top] = [byId("scroller"), this.shown.indexOf(tensor) * ROW_HEIGHT];
    if (top >= 0) scroller.scrollTop = clamp(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight, top);
    this.draw();
  }

  draw() {
    const top = Math.floor(byId("scroller").scrollTop / ROW_HEIGHT);
    const rows = this.shown.slice(top, top + ROWS_SHOWN).map((tensor, index) => this.row(tensor, top + index));
    byId("rows").replaceChildren(...rows);
    byId("scroller").setAttribute("aria-activedescendant", byId("rows").querySelector(".selected")?.id ?? "");
  }

  row(tensor, index) {
    const row = element("div", tensor === this.selected ? "row selected" : "row");
    row.setAttribute("role", "row");
    row.setAttribute("aria-rowindex", index + 1);
    row.setAttribute("aria-selected", tensor === this.selected);
    row.id = `row-${index}`;
    row.style.top = `${index * ROW_HEIGHT}px`;
    row.onclick = () => this.onSelect(tensor, true);
    for (const [key, , className] of COLUMNS) {
      const cell = row.appendChild(element("div", className, cellText(tensor, key)));
      cell.setAttribute("role", "gridcell");
      cell.title = cell.textContent;
      if (key === "kind") cell.prepend(swatch(tensor.kind));
    }
    return row;
  }
}
