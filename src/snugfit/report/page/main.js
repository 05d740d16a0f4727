const sides = JSON.parse(byId("data").textContent);
const methodNames = [...new Set(sides.flatMap((side) => side.methods.map((method) => method.name)))];
let methods = []; // the chosen method of each side
let charts = [];

const table = new Table((tensor) => {
  select(tensor);
  const chart = charts.find(({ arena }) => arena === tensor.arena);
  chart.reveal(tensor);
  chart.plot.scrollIntoView({ block: "nearest" });
});

function select(tensor) {
  table.selected = tensor;
  table.draw();
  for (const chart of charts) {
    chart.selected = tensor;
    chart.drawOverlay();
  }
}

function listSide(index) {
  byId("side").selectedIndex = index;
  table.list(methods[index]?.tensors ?? []);
}

function search() {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const tensor of methods.flatMap((method) => method?.tensors ?? [])) {
    tensor.matches = terms.every((term) => tensor.text.includes(term));
  }
  table.filter();
  charts.forEach((chart) => chart.invalidate());
}

function arenaCard(method, arena, sideIndex) {
  const card = element("div", "card");
  const bound = arena.live[arena.peak - ENTRY];
  const facts = [`${arena.name}: ${exactSize(arena.size)}`];
  if (!method.notUnderstood) facts.push(`bound ${formatSize(bound)}`);
  if (arena.capacity !== null) facts.push(`bank ${formatSize(arena.capacity)}`);
  if (arena.address) facts.push(`at ${arena.address}`);
  card.append(element("h3", "", facts.join(" \u00b7 ")));
  if (method.notUnderstood) return card;
  // Before and after share a scale, unless that would leave one too thin to read.
  const sizes = methods.map((other) => other?.arenas.find(({ memId }) => memId === arena.memId)?.size ?? 0);
  const extent = Math.max(...sizes) <= 12 * arena.size ? Math.max(...sizes) : arena.size;
  const chart = new Chart(method, arena, extent, (tensor) => {
    if (byId("side").selectedIndex !== sideIndex) listSide(sideIndex);
    select(tensor);
    table.scrollTo(tensor);
  });
  charts.push(chart);
  card.append(chart.plot);
  return card;
}

function sideSection(side, index) {
  const section = element("section", "side");
  const method = methods[index];
  const note = (text) => section.append(element("p", "note", text));
  const change = index && sides[0].ram ? (100 * (side.ram - sides[0].ram)) / sides[0].ram : null;
  const percent = change === null ? "" : `, ${change > 0 ? "+" : ""}${change.toFixed(1)}%`;
  section.append(element("h2", "", `${side.label && `${side.label}: `}RAM ${exactSize(side.ram)}${percent}`));
  if (side.parts.length) section.append(ramParts(side.parts));
  if (!method) return section;
  const counts = `${numbers.format(method.instructions.length)} instructions, ${numbers.format(method.tensors.length)} tensors, `;
  const allocator = `method allocator ${formatSize(method.allocator)}`;
  section.append(element("div", "summary", `${method.name}: ${method.notUnderstood ? "" : counts}${allocator}`));
  if (side.uncounted.length) note(`Not counted: the private memory of ${side.uncounted.join("; ")}`);
  if (method.notUnderstood) note(`Its tensors cannot be followed: ${method.notUnderstood}`);
  if (!method.arenas.length) note("It has no planned memory.");
  section.append(...method.arenas.map((arena) => arenaCard(method, arena, index)));
  if (method.inside) section.append(insideCard(method.inside));
  if (side.limits?.facts.length) section.append(limitsCard(side.limits));
  return section;
}

function showMethod() {
  const name = methodNames[byId("method").selectedIndex];
  methods = sides.map((side) => side.methods.find((method) => method.name === name));
  charts.forEach((chart) => chart.observer.disconnect());
  charts = [];
  byId("sides").replaceChildren(...sides.map(sideSection));
  listSide(sides.length - 1);
  search();
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").textContent = dark ? "Light" : "Dark";
  charts.forEach((chart) => chart.invalidate());
}

function fill(menu, names) {
  menu.append(...names.map((name) => element("option", "", name)));
  menu.hidden = names.length < 2;
}

function legendEntry(kind, text = kind) {
  const entry = element("span", "", text);
  entry.prepend(swatch(kind));
  return entry;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
sides.forEach((side) => side.methods.forEach(unpack));
fill(byId("method"), methodNames);
fill(byId("side"), sides.map((side) => side.label));
byId("legend").append(...KINDS.map((kind) => legendEntry(kind)));
if (sides.some((side) => side.methods.some((method) => method.regions.length))) {
  byId("legend").append(legendEntry("region", "cut into pieces"));
}

// Exports often start with methods that only return a constant; open on the one with the most memory.
const planned = (name) => sides[0].methods.find((m) => m.name === name)?.arenas.reduce((sum, a) => sum + a.size, 0) ?? 0;
const sizes = methodNames.map(planned);
byId("method").selectedIndex = sizes.indexOf(Math.max(...sizes));
byId("method").onchange = showMethod;
byId("side").onchange = () => listSide(byId("side").selectedIndex);
byId("search").oninput = search;
byId("at-peak").onchange = () => table.filter();
byId("zoom-in").onclick = () => charts.forEach((chart) => chart.zoom(2));
byId("zoom-out").onclick = () => charts.forEach((chart) => chart.zoom(0.5));
byId("zoom-reset").onclick = () => charts.forEach((chart) => chart.reset());
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
showMethod();
