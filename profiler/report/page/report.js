// Fills in the page. Names reach it only as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const kMostShown = 500;  // Lines of a table, or children of a block.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function formatBytes(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  if (power === 0) return `${bytes} B`;
  const value = bytes / 1024 ** power;
  return `${value.toFixed((value < 99.95) + (value < 9.995))} ${["", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

function formatSeconds(seconds) {
  if (seconds === 0) return "0";
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(2)} ms` : `${(seconds * 1e6).toFixed(1)} µs`;
}

const formatCount = (count) => count.toLocaleString("en");
const note = (text) => element("p", { className: "dim" }, text);
const swatch = (role) => element("span", { className: "swatch", style: `background: var(--role${role})` });
const kNoHistory = "Nothing was recorded. Call Profiler::Start before the work, and Stop after it.";

// A column is [heading, row => value, format]. One without a format holds text.
function drawTable(host, rows, columns, sortBy, descending = true) {
  Object.assign(host, { sortBy, descending });  // So that filtering keeps the order.
  const valueOf = columns[sortBy][1];
  const order = (a, b) => (valueOf(a) < valueOf(b) ? -1 : valueOf(a) > valueOf(b) ? 1 : 0) * (descending ? -1 : 1);
  const headings = columns.map(([heading, , format], index) => {
    const onclick = () => drawTable(host, rows, columns, index, index === sortBy ? !descending : Boolean(format));
    const cell = element("th", { className: format ? "number" : "" }, element("button", { onclick }, heading));
    if (index === sortBy) cell.setAttribute("aria-sort", descending ? "descending" : "ascending");
    return cell;
  });
  const lines = [...rows].sort(order).slice(0, kMostShown).map((row) => element("tr", {}, ...columns.map(([, value, format]) =>
      element("td", { className: format ? "number" : "" }, format ? format(value(row)) : value(row)))));
  host.replaceChildren(element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...lines)));
  if (rows.length > kMostShown) host.append(note(`And ${formatCount(rows.length - kMostShown)} more.`));
}

function drawFigures(device) {
  const waste = device.rows.reduce((sum, row) => sum + Math.max(0, row.actual - row.requested), 0);
  const figures = [
    ["Peak", formatBytes(device.peak), `in ${formatCount(device.rows.reduce((sum, row) => sum + row.count, 0))} allocations`],
    ["Pool waste from rounding", formatBytes(waste), `${((100 * waste) / (device.peak || 1)).toFixed(1)}% of the peak`],
    ["Most held from the system", formatBytes(device.peakReserved), `${formatBytes(device.peakReserved - device.peak)} of cache above the peak`],
    ["Allocations", formatCount(device.allocations), `${formatCount(device.systemAllocations)} from the system`],
    ["Most resident in the process", formatBytes(data.process.peakResident), `${formatBytes(data.process.resident)} when this was written`],
    ["Outside the pools", formatBytes(data.process.plans + data.process.graphs),
     `convolution plans ${formatBytes(data.process.plans)}, cached graphs ${formatBytes(data.process.graphs)}`],
  ];
  byId("figures").replaceChildren(...figures.map(([title, value, detail]) =>
      element("div", {}, title, element("b", {}, value), element("small", {}, detail))));
}

function drawMemoryOverTime(device, hidden = new Set()) {
  const occurs = (role) => device.timeline.some((moment) => moment[1 + role] > 0) || device.rows.some((row) => row.role === role);
  // What lasts lies at the bottom, so that what comes and goes does not shake it.
  const roles = [0, 1, 2, 3, 6, 4, 5, 7].filter(occurs);
  byId("legend").replaceChildren(...roles.map((role) => {
    const onclick = () => {
      if (!hidden.delete(role)) hidden.add(role);
      drawMemoryOverTime(device, hidden);
    };
    const button = element("button", { onclick }, swatch(role), data.roles[role]);
    button.setAttribute("aria-pressed", !hidden.has(role));
    return button;
  }));
  if (device.timeline.length === 0) byId("timeline").replaceChildren(note(kNoHistory));
  else drawTimeline(byId("timeline"), device, roles.filter((role) => !hidden.has(role)));
}

