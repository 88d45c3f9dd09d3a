// The top of the page: the peak in figures, and what would lower it.

function drawFigures(device) {
  const waste = sum(device.at_peak, (row) => Math.max(0, row.actual_bytes - row.requested_bytes));
  const process = data.process;
  const figures = [
    ["Peak", device.peak_bytes, `${formatExactly(device.peak_bytes)} in ${formatCount(sum(device.at_peak, (row) => row.count))} allocations`],
    ["Pool waste from rounding", waste, `${formatShare(waste, device.peak_bytes)} of the peak`],
    ["Most held from the system", device.peak_reserved_bytes,
     `${formatBytes(device.peak_reserved_bytes - device.peak_bytes)} above the peak. ` +
     `${formatCount(device.system_allocations)} of ${formatCount(device.allocations)} allocations were new`],
    data.dry_run ? ["Most resident in the process", null, "A dry run holds no memory"] :
    ["Most resident in the process", process.peak_resident_bytes,
     `${formatBytes(process.resident_bytes)} at the end, with convolution plans ${formatBytes(process.convolution_plan_bytes)}, ` +
     `cached graphs ${formatBytes(process.graph_bytes)}`],
  ];
  byId("figures").replaceChildren(...figures.map(([title, bytes, detail]) =>
      element("div", {}, title, element("b", {}, bytes === null ? "–" : formatBytes(bytes)), element("small", {}, detail))));
}

function drawRoles(device) {
  const peak = device.peak_bytes;
  const bytes = bytesByRole(device.at_peak);
  const line = (name, part, bar) => element("div", { className: "branch" }, element("span", {}, ...name), bar, size(part),
                                            element("span", { className: "number dim" }, formatShare(part, peak)));
  byId("roles").replaceChildren(...kStacking.filter((role) => bytes[role] > 0).map((role) =>
      line([swatch(role), kRoles[role]], bytes[role], roleBar(bytes.map((part, other) => (other === role ? part : 0)), peak))));

  const batch = device === fullest ? data.batch : null;
  const lasting = sum([1, 2, 3, 6], (role) => bytes[role]);
  const parts = batch ? [["Fixed", batch.fixed_bytes], [`The batch of ${formatCount(batch.size)}`, batch.growing_bytes]] :
                        [["Fixed by the net", lasting], ["Data and temporaries", sum(bytes) - lasting]];
  byId("batch").replaceChildren(
      ...parts.map(([name, part]) =>
          line([name], part, element("span", { className: "bar" }, element("span", { style: `width: ${formatShare(part, peak)}` })))),
      note(batch ? `About ${formatBytes(Math.round(batch.growing_bytes / (batch.size || 1)))} for each example, by dry runs.` :
                   "By role. At most the second part grows with the batch."));
}

function drawSavings(device) {
  if (device !== fullest) return byId("savings").replaceChildren(note(`Savings are listed for ${fullest.name}, which holds most.`));
  const code = (text) => element("code", {}, text);
  byId("savings").replaceChildren(...data.savings.map((saving) => element("div", { className: "saving" },
      element("div", { className: "line" }, element("b", {}, saving.what), element("b", {}, size(saving.bytes))),
      element("small", {}, `${formatExactly(saving.bytes)} ${saving.measure}`), code(saving.code))));
  if (data.batch) return byId("savings").append(note(data.savings.length ? "Each is for that change alone." : "Nothing that was tried saves memory."));
  byId("savings").append(note(
      data.savings.length ? "The peak may fall by less, if it moves to another moment. " : "",
      "What a smaller batch or ", code("Capture(step, {.fit = true})"), " saves takes dry runs: use ",
      code("LargestBatch"), " and ", code("SmallestBudget"), ", or ", code("tally plan"), " for an exported model."));
}
