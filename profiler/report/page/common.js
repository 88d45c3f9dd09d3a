// What all parts of the page use. Names reach it only as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const kMostShown = 500;  // Lines of a table, or children of a block.

// As the JSON numbers them. What lasts is stacked first, so that what comes and goes does not shake it.
const kRoles = ["data", "parameter", "gradient", "state", "activation", "activation gradient", "optimizer state", "workspace"];
const kStacking = [0, 1, 2, 3, 6, 4, 5, 7];
const kPhases = ["", "forward", "backward", "update"];

const sum = (items, value = (item) => item) => items.reduce((total, item) => total + value(item), 0);
const pathOf = (row) => (row.scope ? `${row.scope}:${row.name}` : row.name);

// The lists of items that have the same key, in the order of their first.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function formatBytes(bytes) {
  // From 1023.5 on, a value would print as 1024.
  const power = Math.floor(Math.log2(Math.max(bytes / (1023.5 / 1024), 1)) / 10);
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
const formatExactly = (bytes) => `${formatCount(bytes)} bytes`;
const formatShare = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const note = (...content) => element("p", { className: "dim" }, ...content);
const swatch = (role) => element("span", { className: "swatch", style: `background: var(--role${role})` });
const size = (bytes) => element("span", { className: "number", title: formatExactly(bytes) }, formatBytes(bytes));
const kNoHistory = "Nothing was recorded. Call Profiler::Start before the work, and Stop after it.";

// A bar with a segment for each role, in which `scale` bytes fill the width.
function roleBar(bytes, scale) {
  const total = sum(bytes);
  const segments = kStacking.filter((role) => bytes[role] > 0).map((role) => element("span", {
    title: `${kRoles[role]} ${formatBytes(bytes[role])}`,
    style: `width: ${(100 * bytes[role]) / Math.max(scale, total)}%; background: var(--role${role})`,
  }));
  return element("span", { className: total > scale ? "bar cut" : "bar" }, ...segments);
}

function bytesByRole(rows) {
  const bytes = kRoles.map(() => 0);
  for (const row of rows) bytes[kRoles.indexOf(row.role)] += row.actual_bytes;
  return bytes;
}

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
