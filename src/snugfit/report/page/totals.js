/** Bars of `parts` side by side, with whatever lies beyond `limit` marked. */
function meter(parts, limit) {
  const bar = element("div", "meter");
  const used = parts.reduce((sum, [, bytes]) => sum + bytes, 0);
  const percent = (bytes) => `${(100 * bytes) / Math.max(used, limit, 1)}%`;
  for (const [name, bytes] of parts) {
    const piece = bar.appendChild(Object.assign(element("i"), { title: `${name}: ${exactSize(bytes)}` }));
    piece.style.width = percent(bytes);
  }
  if (used > limit) bar.appendChild(element("b")).style.width = percent(used - limit);
  return bar;
}

function poolBlock({ name, used, size, usedText, excess, parts, arenas }) {
  const block = element("div", "bank");
  const room = size === null ? ", no limit" : ` of ${exactSize(size)}`;
  const heading = block.appendChild(element("h3", "", `${name}: ${usedText}${room}`));
  if (excess) heading.append(", ", element("span", "bad", `over by ${exactSize(excess)}`));
  else if (size) heading.append(`, ${Math.floor((100 * used) / size)}% full`);
  if (size !== null) block.append(meter(parts.length ? parts : [[name, used]], size));
  const added = (list) => list.map(([part, bytes]) => `${part} ${numbers.format(bytes)}`).join(" + ");
  if (parts.length) block.append(element("p", "note contents", added(parts)));
  if (arenas.length > 1) block.append(element("p", "note", `Its arenas: ${added(arenas)}`));
  return block;
}

function ramCard(side, index, [original]) {
  const { ram, heading, parts, pools, problems, uncounted, assumed } = side.totals;
  const change = index && original.totals.ram ? (100 * (ram - original.totals.ram)) / original.totals.ram : null;
  const percent = change === null ? "" : change ? `, ${change > 0 ? "+" : ""}${change.toFixed(1)}%` : ", unchanged";
  const made = card("ram", ofSide(side, heading + percent), element("p", "parts", parts), ...pools.map(poolBlock));
  made.append(...problems.map((problem) => element("p", "bad", problem)));
  made.append(...uncounted.map((what) => element("p", "uncounted", `Not counted: ${what}`)));
  if (assumed.length) made.append(folded("note", "What is assumed", ...assumed.map((line) => element("p", "", line))));
  return made;
}

function constantMethods(names) {
  const summary = `${counted(names.length, "method")} that only ${names.length > 1 ? "return" : "returns"} constants`;
  return folded("note constants", summary, element("p", "", names.join(", ")));
}

function limitsCard({ facts, costs }) {
  const made = card("limits", "Limits", ...facts.map((fact) => element("p", "", fact)));
  if (costs.length) made.append(smallTable(costs));
  return made;
}
