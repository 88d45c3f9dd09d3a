// The chart of memory over time. A moment is [nanoseconds, bytes of each role..., reserved bytes].

function svgNode(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Draws the roles in `shown` into `host`, between two times.
function drawTimeline(host, moments, shown, from = 0, to = Math.max(moments.at(-1)[0], 1)) {
  const [width, height, left, right, top, bottom] = [1120, 280, 72, 1110, 24, 256];
  const live = (moment) => shown.reduce((sum, role) => sum + moment[1 + role], 0);
  const indexAt = (time) => Math.max(0, moments.findLastIndex((moment) => moment[0] <= time));
  const visible = moments.slice(indexAt(from), indexAt(to) + 1);
  const peak = visible.reduce((highest, moment) => (live(moment) > live(highest) ? moment : highest));
  // The pool's cache belongs to no role, so it makes sense only above all of them.
  const whole = visible.every((moment) => moment.slice(1, -1).reduce((a, b) => a + b) === live(moment));
  const ceiling = Math.max(4, ...visible.map((moment) => (whole ? moment.at(-1) : live(moment))));
  const x = (time) => left + ((Math.max(time, from) - from) / (to - from)) * (right - left);
  const y = (bytes) => bottom - (bytes / ceiling) * (bottom - top);
  const steps = (value) => `M${left},${y(value(visible[0]))}` +
      visible.map((moment) => `H${x(moment[0]).toFixed(1)}V${y(value(moment)).toFixed(1)}`).join("") + `H${right}`;

  const svg = svgNode("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory over time" });
  for (let bytes = 0, step = 2 ** Math.ceil(Math.log2(ceiling / 6)); bytes <= ceiling; bytes += step) {
    svg.append(svgNode("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) }),
               svgNode("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  for (let tick = 0; tick <= 5; ++tick) {
    const time = from + ((to - from) * tick) / 5;
    const anchor = tick === 0 ? "start" : tick === 5 ? "end" : "middle";
    svg.append(svgNode("text", { x: x(time), y: height - 6, "text-anchor": anchor }, formatSeconds(time / 1e9)));
  }
  // From the top layer down, each painting over the one before.
  shown.map((role, layer) => [role, shown.slice(0, layer + 1)]).reverse().forEach(([role, below]) => {
    const outline = steps((moment) => below.reduce((sum, other) => sum + moment[1 + other], 0));
    svg.append(svgNode("path", { d: `${outline}V${bottom}H${left}Z`, fill: `var(--role${role})` }));
  });
  if (whole) svg.append(svgNode("path", { class: "reserved", d: steps((moment) => moment.at(-1)) }));
  const [peakX, peakY] = [x(peak[0]), y(live(peak))];
  const onLeft = peakX < width / 2;
  svg.append(svgNode("circle", { class: "peak", cx: peakX, cy: peakY, r: 4 }),
             svgNode("text", { class: "peak", x: peakX + (onLeft ? 6 : -6), y: top - 10, "text-anchor": onLeft ? "start" : "end" },
                     `peak ${formatBytes(live(peak))}`),
             svgNode("rect", { class: "peak", x: peakX - 0.5, y: top - 20, width: 1, height: peakY - top + 20 }));

  const selection = svg.appendChild(svgNode("rect", { class: "selection", y: top, height: bottom - top }));
  const readout = element("p", { id: "readout", className: "dim" }, whole ? "The dashed line is all that the pool holds, cache included." : "");
  const timeOf = (event) => {
    const box = svg.getBoundingClientRect();
    const share = (((event.clientX - box.left) / box.width) * width - left) / (right - left);
    return from + Math.min(1, Math.max(0, share)) * (to - from);
  };
  let pressed = null;
  svg.onpointerdown = (event) => { pressed = timeOf(event); };
  svg.onpointermove = (event) => {
    const time = timeOf(event);
    const moment = moments[indexAt(time)];
    const parts = shown.filter((role) => moment[1 + role] > 0).map((role) => `${data.roles[role]} ${formatBytes(moment[1 + role])}`);
    readout.textContent = `${formatSeconds(time / 1e9)}: ${[...parts, `pool ${formatBytes(moment.at(-1))}`].join(" · ")}`;
    if (pressed === null) return;
    selection.setAttribute("x", x(Math.min(pressed, time)));
    selection.setAttribute("width", Math.abs(x(time) - x(pressed)));
  };
  svg.onpointerleave = () => { pressed = null; selection.setAttribute("width", 0); };
  svg.onpointerup = (event) => {
    const [begin, end] = [pressed ?? timeOf(event), timeOf(event)].sort((a, b) => a - b);
    pressed = null;
    if (x(end) - x(begin) > 4) drawTimeline(host, moments, shown, begin, end);
  };
  svg.ondblclick = () => drawTimeline(host, moments, shown);
  host.replaceChildren(svg, readout);
}
