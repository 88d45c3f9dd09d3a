// Who holds memory at one moment: the largest buffers, the tree of blocks, and the table.

// Layers are equal if they hold the same, and their paths differ only in numbers.
const stemOf = (path) => path.replace(/\d+/g, "#");
const byNumbers = new Intl.Collator("en", { numeric: true }).compare;
const timesBadge = (count) => (count > 1 ? element("span", { className: "times" }, `×${formatCount(count)}`) : "");

// "gpt2:h.0…h.5:mlp" for paths of one stem.
function rangeOf(paths) {
  const sorted = [...paths].sort(byNumbers);
  const last = sorted.at(-1).split(":");
  return sorted[0].split(":").map((part, index) => (part === last[index] ? part : `${part}…${last[index]}`)).join(":");
}

function mergeEqualLayers(rows) {
  const keyOf = (row) => [stemOf(row.scope), row.name, row.role, row.source, row.type, stemOf(row.saved_for), row.actual_bytes / row.count];
  return groupBy(rows, keyOf).map((members) => addUp(members));
}

function addUp(members) {
  const total = (field) => sum(members, (row) => row[field]);
  const range = (field) => rangeOf(new Set(members.map((row) => row[field])));
  return { ...members[0], members, scope: range("scope"), saved_for: range("saved_for"), count: total("count"),
           requested_bytes: total("requested_bytes"), actual_bytes: total("actual_bytes") };
}

// A row for each buffer that is live at a moment, with its lifetime.
function buffersAt(device, index) {
  return device.lifetimes.filter(([, begin, end]) => begin <= index && index < end)
      .map(([owner, begin, end, made, freed]) => ({ ...device.owners[owner], life: { begin, end, made, freed } }));
}

// The rows of the chosen moment, which add up to it, or else those of the peak.
function rowsOf(view) {
  if (view.chosen === null) return view.device.at_peak;
  const moment = view.moments[view.chosen];
  const rows = groupBy(buffersAt(view.device, view.chosen), (row) => [row.scope, row.name, row.role, row.source, row.type]).map(addUp);
  const rest = (name, role, bytes) => ({ scope: "", name, role, source: "", type: "", saved_for: "", count: 1, requested_bytes: bytes, actual_bytes: bytes });
  const listed = bytesByRole(rows);
  listed[7] += moment.vacant;
  return [...rows, rest("(free room in a captured step)", kRoles[7], moment.vacant),
          ...kRoles.map((role, index) => rest("(smaller buffers)", role, moment.bytes[index] - listed[index]))].filter((row) => row.actual_bytes > 0);
}

function whyKept(row) {
  const saved = row.saved_for && `saved for the backward pass of ${row.saved_for}`;
  const lasts = !row.life || row.life.freed === null || row.life.made !== row.life.freed;
  return {
    "parameter": "a parameter, kept as long as its block",
    "gradient": "a gradient, kept for the update",
    "state": "its block's state",
    "optimizer state": "the optimizer's state, kept from step to step",
    "workspace": row.name === "arena" ? "the part of an arena that no value fills" : "an operator's scratch space",
    "data": saved ? `the program's data, ${saved}` : "the program's data",
    "activation gradient": saved || "a gradient on its way back",
    "activation": saved || (!row.life ? "an operator's result" : lasts ? "a result that the program or a later call holds" : "a result that a later call reads"),
  }[row.role];
}

function describeLife({ made, freed }) {
  if (made === null && freed === null) return "lives throughout";
  if (made === freed && made > 0) return `lives within ${kPhases[made]}`;
  return `lives from ${made === null ? "before Start" : kPhases[made] || "outside a pass"} ` +
         (freed === null ? "on" : `to ${kPhases[freed] || "outside a pass"}`);
}

