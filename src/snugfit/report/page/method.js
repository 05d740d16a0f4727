const PEAK_ROWS = 10;

/** They add up to the peak. */
function peakRows(schedule, arena) {
  const live = schedule.tensors.filter((tensor) => tensor.arena === arena && tensor.atPeak);
  live.sort((a, b) => b.share - a.share);
  const sum = (tensors) => tensors.reduce((total, { share }) => total + share, 0);
  const part = ({ share, bytes }) => (share < bytes ? `of ${numbers.format(bytes)}` : "");
  const rows = live.slice(0, PEAK_ROWS).map((tensor) => [tensor.name, tensor.type, tensor.share, part(tensor)]);
  const rest = live.slice(PEAK_ROWS);
  if (rest.length) rows.push([`and ${counted(rest.length, "more tensor")}`, "", sum(rest), ""]);
  return [["tensor", "type", "bytes", ""], ...rows, ["live", "", sum(live), ""]];
}

/** The peak as text, and the chart. */
function drawing(board, schedule, arena, family, owner) {
  const chart = board.add(schedule, arena, family, owner);
  const peak = `Peak: ${exactSize(arena.live[arena.peak - ENTRY])} live at ${describeStep(schedule, arena.peak)}`;
  const live = folded("at-peak", "Live at the peak", smallTable(peakRows(schedule, arena)));
  return [element("p", "peak", peak), live, chart.scale, chart.plot];
}

function arenaCard(board, side, method, arena) {
  const address = arena.address ? `, at ${arena.address}` : "";
  const made = card("arena", ofSide(side, `${arena.title} of ${method.name}, ${exactSize(arena.size)}${address}`));
  if (!method.notUnderstood) made.append(...drawing(board, method, arena, arena.memId, side.label || method.name));
  return made;
}

function methodSummary(side, method) {
  const counts = `${counted(method.steps.length, "instruction")}, ${counted(method.tensors.length, "tensor")} and `;
  const text = `method ${method.name} has ${method.notUnderstood ? "" : counts}a method allocator of ${method.allocator}`;
  const summary = element("div", "method");
  summary.append(element("p", "note", ofSide(side, text)));
  if (method.notUnderstood) summary.append(element("p", "bad", `Its tensors cannot be followed: ${method.notUnderstood}`));
  if (!method.arenas.length) summary.append(element("p", "note", "It has no planned memory."));
  return summary;
}

function cutsCard(board, methods) {
  const rows = methods.at(-1).cuts.map(({ number, old, now, pieces, description }) => {
    const button = element("button", "", `cut ${number}`);
    button.title = "Zoom to it on both charts";
    button.onclick = () => {
      const charts = board.charts.filter(({ schedule }) => methods.includes(schedule));
      for (const chart of charts) {
        const { spans } = chart.schedule.cuts[number - 1];
        chart.show([spans[0][0] - 1, spans.at(-1)[1] + 2], [0, chart.extent]);
      }
      charts[0]?.plot.scrollIntoView({ block: "nearest" });
    };
    return [button, old, now, pieces, description];
  });
  return card("cuts", "Cuts", smallTable([["", "old instructions", "new instructions", "pieces", "along"], ...rows]));
}

/** One delegate's workspace is drawn at a time, at first the largest. */
function workspaceCard(board, side, { workspaces, undrawn }) {
  const [menu, body] = [element("select"), element("div", "workspace")];
  menu.setAttribute("aria-label", "Delegate");
  fill(menu, workspaces.map(({ name, arenas }) => `${name}: ${formatSize(arenas[0].size)}`));
  let shown = null;
  const show = () => {
    board.remove(({ schedule }) => schedule === shown);
    shown = unpack(workspaces[menu.selectedIndex]);
    const owner = ofSide(side, `inside ${shown.name}`);
    body.replaceChildren(element("p", "", shown.summary), ...drawing(board, shown, shown.arenas[0], "workspace", owner));
  };
  menu.onchange = () => {
    show();
    board.refresh(shown);
  };
  show();
  const made = card("delegate", ofSide(side, "the workspace inside an XNNPACK delegate, estimated"), menu, body);
  if (undrawn) menu.after(element("p", "note", `${counted(undrawn, "smaller workspace")} cannot be chosen here.`));
  return made;
}

function showMethod(board, sides, name) {
  const methods = sides.map((side) => side.methods.find((method) => method.name === name));
  const row = (make) => pair(sides.map((side, index) => (methods[index] && make(side, unpack(methods[index]))) || null));
  const memIds = [...new Set(methods.flatMap((method) => method?.arenas.map(({ memId }) => memId) ?? []))];
  board.remove(() => true);
  byId("charts").replaceChildren(
    row(methodSummary),
    ...memIds.sort((a, b) => a - b).map((id) =>
      row((side, method) => {
        const arena = method.arenas.find(({ memId }) => memId === id);
        return arena && arenaCard(board, side, method, arena);
      }),
    ),
    methods.at(-1)?.cuts.length ? cutsCard(board, methods) : "",
    row((side, { inside }) => inside?.workspaces.length && workspaceCard(board, side, inside)),
    row((side, { inside }) => inside && card("inside", ofSide(side, "XNNPACK delegates, estimated"), smallTable(inside.delegates))),
  );
  board.refresh(methods.at(-1));
}
