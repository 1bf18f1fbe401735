// What each rank does during one step.

// In the order of painting: a span that can lie inside another comes after it.
const PHASES = [
  "step",
  "data",
  "forward",
  "backward",
  "backward_input",
  "backward_weight",
  "optimizer",
  "gradients",
  "checkpoint",
  "waiting",
];
const phaseName = (phase) => (phase === "step" ? "other" : phase.replace("_", ": "));

const toSpan = ([phase, begin, length, chunk, microBatch]) => ({
  phase,
  begin,
  end: begin + length,
  chunk,
  microBatch,
});

function timelineCaption(picture, rows, length) {
  const hint = "Set wall_clock_breakdown to true to measure it.";
  if (!picture) return `This run has no trace. ${hint}`;
  const total = (test) =>
    rows
      .flat()
      .filter(test)
      .reduce((sum, span) => sum + span.end - span.begin, 0);
  const share = (time) => `${((100 * time) / (length * rows.length)).toFixed(1)}%`;
  const more = picture.rowsLeftOut > 0 ? ` ${formatCount(picture.rowsLeftOut)} more rows are left out.` : "";
  return picture.step > 0
    ? `Step ${formatCount(picture.step)}, measured. Ranks wait for ${share(
        total((span) => span.phase === "waiting"),
      )} of it.${more}`
    : `The planned schedule, if all stages cost the same: ${share(
        length * rows.length - total(() => true),
      )} idle.${more} ${hint}`;
}

function spanMarks(spans, x, top, height) {
  const boxes = spans
    .filter((span) => span.end > x.low && span.begin < x.high)
    .map((span) => ({ ...span, left: Math.max(x.from, x(span.begin)), right: Math.min(x.to, x(span.end)) }));
  const outline = ({ phase, left, right }) => {
    const gap = right - left > 3 && phase !== "waiting" ? 0.8 : 0;
    return `M${left.toFixed(2)},${top}H${(right - gap).toFixed(2)}v${height}H${left.toFixed(2)}z`;
  };
  const paint = (phase) =>
    svg("path", {
      fill: `var(--${phase})`,
      d: boxes
        .filter((box) => box.phase === phase)
        .map(outline)
        .join(""),
    });
  const label = (box, at) => {
    const inner = boxes[at + 1];
    const left = inner?.phase === "waiting" && inner.begin < box.end ? inner.right : box.left;
    const fits =
      box.microBatch >= 0 && height > 12 && box.right - left > 4 + 6 * String(box.microBatch).length;
    const place = { x: (left + box.right) / 2, y: top + height / 2 + 3.5, "text-anchor": "middle" };
    return fits && svg("text", { class: "on-span", ...place }, String(box.microBatch));
  };
  return [PHASES.map(paint), boxes.map(label)];
}

function describeSpan(span, measured) {
  const details = [
    span.microBatch >= 0 && `micro-batch ${span.microBatch}`,
    span.chunk >= 0 && `chunk ${span.chunk}`,
    measured && span.phase !== "step" && `${formatNumber(span.end - span.begin, 3)} ms`,
  ];
  return [html("b", {}, phaseName(span.phase)), note(details.filter(Boolean).join(", "))];
}

function drawTimeline(box, picture, range) {
  const origin = Math.min(...(picture?.rows ?? []).map((row) => row.spans[0][1]));
  const rows = (picture?.rows ?? []).map((row) =>
    row.spans.map(([phase, begin, ...rest]) => toSpan([phase, begin - origin, ...rest])),
  );
  const length = rows.flat().reduce((end, span) => Math.max(end, span.end), 1e-6);
  box.replaceChildren(note(timelineCaption(picture, rows, length)));
  if (!picture) return;

  const measured = picture.step > 0;
  const onePipeline = picture.rows.every((row) => row.rank === row.stage);
  const names = picture.rows.map((row) => `${onePipeline ? "" : `rank ${row.rank}, `}stage ${row.stage}`);
  const pitch = rows.length > 16 ? 14 : 28;
  const bottom = 10 + pitch * rows.length;
  const x = makeScale(
    ...(range ?? [0, length]),
    8 + 6 * Math.max(...names.map((name) => name.length)),
    box.clientWidth - 16,
  );
  const plot = svg(
    "svg",
    {
      class: "plot",
      role: "img",
      "aria-label": "Pipeline timeline",
      style: `height: ${bottom + (measured ? 22 : 6)}px`,
    },
    rows.map((spans, at) => [
      svg("text", { y: 10 + pitch * (at + 0.5) + 2 }, names[at]),
      spanMarks(spans, x, 10 + pitch * at, pitch - 3),
    ]),
    measured && horizontalAxis(x, bottom + 12, 0, " ms"),
  );
  const shown = PHASES.filter((phase) => rows.some((spans) => spans.some((span) => span.phase === phase)));
  box.append(
    plot,
    html(
      "div",
      { class: "legend note" },
      shown.map((phase) => html("span", {}, swatch(`var(--${phase})`), phaseName(phase))),
    ),
  );

  const describe = (time, pixel) => {
    const span = rows[Math.floor((pixel - 10) / pitch)]?.findLast(
      ({ begin, end }) => begin <= time && time < end,
    );
    return span ? describeSpan(span, measured) : [];
  };
  followPointer(plot, x, bottom, describe, (zoomed) => drawTimeline(box, picture, zoomed));
}