// A line for each member, so that equal layers show as steps.
function lifetimeBars(members, index, { width, left, right, x }) {
  const height = 12;
  const lives = groupBy(members.map((row) => row.life), (life) => [life.begin, life.end]).slice(0, kMostShown);
  const svg = svgNode("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true });
  svg.append(svgNode("rect", { class: "track", x: left, width: right - left, height }),
             ...lives.map(([{ begin, end }], line) => svgNode("rect", {
               class: "life", x: x(begin), width: x(end) - x(begin) && Math.max(1, x(end) - x(begin)), y: (line * height) / lives.length,
               height: height / lives.length, fill: `var(--role${kRoles.indexOf(members[0].role)})`, "shape-rendering": "crispEdges" })),
             svgNode("rect", { class: "chosen", x: (x(index) + x(index + 1) - 1) / 2, width: 1, height }));
  return svg;
}

function drawBuffers(view, most = 8) {
  const index = view.chosen ?? view.peak;
  const groups = mergeEqualLayers(index === null ? view.device.at_peak : buffersAt(view.device, index))
      .sort((a, b) => b.actual_bytes - a.actual_bytes);
  const axis = index === null ? null : axisOf(view);
  byId("buffers").replaceChildren(...groups.slice(0, most).map((group) => element("div", { className: "buffer" },
      element("div", { className: "line" },
          element("span", {}, swatch(kRoles.indexOf(group.role)), element("span", { className: "path" }, pathOf(group)), timesBadge(group.count), " ",
                  element("span", { className: "dim" }, group.type), " ",
                  element("small", {}, [whyKept(group), group.life && describeLife(group.life), group.source].filter(Boolean).join(" · "))),
          size(group.actual_bytes)),
      axis ? lifetimeBars(group.members, index, axis) : "")));
  if (groups.length > most) byId("buffers").append(element("button", { onclick: () => drawBuffers(view, 3 * most) }, "Show more"));
  if (index === null && view.moments.length > 0) byId("buffers").append(note("The peak lies outside the history. Click a moment to see lifetimes."));
}

function treeOf(rows) {
  const newBranch = (name) => ({ name, total: 0, bytes: kRoles.map(() => 0), children: new Map() });
  const root = newBranch("");
  for (const row of rows) {
    let branch = root;
    for (const part of [...(row.scope ? row.scope.split(":") : []), row.name]) {
      if (!branch.children.has(part)) branch.children.set(part, newBranch(part));
      branch = branch.children.get(part);
      branch.total += row.actual_bytes;
      branch.bytes[kRoles.indexOf(row.role)] += row.actual_bytes;
    }
  }
  // Branches that hold the same get the same number.
  const contents = new Map();
  const number = (branch) => {
    const key = JSON.stringify([branch.bytes, [...branch.children.values()].map((child) => [child.name, number(child)]).sort()]);
    if (!contents.has(key)) contents.set(key, contents.size);
    return (branch.content = contents.get(key));
  };
  number(root);
  return root;
}

// The children of `parent`, of which equal ones become the children of one branch.
function mergedChildren(parent) {
  if (parent.count) return parent.children;
  return groupBy(parent.children.values(), (child) => [stemOf(child.name), child.content]).map((equal) => (equal.length === 1 ? equal[0] : {
    name: rangeOf(equal.map((child) => child.name)), count: equal.length, total: equal[0].total * equal.length,
    bytes: equal[0].bytes.map((bytes) => bytes * equal.length), children: equal.sort((a, b) => byNumbers(a.name, b.name)),
  })).sort((a, b) => b.total - a.total);
}

function drawTree(rows) {
  const root = treeOf(rows);
  const whole = sum(rows, (row) => row.actual_bytes);
  if (whole === 0) return byId("tree").replaceChildren(note("Nothing was allocated."));
  // A bar of data that would dwarf all others runs off the scale instead.
  const [largest, second] = mergedChildren(root);
  const dwarfs = second?.total > 0 && largest.total > 4 * second.total && largest.bytes[0] === largest.total;
  const scale = dwarfs ? 1.25 * second.total : largest.total;
  const drawChildren = (parent, depth) => mergedChildren(parent).slice(0, kMostShown).map((branch) => {
    const children = [...branch.children.values()];
    const line = element(children.length ? "summary" : "div", { className: "branch" },
        element("span", { className: children.length ? "" : "dim", style: `padding-left: ${14 * depth}px`, title: branch.name }, branch.name, timesBadge(branch.count)),
        roleBar(branch.bytes, scale), size(branch.total), element("span", { className: "number dim" }, formatShare(branch.total, whole)));
    if (children.length === 0) return line;
    // Only what is opened is drawn.
    const open = !branch.count && depth < 2 && branch.total > whole / 50 && children.some((child) => child.children.size > 0);
    const details = element("details", { open }, line);
    const fill = () => details.children.length === 1 && details.append(...drawChildren(branch, depth + 1));
    line.onclick = fill;
    if (open) fill();
    return details;
  });
  byId("tree").replaceChildren(...drawChildren(root, 0));
}

function drawRows(rows) {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matching = rows.filter((row) => {
    const text = `${row.scope}:${row.name} ${row.role} ${row.type} ${row.source}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  drawTable(byId("rows"), byId("merge").checked ? mergeEqualLayers(matching) : matching, [
    ["Scope", (row) => row.scope], ["Name", (row) => row.name], ["Role", (row) => row.role], ["Type", (row) => row.type],
    ["Count", (row) => row.count, formatCount], ["Actual", (row) => row.actual_bytes, formatBytes],
    ["Waste", (row) => Math.max(0, row.actual_bytes - row.requested_bytes), formatBytes], ["Source", (row) => row.source],
  ], byId("rows").sortBy ?? 5, byId("rows").descending);
}
