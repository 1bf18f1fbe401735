// Elements, numbers, axes and the pointer. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("logo").namespaceURI, tag), attributes, children);

const coloured = (colour) => `--colour: ${colour}`;
const swatch = (colour) => html("span", { class: "swatch", style: coloured(colour) });
const note = (...children) => html("p", { class: "note" }, children);

const formatCount = (count) => Math.round(count).toLocaleString("en");
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatNumber(value, digits = 4, smallestPlain = 0.01) {
  if (!Number.isFinite(value)) return "–";
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  if (size > 0 && (size < smallestPlain || size >= 1e15))
    return rounded.toExponential().replace(/e\+0$|\+/, "");
  if (size < 1e3) return String(rounded);
  const power = Math.floor(Math.log10(size) / 3);
  return Number((rounded / 1000 ** power).toPrecision(digits)) + " kMBT"[power];
}

function formatDuration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  const [size, unit] =
    seconds >= 172800
      ? [86400, "days"]
      : seconds >= 7200
        ? [3600, "h"]
        : seconds >= 120
          ? [60, "min"]
          : [1, "s"];
  return `${formatNumber(seconds / size, 3)} ${unit}`;
}

// About `count` round numbers between the two, no closer than `finest`.
function roundNumbers(low, high, count, finest = 0) {
  const rough = (high - low) / Math.max(count, 2);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(finest, power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8));
  const first = Math.ceil(low / gap);
  return Array.from(
    { length: Math.min(40, Math.floor(high / gap) - first + 1) || 0 },
    (_, i) => (first + i) * gap,
  );
}

// Maps values from `low` to `high` onto pixels from `from` to `to`.
function makeScale(low, high, from, to, logarithmic = false) {
  const warp = logarithmic ? Math.log10 : (value) => value;
  const scale = (value) => from + ((warp(value) - warp(low)) / (warp(high) - warp(low))) * (to - from);
  return Object.assign(scale, {
    low,
    high,
    from,
    to,
    invert: (pixel) => low + ((pixel - from) / (to - from)) * (high - low),
    ticks(count, finest) {
      const decades = warp(high) - warp(low);
      if (!logarithmic || decades < 1) return roundNumbers(low, high, count, finest);
      const factors = decades < 1.7 ? [1, 2, 5] : decades < 3 ? [1, 3] : [1];
      return roundNumbers(warp(low) - 1, warp(high), count + 1, 1)
        .flatMap((power) => factors.map((factor) => factor * 10 ** power))
        .filter((value) => value >= low && value <= high);
    },
  });
}

// In one notation where that is short, and with as many digits as it takes to tell them apart.
function tickLabels(ticks) {
  const smallestPlain = ticks.at(-1) >= 1e15 ? Infinity : ticks.at(-1) >= 0.01 ? 1e-3 : 0.01;
  const isExact = (digits) =>
    ticks.every((tick) => Math.abs(tick.toPrecision(digits) - tick) <= Math.abs(tick) * 1e-12);
  return ticks.map((tick) => formatNumber(tick, [3, 4, 5, 6, 7, 8].find(isExact) ?? 9, smallestPlain));
}

function horizontalAxis(x, y, finest, unit = "") {
  const ticks = x.ticks((x.to - x.from) / 90, finest);
  const label = (text, i) => svg("text", { x: x(ticks[i]), y, "text-anchor": "middle" }, text + unit);
  return tickLabels(ticks).map(label);
}

// The place of the first item for which `isPast` holds; it must hold for all the later ones too.
function bisect(items, isPast) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.replaceChildren(...lines);
  tip.hidden = lines.length === 0;
  const place = (at, size, room) => `${Math.max(4, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tip.style.left = "0";
  tip.style.left = place(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = place(event.clientY, tip.offsetHeight, innerHeight);
}

// Shows what `describe` says of the point under the pointer. A drag zooms to a range of `x`, a double click
// out.
function followPointer(plot, x, height, describe, zoom) {
  const cursor = plot.appendChild(svg("rect", { class: "cursor", height }));
  const pixel = (event) =>
    Math.min(x.to, Math.max(x.from, event.clientX - plot.getBoundingClientRect().left));
  let anchor = null;
  const range = (event) => [anchor ?? pixel(event), pixel(event)].sort((a, b) => a - b);
  plot.onpointermove = (event) => {
    const [left, right] = range(event);
    fill(cursor, { x: left, width: right - left + 1 }, []);
    showTip(event, describe(x.invert(pixel(event)), event.clientY - plot.getBoundingClientRect().top));
  };
  plot.onpointerdown = (event) => {
    anchor = pixel(event);
    plot.setPointerCapture(event.pointerId);
  };
  plot.onpointerup = (event) => {
    const [left, right] = range(event);
    anchor = null;
    if (right - left > 8) zoom([x.invert(left), x.invert(right)]);
  };
  plot.onpointerleave = (event) => {
    anchor = null;
    cursor.removeAttribute("width");
    showTip(event, []);
  };
  plot.ondblclick = () => zoom(null);
}
