function ramParts(parts) {
  const listed = parts.map(([name, bytes]) => `${name} ${numbers.format(bytes)}`).join(" + ");
  return element("p", "parts", `${listed}. XNNPACK's parts are estimated.`);
}

/** The first row is the heading. */
function smallTable(rows) {
  const table = element("table");
  rows.forEach((cells, index) => {
    const row = table.insertRow();
    cells.forEach((cell, column) => {
      const className = typeof rows.at(-1)[column] === "number" ? "number" : "";
      row.append(element(index ? "td" : "th", className, typeof cell === "number" ? numbers.format(cell) : cell));
    });
  });
  return table;
}

function insideCard({ delegates, peaks }) {
  const card = element("div", "card inside");
  card.append(element("h3", "", "Inside XNNPACK delegates, estimated"), smallTable(delegates));
  peaks.forEach(([heading, rows], index) => {
    const details = card.appendChild(Object.assign(element("details"), { open: !index }));
    details.append(element("summary", "", heading), smallTable(rows));
  });
  return card;
}

function limitsCard({ facts, costs }) {
  const card = element("div", "card inside limits");
  card.append(element("h3", "", "Limits"), ...facts.map((fact) => element("p", "parts", fact)));
  if (costs.length) card.append(smallTable(costs));
  return card;
}