function drawTree(device) {
  const newBranch = () => ({ total: 0, bytes: data.roles.map(() => 0), children: new Map(), isScope: false });
  const root = newBranch();
  for (const row of device.rows) {
    let branch = root;
    for (const part of [...(row.scope ? row.scope.split(":") : []), row.name]) {
      branch.isScope = true;
      if (!branch.children.has(part)) branch.children.set(part, newBranch());
      branch = branch.children.get(part);
      branch.total += row.actual;
      branch.bytes[row.role] += row.actual;
    }
  }
  // A bar of data that would dwarf all others runs off the scale instead.
  const [largest = 0, second = 0] = [...root.children.values()].map((branch) => branch.total).sort((a, b) => b - a);
  const dwarfs = largest > 4 * second && second > 0 &&
      [...root.children.values()].some((branch) => branch.total === largest && branch.bytes[0] === largest);
  const scale = dwarfs ? 1.25 * second : largest;
  const drawChildren = (parent, depth) => [...parent.children].sort((a, b) => b[1].total - a[1].total)
      .slice(0, kMostShown).map(([name, branch]) => {
    const segments = branch.bytes.map((bytes, role) => element("span", {
      title: `${data.roles[role]} ${formatBytes(bytes)}`,
      style: `width: ${(100 * bytes) / Math.max(scale, branch.total)}%; background: var(--role${role})`,
    }));
    const line = element(branch.isScope ? "summary" : "div", { className: "branch" },
        element("span", { className: branch.isScope ? "" : "dim", style: `padding-left: ${18 * depth}px`, title: name }, name),
        element("span", { className: branch.total > scale ? "bar cut" : "bar" }, ...segments),
        element("span", { className: "number" }, formatBytes(branch.total)),
        element("span", { className: "number dim" }, `${((100 * branch.total) / device.peak).toFixed(1)}%`));
    if (!branch.isScope) return line;
    const holdsScopes = [...branch.children.values()].some((child) => child.isScope);
    return element("details", { open: holdsScopes && depth < 2 }, line, ...drawChildren(branch, depth + 1));
  });
  byId("tree").replaceChildren(...(largest === 0 ? [note("Nothing was allocated.")] : drawChildren(root, 0)));
}

function drawRows(device) {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const rows = device.rows.filter((row) => {
    const text = `${row.scope}:${row.name} ${data.roles[row.role]} ${row.source}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  drawTable(byId("rows"), rows, [
    ["Scope", (row) => row.scope], ["Name", (row) => row.name], ["Role", (row) => data.roles[row.role]],
    ["Source", (row) => row.source], ["Count", (row) => row.count, formatCount],
    ["Requested", (row) => row.requested, formatBytes], ["Actual", (row) => row.actual, formatBytes],
    ["Waste", (row) => Math.max(0, row.actual - row.requested), formatBytes],
  ], byId("rows").sortBy ?? 6, byId("rows").descending);
}

function drawTimes(device) {
  const times = data.times.filter((time) => time.device === device.name);
  if (times.length === 0) return byId("times").replaceChildren(note(kNoHistory));
  drawTable(byId("times"), times, [
    ["Node", (time) => time.node], ["Operator", (time) => time.op], ["Count", (time) => time.count, formatCount],
    ["Total", (time) => time.total, formatSeconds], ["Min", (time) => time.min, formatSeconds],
    ["Max", (time) => time.max, formatSeconds], ["Mean", (time) => time.mean, formatSeconds],
  ], 3);
}

function show(device) {
  byId("devices").replaceChildren(...data.devices.map((other) => {
    const button = element("button", { onclick: () => show(other) }, other.name);
    button.setAttribute("aria-pressed", other === device);
    return button;
  }));
  byId("filter").oninput = () => drawRows(device);
  for (const draw of [drawFigures, drawMemoryOverTime, drawTree, drawRows, drawTimes]) draw(device);
}

Object.assign(byId("notice"), { textContent: data.notice, hidden: !data.notice });
show(data.devices.reduce((fullest, device) => (device.peak > fullest.peak ? device : fullest)));
