// The chart of memory over time. A moment is [nanoseconds, bytes of each role..., reserved bytes].

function svgNode(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Draws the roles in `shown` into `host`, for a `range` of the horizontal axis or all of it. Memory
// is booked in bursts, as operators are queued, so by default the moments are evenly spaced.
function drawTimeline(host, device, shown, range) {
  const moments = device.timeline;
  const toScale = byId("to-scale").checked;
  const places = moments.map((moment, index) => (toScale ? moment[0] : index));
  const [from, to] = range ?? [0, places.at(-1) + 1];
  const [width, height, left, right, top, bottom] = [1120, 280, 72, 1110, 24, 256];
  const live = (moment) => shown.reduce((sum, role) => sum + moment[1 + role], 0);
  const indexAt = (place) => Math.max(0, places.findLastIndex((other) => other <= place));
  const timeAt = (place) => formatSeconds((toScale ? place : moments[indexAt(place)][0]) / 1e9);
  const first = indexAt(from);
  const visible = moments.slice(first, indexAt(to) + 1);
  const peak = visible.reduce((highest, moment) => (live(moment) > live(highest) ? moment : highest));
  // The pool's cache belongs to no role, so it makes sense only above all of them.
  const whole = visible.every((moment) => moment.slice(1, -1).reduce((a, b) => a + b) === live(moment));
  const ceiling = Math.max(4, live(peak), ...visible.map((moment) => (whole ? moment.at(-1) : 0)));
  // A bottom layer that fills most of the chart, as a data set does, would flatten the others.
  const lasting = shown.length > 1 ? Math.min(...visible.map((moment) => moment[1 + shown[0]])) : 0;
  const base = lasting > 0.6 * ceiling ? lasting : 0;
  const step = 2 ** Math.ceil(Math.log2(Math.max(1, (ceiling - base) / 6)));
  const floor = Math.max(0, Math.ceil(base / step) - 1) * step;
  const x = (place) => left + ((Math.max(place, from) - from) / (to - from)) * (right - left);
  const y = (bytes) => bottom - ((bytes - floor) / (ceiling - floor)) * (bottom - top);
  const steps = (value) => `M${left},${y(value(visible[0]))}` +
      visible.map((moment, index) => `H${x(places[first + index]).toFixed(1)}V${y(value(moment)).toFixed(1)}`).join("") + `H${right}`;

  const svg = svgNode("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory over time" });
  for (let bytes = floor; bytes <= ceiling; bytes += step) {
    svg.append(svgNode("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) }),
               svgNode("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  for (let tick = 0; tick <= 5; ++tick) {
    const place = from + ((to - from) * tick) / 5;
    const anchor = tick === 0 ? "start" : tick === 5 ? "end" : "middle";
    svg.append(svgNode("text", { x: x(place), y: height - 6, "text-anchor": anchor }, timeAt(place)));
  }
  // From the top layer down, each painting over the one before.
  shown.map((role, layer) => [role, shown.slice(0, layer + 1)]).reverse().forEach(([role, below]) => {
    const outline = steps((moment) => below.reduce((sum, other) => sum + moment[1 + other], 0));
    svg.append(svgNode("path", { d: `${outline}V${bottom}H${left}Z`, fill: `var(--role${role})` }));
  });
  if (whole) svg.append(svgNode("path", { class: "reserved", d: steps((moment) => moment.at(-1)) }));
  const [peakX, peakY] = [x(places[moments.indexOf(peak)]), y(live(peak))];
  const onLeft = peakX < width / 2;
  svg.append(svgNode("circle", { class: "peak", cx: peakX, cy: peakY, r: 4 }),
             svgNode("text", { class: "peak", x: peakX + (onLeft ? 6 : -6), y: top - 10, "text-anchor": onLeft ? "start" : "end" },
                     `${live(peak) === device.peak ? "peak" : "highest shown"} ${formatBytes(live(peak))}`),
             svgNode("rect", { class: "peak", x: peakX - 0.5, y: top - 20, width: 1, height: peakY - top + 20 }));

  const selection = svg.appendChild(svgNode("rect", { class: "selection", y: top, height: bottom - top }));
  const caption = (toScale ? "" : "Changes are evenly spaced. ") +
      (floor > 0 ? `The axis starts at ${formatBytes(floor)}; all below is ${data.roles[shown[0]]}. ` : "") +
      (whole ? "The dashed line is all that the pool holds, cache included." : "");
  const readout = element("p", { id: "readout", className: "dim" }, caption);
  const placeOf = (event) => {
    const box = svg.getBoundingClientRect();
    const share = (((event.clientX - box.left) / box.width) * width - left) / (right - left);
    return from + Math.min(1, Math.max(0, share)) * (to - from);
  };
  let pressed = null;
  svg.onpointerdown = (event) => { pressed = placeOf(event); };
  svg.onpointermove = (event) => {
    const place = placeOf(event);
    const moment = moments[indexAt(place)];
    const parts = shown.filter((role) => moment[1 + role] > 0).map((role) => `${data.roles[role]} ${formatBytes(moment[1 + role])}`);
    readout.textContent = `${timeAt(place)}: ${[...parts, `pool ${formatBytes(moment.at(-1))}`].join(" · ")}`;
    if (pressed === null) return;
    selection.setAttribute("x", x(Math.min(pressed, place)));
    selection.setAttribute("width", Math.abs(x(place) - x(pressed)));
  };
  svg.onpointerleave = () => {
    pressed = null;
    selection.setAttribute("width", 0);
    readout.textContent = caption;
  };
  svg.onpointerup = (event) => {
    const [begin, end] = [pressed ?? placeOf(event), placeOf(event)].sort((a, b) => a - b);
    pressed = null;
    if (x(end) - x(begin) > 4) drawTimeline(host, device, shown, [begin, end]);
  };
  svg.ondblclick = () => drawTimeline(host, device, shown);
  byId("to-scale").onchange = svg.ondblclick;
  host.replaceChildren(svg, readout);
}
