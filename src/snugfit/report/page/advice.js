function commandLine(command) {
  const line = element("div", "command");
  const [code, button] = [element("code"), element("button", "", "Copy")];
  code.append(...command.split(/( )/).map((word) => (word === " " ? word : element("span", "", word)))); // wraps by word
  button.onclick = async () => {
    getSelection().selectAllChildren(code); // for Ctrl+C, where the browser withholds the clipboard
    const copied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
  };
  button.onblur = () => (button.textContent = "Copy");
  line.append(code, button);
  return line;
}

function holdersCard(heading, { rows, peaks }) {
  return card("holders", heading, smallTable(rows, [1, 2]), ...peaks.map((peak) => element("p", "note", peak)));
}

function wayItem({ title, outcome, ram, fits, cost, command }, advice) {
  const item = element("li");
  const heading = item.appendChild(element("h3", "", outcome ? `${title}: ` : title));
  heading.append(element("span", { true: "good", false: "bad" }[fits] ?? "", outcome));
  if (ram !== null) {
    // Every way is drawn to the scale of the program as it is.
    const [bar, limit] = [meter([[title, ram]], advice.limit ?? ram), advice.limit ?? 0];
    bar.style.width = `${(100 * Math.max(ram, limit)) / Math.max(advice.ram, ram, limit, 1)}%`;
    item.append(bar);
  }
  item.append(element("p", "note", cost));
  if (command) item.append(commandLine(command));
  return item;
}

function adviceCards(advice) {
  const cards = [];
  const notes = advice.notes.map((note) => element("p", "", note));
  if (advice.ways.length || notes.length) {
    const list = element("ol");
    list.append(...advice.ways.map((way) => wayItem(way, advice)));
    const limit = advice.limit === null ? [] : [element("p", "note", `The limit is ${exactSize(advice.limit)}.`)];
    cards.push(card("ways", advice.heading, ...limit, list, ...notes));
  }
  if (advice.floor) {
    cards.push(holdersCard(advice.floor.heading, advice.floor.holders));
    cards.at(-1).classList.add("floor");
    cards.at(-1).append(commandLine(advice.floor.command));
  }
  return cards;
}
