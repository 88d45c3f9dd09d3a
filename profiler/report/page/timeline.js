// The chart of memory over time.

function svgNode(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

const readMoment = ([time, phase, reserved, resident, vacant, ...bytes]) => ({ time, phase, reserved, resident, vacant, bytes });

// The first of the highest. Of two that hold as much, the one whose arenas are fuller is the higher.
function highestOf(moments, live = (moment) => sum(moment.bytes)) {
  return moments.reduce((best, moment) => ((live(moment) - live(best) || best.vacant - moment.vacant) > 0 ? moment : best));
}

// The runs of moments that are in one phase. What another thread does between them breaks no run.
function phaseSpans(moments) {
  const spans = [];
  moments.forEach(({ phase }, index) => {
    if (phase === 0) return;
    if (spans.at(-1)?.phase !== phase) spans.push({ phase, begin: index });
    spans.at(-1).end = index + 1;
  });
  return spans;
}

// Where each moment begins on the horizontal axis, and last where all end. Memory is booked in
// bursts, as operators are queued, so by default the moments are evenly spaced. An update may be a
// single one, and is widened so that it can be seen.
function placesOf(moments, spans) {
  if (byId("to-scale").checked) return [...moments.map((moment) => moment.time), 1.01 * moments.at(-1).time + 1];
  const widths = moments.map(() => 1);
  const perLetter = moments.length * Math.min(0.012, 0.2 / spans.length);
  for (const { phase, begin, end } of spans.length > 60 ? [] : spans) {
    widths.fill(Math.max(1, (perLetter * kPhases[phase].length) / (end - begin)), begin, end);
  }
  let place = 0;
  return [0, ...widths.map((width) => (place += width))];
}

// The horizontal axis, for `view.range` or all of it. The bars of lifetimes share it.
function axisOf(view) {
  const spans = phaseSpans(view.moments);
  const places = placesOf(view.moments, spans);
  const [from, to] = view.range ?? [0, places.at(-1)];
  const width = Math.max(200, byId("timeline").clientWidth);
  const [left, right] = [64, width - 2];
  return {
    spans, from, to, width, left, right,
    x: (index) => left + Math.min(1, Math.max(0, (places[index] - from) / (to - from))) * (right - left),
    indexAt: (place) => Math.min(view.moments.length - 1, Math.max(0, places.findLastIndex((other) => other <= place))),
  };
}

function describeMoment(view, index) {
  const moment = view.moments[index];
  const time = data.dry_run ? `moment ${formatCount(index)}` : formatSeconds(moment.time / 1e9);
  return moment.phase ? `${time}, in the ${kPhases[moment.phase]}${moment.phase < 3 ? " pass" : ""}` : time;
}

// Draws the roles in `shown`. It calls `change` with the fields of `view` that the user changes.
function drawTimeline(host, view, shown, change) {
  const { device, moments } = view;
  const { spans, from, to, width, left, right, x, indexAt } = axisOf(view);
  const [top, bottom, strip] = [24, 256, 18];
  const height = bottom + strip + (data.dry_run ? 6 : 24);
  const live = (moment) => sum(shown, (role) => moment.bytes[role]);
  const first = indexAt(from);
  const visible = moments.slice(first, indexAt(to) + 1);
  const peak = highestOf(visible, live);
  // The pool's cache belongs to no role, so it makes sense only above all of them.
  const whole = visible.every((moment) => sum(moment.bytes) === live(moment));
  const resident = byId("resident").checked;
  const ceiling = visible.reduce((most, moment) => Math.max(most, whole ? moment.reserved : 0, resident ? moment.resident : 0), Math.max(4, live(peak)));
  // A bottom layer that fills most of the chart, as a data set does, would flatten the others.
  const lasting = shown.length > 1 && !resident ? visible.reduce((least, moment) => Math.min(least, moment.bytes[shown[0]]), Infinity) : 0;
  const base = lasting > 0.6 * ceiling ? lasting : 0;
  const step = 2 ** Math.ceil(Math.log2(Math.max(1, (ceiling - base) / 6, ceiling / 2 ** 40)));
  const floor = Math.max(0, Math.ceil(base / step) - 1) * step;
  const y = (bytes) => bottom - ((bytes - floor) / (ceiling - floor)) * (bottom - top);
  const steps = (value) => `M${left},${y(value(visible[0]))}` +
      visible.map((moment, index) => `H${x(first + index).toFixed(1)}V${y(value(moment)).toFixed(1)}`).join("") + `H${right}`;
  const middleOf = (index) => (x(index) + x(index + 1)) / 2;

  const svg = svgNode("svg", { viewBox: `0 0 ${width} ${height}`, tabindex: 0, role: "img", "aria-label": "Memory over time. The arrow keys choose a moment." });
  for (let bytes = floor; bytes <= ceiling; bytes += step) {
    svg.append(svgNode("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) }),
               svgNode("text", { x: left - 6, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  // A dry run's times are those of its bookkeeping.
  for (let tick = 0, ticks = width < 600 ? 2 : 5; tick <= ticks && !data.dry_run; ++tick) {
    const place = from + ((to - from) * tick) / ticks;
    const anchor = tick === 0 ? "start" : tick === ticks ? "end" : "middle";
    svg.append(svgNode("text", { x: left + ((right - left) * tick) / ticks, y: height - 6, "text-anchor": anchor },
                       formatSeconds((byId("to-scale").checked ? place : moments[indexAt(place)].time) / 1e9)));
  }
  const named = new Set();
  for (const { phase, begin, end } of spans) {
    const room = x(end) - x(begin);
    if (room === 0) continue;
    svg.append(svgNode("rect", { x: x(begin), y: bottom + 3, width: Math.max(room, 1), height: strip, fill: `var(--phase${phase})` }));
    const name = room > 6.5 * kPhases[phase].length ? kPhases[phase] : room > 10 ? kPhases[phase][0] : "";
    if (name) svg.append(svgNode("text", { class: "phase", x: x(begin) + room / 2, y: bottom + 16, "text-anchor": "middle" }, name));
    if (name.length > 1) named.add(phase);
  }
  // From the top layer down, each painting over the one before.
  shown.map((role, layer) => [role, shown.slice(0, layer + 1)]).reverse().forEach(([role, below]) => {
    const outline = steps((moment) => sum(below, (other) => moment.bytes[other]));
    svg.append(svgNode("path", { d: `${outline}V${bottom}H${left}Z`, fill: `var(--role${role})` }));
    if (role !== 7 || !visible.some((moment) => moment.vacant > 0)) return;
    const occupied = steps((moment) => live(moment) - moment.vacant);
    svg.append(svgNode("path", { class: "vacant", d: `${outline}V${bottom}H${left}Z` }),
               svgNode("path", { d: `${occupied}V${bottom}H${left}Z`, style: "fill: var(--role7)" }));
  });
  if (whole) svg.append(svgNode("path", { class: "reserved", d: steps((moment) => moment.reserved) }));
  if (resident) svg.append(svgNode("path", { class: "resident", d: steps((moment) => moment.resident) }));
  const [peakX, peakY] = [middleOf(moments.indexOf(peak)), y(live(peak))];
  const onLeft = peakX < width / 2;
  svg.append(svgNode("circle", { class: "peak", cx: peakX, cy: peakY, r: 4 }),
             svgNode("text", { class: "peak", x: peakX + (onLeft ? 6 : -6), y: top - 10, "text-anchor": onLeft ? "start" : "end" },
                     `${live(peak) === device.peak_bytes ? "peak" : "highest shown"} ${formatBytes(live(peak))}`),
             svgNode("rect", { class: "peak", x: peakX - 0.5, y: top - 20, width: 1, height: peakY - top + 20 }));
  if (view.chosen !== null && x(view.chosen) < right && x(view.chosen + 1) > left) {
    svg.append(svgNode("rect", { class: "chosen", x: middleOf(view.chosen) - 1, y: top, width: 2, height: bottom - top }));
  }

  const selection = svg.appendChild(svgNode("rect", { class: "selection", y: top, height: bottom - top }));
  const unnamed = [1, 2, 3].filter((phase) => !named.has(phase) && spans.some((span) => span.phase === phase && x(span.end) > x(span.begin)));
  const caption = [
    ...unnamed.flatMap((phase) => [element("span", { className: "swatch", style: `background: var(--phase${phase})` }), `${kPhases[phase]}. `]),
    (byId("to-scale").checked ? "" : "Changes are evenly spaced. ") +
    (floor > 0 ? `The axis starts at ${formatBytes(floor)}; all below is ${kRoles[shown[0]]}. ` : "") +
    (shown.includes(7) && visible.some((moment) => moment.vacant > 0) ? "The faint area is free room in a captured step's buffers. " : "") +
    (whole ? "The dashed line is all that the pool holds, cache included. " : "") +
    (resident ? "The solid line is what the whole process has resident." : "")];
  const readout = element("p", { id: "readout", className: "dim" }, ...caption);
  const xOf = (event) => {
    const box = svg.getBoundingClientRect();
    return Math.min(right, Math.max(left, ((event.clientX - box.left) / box.width) * width));
  };
  const placeAt = (at) => from + ((at - left) / (right - left)) * (to - from);
  let pressed = null;
  svg.onpointerdown = (event) => { pressed = xOf(event); };
  svg.onpointermove = (event) => {
    const index = indexAt(placeAt(xOf(event)));
    const moment = moments[index];
    const parts = [...shown.map((role) => [kRoles[role], moment.bytes[role] - (role === 7 ? moment.vacant : 0)]),
                   ["free room", moment.vacant], ["pool", moment.reserved], ["resident", moment.resident]];
    readout.textContent = `At ${describeMoment(view, index)}: ` +
        parts.filter(([, bytes]) => bytes > 0).map(([name, bytes]) => `${name} ${formatBytes(bytes)}`).join(" · ");
    if (pressed === null) return;
    selection.setAttribute("x", Math.min(pressed, xOf(event)));
    selection.setAttribute("width", Math.abs(xOf(event) - pressed));
  };
  svg.onpointerleave = () => {
    pressed = null;
    selection.setAttribute("width", 0);
    readout.replaceChildren(...caption);
  };
  svg.onpointerup = (event) => {
    if (pressed === null) return;
    const [begin, end] = [pressed, xOf(event)].sort((a, b) => a - b);
    change(end - begin > 4 ? { range: [placeAt(begin), placeAt(end)] } : { chosen: indexAt(placeAt(end)) });
  };
  // A click draws a new chart, so the second of two reaches this one as a press alone.
  svg.onmousedown = (event) => {
    if (event.detail === 2) change({ range: null, chosen: null });
  };
  svg.onkeydown = (event) => {
    const stride = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (stride) change({ chosen: Math.min(moments.length - 1, Math.max(0, (view.chosen ?? moments.indexOf(peak)) + stride)) });
  };
  const focused = host.contains(document.activeElement);
  host.replaceChildren(svg, readout);
  if (focused) svg.focus({ preventScroll: true });
}
