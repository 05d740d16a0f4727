const { sides, verdict, advice, limits, constants } = JSON.parse(byId("data").textContent);
const methodNames = [...new Set(sides.flatMap((side) => side.methods.map((method) => method.name)))];
const board = new Board();

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").textContent = dark ? "Light" : "Dark";
  board.charts.forEach((chart) => chart.invalidate());
}

function legendEntry(kind, text = kind) {
  const entry = element("span", "", text);
  entry.prepend(swatch(kind));
  return entry;
}

/** What to do comes first when it does not fit, and otherwise after the charts. */
function showFindings() {
  if (verdict) byId("totals").append(element("p", `verdict ${verdict.fits ? "good" : "bad"}`, verdict.text));
  byId("totals").append(pair(sides.map(ramCard)));
  if (constants.length) byId("totals").append(constantMethods(constants));
  const holders = sides.map((side) => holdersCard(ofSide(side, "what holds the RAM"), side.holders));
  const [ways, ...floor] = advice ? adviceCards(advice) : [];
  const beside = element("div");
  beside.append(...holders, ...floor);
  byId(ways && verdict?.fits === false ? "totals" : "findings").append(ways ? pair([beside, ways]) : pair([...beside.children]));
  if (limits.facts.length) byId("findings").append(limitsCard(limits));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
showFindings();
fill(byId("method"), methodNames);
byId("legend").append(...KINDS.map((kind) => legendEntry(kind)), legendEntry("shared", "shared bytes"));
if (sides.some((side) => side.methods.some((method) => method.cuts.length))) {
  byId("legend").append(legendEntry("cut", "cut into pieces"));
}

// Open on the method with the most memory.
const planned = (name) => sides[0].methods.find((m) => m.name === name)?.arenas.reduce((sum, a) => sum + a.size, 0) ?? 0;
const sizes = methodNames.map(planned);
byId("method").selectedIndex = sizes.indexOf(Math.max(...sizes));
byId("method").onchange = () => showMethod(board, sides, methodNames[byId("method").selectedIndex]);
byId("listing").onchange = () => board.list(board.listings[byId("listing").selectedIndex]);
byId("search").oninput = () => board.search();
byId("at-peak").onchange = () => board.table.filter();
byId("one-scale").onchange = () => board.rescale();
byId("zoom-in").onclick = () => board.charts.forEach((chart) => chart.zoom(2));
byId("zoom-out").onclick = () => board.charts.forEach((chart) => chart.zoom(0.5));
byId("zoom-reset").onclick = () => board.charts.forEach((chart) => chart.reset());
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("deselect").onclick = () => board.select(null);
document.onkeydown = (event) => {
  if (event.key === "Escape") board.select(null);
};
byId("method").onchange();
