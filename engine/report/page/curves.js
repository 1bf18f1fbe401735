// One quantity of several runs, as a chart.

// A row of the page's data, which Series::json describes.
function toBucket(row) {
  const [step, value] = row;
  const [first, last, mean, least, most, stepOfMost, notFinite] =
    row.length === 2 ? [step, step, value, value, value, step, Number(value === null)] : row;
  return { first, last, mean, least, most, stepOfMost, notFinite };
}

// The value at `step` of a series that only grows.
function runningTotal(series, step) {
  const buckets = series.buckets;
  const at = Math.min(
    buckets.length - 1,
    bisect(buckets, (bucket) => bucket.last >= step),
  );
  const before = buckets[at - 1] ?? { last: 0, most: 0 };
  return (
    before.most + ((buckets[at].most - before.most) * (step - before.last)) / (buckets[at].last - before.last)
  );
}

function median(buckets) {
  const means = buckets.map((bucket) => bucket.mean).filter((mean) => mean !== null);
  return means.sort((a, b) => a - b)[means.length >> 1];
}

// The buckets in view and one more on each side, merged where they share a pixel.
function toColumns(buckets, places, x) {
  const from = Math.max(0, bisect(places, (place) => place >= x.low) - 1);
  const to = bisect(places, (place) => place > x.high) + 1;
  const columns = [];
  for (const [at, point] of buckets.slice(from, to).entries()) {
    const pixel = x(places[from + at]);
    if (!(pixel - columns.at(-1)?.pixel < 1))
      columns.push({ pixel, count: 0, mean: 0, least: Infinity, most: -Infinity });
    const column = columns.at(-1);
    column.notFinite ||= point.notFinite > 0;
    if (point.mean === null) continue;
    column.mean += (point.mean - column.mean) / ++column.count;
    column.least = Math.min(column.least, point.least);
    column.most = Math.max(column.most, point.most);
  }
  return columns;
}

// The mean of the middle half of each column's neighbours, so that a spike stays where it was.
function smoothed(columns) {
  return columns.map((_, at) => {
    const reach = Math.min(Math.round(columns.length / 50), at >> 1, columns.length - 1 - at);
    const near = columns.slice(at - reach, at + reach + 1).map((column) => column.mean);
    const middle = near.sort((a, b) => a - b).slice(near.length >> 2, near.length - (near.length >> 2));
    return middle.reduce((sum, mean) => sum + mean / middle.length, 0);
  });
}

function verticalScale(columns, chart, bottom, top) {
  const values = columns
    .flatMap((column) => [column.least, column.most])
    .filter((value) => !chart.logarithmic || value > 0);
  let low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 1);
  const high = values.reduce((a, b) => Math.max(a, b), low);
  if (chart.logarithmic) {
    const margin = (high / low) ** 0.04;
    return makeScale(low / (high > low ? margin : 2), high * (high > low ? margin : 2), bottom, top, true);
  }
  if (chart.fromZero) low = Math.min(low, 0);
  const margin = 0.05 * (high - low || Math.abs(high) || 1);
  return makeScale(low === 0 ? 0 : low - margin, high + margin, bottom, top);
}

// Where values were not finite, but no closer than a cross is wide.
function crossedPixels(columns) {
  const pixels = [];
  for (const { pixel, notFinite } of columns)
    if (notFinite && !(pixel - pixels.at(-1) < 8)) pixels.push(pixel);
  return pixels;
}

