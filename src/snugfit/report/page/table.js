const ROW_HEIGHT = 24; // as in the style sheet
const ROWS_SHOWN = 18;
const COLUMNS = [
  ["name", "Tensor"],
  ["kind", "Kind"],
  ["type", "Type"],
  ["bytes", "Bytes", "number"],
  ["bank", "Bank"],
  ["offset", "Offset", "number"],
  ["first", "First", "number"],
  ["last", "Last", "number"],
  ["producer", "Written by"],
];

/** Only the rows in sight exist as elements. */
class Table {
  constructor(onSelect) {
    Object.assign(this, { onSelect, tensors: [], shown: [], key: "bytes", descending: true, selected: null });
    this.headers = COLUMNS.map(([key, title, className]) => {
      const header = element("div", className);
      const button = header.appendChild(element("button", "", title));
      header.setAttribute("role", "columnheader");
      button.dataset.key = key;
      button.onclick = () => {
        this.descending = this.key === key ? !this.descending : key === "bytes";
        this.key = key;
        this.list(this.tensors);
      };
      return byId("head").appendChild(header);
    });
    byId("scroller").onscroll = () => this.draw();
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
    byId("rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    byId("scroller").scrollTop = 0;
    this.draw();
  }

  scrollTo(tensor) {
    const index = this.shown.indexOf(tensor);
    if (index >= 0) byId("scroller").scrollTop = (index - 3) * ROW_HEIGHT;
    this.draw();
  }

  draw() {
    const top = Math.floor(byId("scroller").scrollTop / ROW_HEIGHT);
    const rows = this.shown.slice(top, top + ROWS_SHOWN).map((tensor, index) => this.row(tensor, top + index));
    byId("rows").replaceChildren(...rows);
  }

  row(tensor, index) {
    const row = element("div", tensor === this.selected ? "row selected" : "row");
    row.setAttribute("role", "row");
    row.style.top = `${index * ROW_HEIGHT}px`;
    row.onclick = () => this.onSelect(tensor);
    for (const [key, , className] of COLUMNS) {
      const cell = row.appendChild(element("div", className, className ? numbers.format(tensor[key]) : tensor[key]));
      cell.setAttribute("role", "cell");
      cell.title = cell.textContent;
      if (key === "kind") cell.prepend(swatch(tensor.kind));
    }
    return row;
  }
}
