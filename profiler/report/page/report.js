// Fills in the page, and draws again what the user changes.

const fullest = data.devices.reduce((best, device) => (device.peak_bytes > best.peak_bytes ? device : best));

function drawMemoryOverTime(view, change) {
  const occurs = (role) => view.moments.some((moment) => moment.bytes[role] > 0);
  const roles = kStacking.filter(occurs);
  byId("legend").replaceChildren(...roles.map((role) => {
    const shown = !view.hidden.includes(role);
    const onclick = () => change({ hidden: shown ? [...view.hidden, role] : view.hidden.filter((other) => other !== role) });
    const button = element("button", { onclick, title: shown ? "Hide" : "Show" }, swatch(role), kRoles[role]);
    button.setAttribute("aria-pressed", shown);
    return button;
  }));
  if (view.moments.length === 0) byId("timeline").replaceChildren(note(kNoHistory));
  else drawTimeline(byId("timeline"), view, roles.filter((role) => !view.hidden.includes(role)), change);
}

function drawOwners(view) {
  const when = view.chosen === null ? "at the peak" : `at ${describeMoment(view, view.chosen)}: ${formatBytes(sum(view.moments[view.chosen].bytes))}`;
  for (const heading of document.querySelectorAll(".when")) heading.textContent = when;
  byId("to-peak").hidden = view.chosen === null;
  const rows = rowsOf(view);
  byId("filter").oninput = byId("merge").onchange = () => drawRows(rows);
  drawTree(rows);
  drawRows(rows);
}

function drawTimes(device) {
  const times = data.times.filter((time) => time.device === device.name);
  if (times.length === 0) return byId("times").replaceChildren(note(data.dry_run ? "A dry run runs no kernels." : kNoHistory));
  drawTable(byId("times"), times, [
    ["Node", pathOf], ["Operator", (time) => time.op], ["Count", (time) => time.count, formatCount],
    ["Total", (time) => time.total, formatSeconds], ["Min", (time) => time.min, formatSeconds],
    ["Max", (time) => time.max, formatSeconds], ["Mean", (time) => time.total / time.count, formatSeconds],
  ], 3);
}

function show(device) {
  byId("devices").replaceChildren(...data.devices.map((other) => {
    const button = element("button", { onclick: () => show(other) }, other.name);
    button.setAttribute("aria-pressed", other === device);
    return button;
  }));
  const moments = device.timeline.map(readMoment);
  const highest = moments.length > 0 ? highestOf(moments) : null;
  // `peak` and `chosen` are places in `moments`, or null. `range` is the part of the axis that is shown.
  const view = { device, moments, hidden: [], range: null, chosen: null,
                 peak: highest && sum(highest.bytes) === device.peak_bytes ? moments.indexOf(highest) : null };
  const change = (fields) => {
    Object.assign(view, fields);
    drawMemoryOverTime(view, change);
    drawBuffers(view);
    if ("chosen" in fields) drawOwners(view);
  };
  // The line is off at first where it would flatten the rest.
  byId("resident").checked = moments.some((moment) => moment.resident > 0) &&
      moments.every((moment) => moment.resident < 2 * device.peak_bytes && moment.bytes[0] < 0.6 * device.peak_bytes);
  byId("resident").parentNode.hidden = !moments.some((moment) => moment.resident > 0);
  byId("to-scale").parentNode.hidden = data.dry_run || moments.length === 0;
  byId("to-scale").onchange = () => change({ range: null });
  byId("to-peak").onclick = () => change({ chosen: null });
  byId("resident").onchange = window.onresize = () => change({});
  for (const draw of [drawFigures, drawRoles, drawSavings, drawTimes]) draw(device);
  change({ chosen: null });
}

const notice = [data.note, data.dropped_events > 0 && `The history was full, so the last ${data.dropped_events} events were dropped.`].filter(Boolean).join(" ");
Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
show(fullest);