// Two layers, so that no run's spread hides another's line.
function curveMarks({ run, columns }, view, chart, x, y) {
  const finite = columns.filter((column) => column.count > 0);
  const point = (column, value) =>
    `${column.pixel.toFixed(1)},${Math.min(y.from, y(value) || y.from).toFixed(1)}`;
  const means = view.smooth && !chart.exact ? smoothed(finite) : finite.map((column) => column.mean);
  const line = finite.map((column, at) => point(column, means[at]));
  const outline = [...finite.map((c) => point(c, c.most)), ...finite.map((c) => point(c, c.least)).reverse()];
  const path = (kind, parts, joint = "") =>
    parts.length > 0 && svg("path", { class: kind, d: `M${parts.join(joint)}` });
  const layer = (...marks) => svg("g", { style: coloured(run.colour), "data-run": run.at }, marks);
  const restarts = run.restarts.map((job) => `${x(view.axis.at(run, job.step))},${y.from}V${y.to}`);
  const dots = line.length <= (chart.dotted ? 40 : 1) ? line.map((place) => `${place}h0`) : [];
  const crosses = crossedPixels(columns).map((pixel) => `${pixel - 2.5},${y.to}l5,5m0,-5l-5,5`);
  return {
    below: layer(path("restart", restarts, "M"), path("spread", outline, "L")),
    above: layer(path("curve", line, "L"), path("curve dots", dots, "M"), path("cross", crosses, "M")),
  };
}

function describePoint({ run, buckets, places }, at, isAmongFew) {
  const next = Math.min(
    places.length - 1,
    bisect(places, (place) => place >= at),
  );
  const point = buckets[at - places[next - 1] < places[next] - at ? next - 1 : next];
  const merged = point.first < point.last;
  const details = [
    merged
      ? `mean of steps ${formatCount(point.first)} to ${formatCount(point.last)}`
      : `step ${formatCount(point.first)}`,
    merged &&
      isAmongFew &&
      point.mean !== null &&
      `highest ${formatNumber(point.most, 5)} at ${formatCount(point.stepOfMost)}`,
    merged && point.notFinite > 0 && `${point.notFinite} not finite`,
  ];
  const value = point.mean === null ? "not finite" : formatNumber(point.mean, 5);
  return html(
    "div",
    { class: "reading" },
    html("span", {}, swatch(run.colour), html("b", {}, value), " ", run.name),
    note(details.filter(Boolean).join("; ")),
  );
}

function drawChart(chart, view) {
  const { width, height } = chart.plot.getBoundingClientRect();
  const x = makeScale(...view.range, 46, Math.max(100, width - 16));
  const curves = view.runs
    .filter((run) => run.series.has(chart.name))
    .map((run) => {
      const { buckets } = run.series.get(chart.name);
      const places = buckets.map((bucket) => view.axis.at(run, (bucket.first + bucket.last) / 2));
      return { run, buckets, places, columns: toColumns(buckets, places, x) };
    });
  const y = verticalScale(
    curves.flatMap((curve) => curve.columns).filter((c) => c.count > 0),
    chart,
    height - 24,
    10,
  );
  const ticks = y.ticks(height / 45);
  const gridLine = (text, i) => [
    svg("path", { class: "grid", d: `M${x.from},${Math.round(y(ticks[i])) + 0.5}H${x.to}` }),
    svg("text", { x: x.from - 6, y: y(ticks[i]) + 4, "text-anchor": "end" }, text),
  ];
  // An inner svg element clips what lies outside the range.
  const frame = { x: x.from - 4, width: x.to - x.from + 8, height };
  const marks = curves.map((curve) => curveMarks(curve, view, chart, x, y));
  const contents =
    curves.length === 0
      ? svg("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, chart.absent ?? "Not logged")
      : [
          tickLabels(ticks).map(gridLine),
          horizontalAxis(x, height - 6, view.axis.finest, view.axis.unit),
          svg(
            "svg",
            { ...frame, viewBox: `${frame.x} 0 ${frame.width} ${height}` },
            marks.map((mark) => mark.below),
            marks.map((mark) => mark.above),
          ),
        ];
  const isFew = curves.length <= 4;
  chart.plot.replaceChildren(svg("g", { class: isFew ? "" : "crowded" }, contents));
  const describe = (at) => curves.map((curve) => describePoint(curve, at, isFew));
  followPointer(chart.plot, x, y.from, describe, view.zoom);
}
