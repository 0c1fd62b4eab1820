// An array that the page has computed, in the form that views.py gives to those from Python.

// As Python's "%.4g".
function numberText(x, digits) {
  if (!Number.isFinite(x)) return Number.isNaN(x) ? "nan" : x > 0 ? "inf" : "-inf";
  const format = { maximumSignificantDigits: digits, roundingMode: "halfEven", useGrouping: false };
  const rounded = Number((numberText[digits] ??= new Intl.NumberFormat("en", format)).format(x));
  const [mantissa, power] = rounded.toExponential().split("e");
  if (power >= -4 && power < digits) return String(rounded);
  return `${mantissa}e${power[0]}${power.slice(1).padStart(2, "0")}`;
}

const shapeText = (shape) => (shape.length ? `(${shape.join(", ")}${shape.length === 1 ? "," : ""})` : "scalar");

function described({ shape, dtype, data }, digits) {
  const text = (x, places = digits) =>
    dtype === "bool" ? (x ? "True" : "False") : dtype.startsWith("int") ? String(x) : numberText(x, places);
  if (!shape.length) return { sizes: shape, text: text(data[0], Math.max(7, digits)), brief: text(data[0]) };
  if (!data.length) return { sizes: shape, text: `${shapeText(shape)}, empty`, brief: "empty" };
  const finite = data.filter(Number.isFinite), others = data.length - finite.length;
  const [low, high] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), finite[0]));
  const range = (places) => [
    finite.length && (low === high && !others ? `all ${text(low, places)}` : `${text(low, places)} … ${text(high, places)}`),
    others && `${others} not finite`,
  ].filter(Boolean).join(", ");
  const nested = (axis, start, places) => axis === shape.length ? text(data[start], places)
    : `[${Array.from({ length: shape[axis] }, (_, i) => nested(axis + 1, start * shape[axis] + i, places)).join(", ")}]`;
  const width = shape.at(-1), height = data.length / width, isSmall = data.length <= 100 && height <= 16;
  const fewer = Math.max(1, digits - 1);
  const shown = { sizes: shape, shape: shapeText(shape), text: range(digits), brief: data.length <= 4 ? nested(0, 0, fewer) : range(fewer) };
  shown.heat = heatOf(data, width, isSmall ? height : Math.min(16, height), isSmall ? width : Math.min(40, width));
  if (isSmall) shown.cells = shown.heat.map((_, row) => Array.from(data.subarray(row * width, (row + 1) * width), (x) => text(x)));
  return shown;
}

// Each cell has the element of its block that is furthest from 0.
function heatOf(data, width, rows, columns) {
  const cells = Array.from({ length: rows }, () => new Float64Array(columns)), height = data.length / width;
  const block = (index, count, length) => Math.ceil(((index + 1) * count) / length) - 1;
  data.forEach((x, i) => {
    const row = cells[block(Math.floor(i / width), rows, height)], column = block(i % width, columns, width);
    if (!Number.isFinite(x)) row[column] = NaN;
    else if (Math.abs(x) > Math.abs(row[column])) row[column] = x;
  });
  const largest = Math.max(...cells.flatMap((row) => [...row.filter(Number.isFinite).map(Math.abs)]), 0) || 1;
  const letter = (x) => (Number.isNaN(x) ? "z" : String.fromCharCode(109 + mg_rint((12 * x) / largest)));
  return cells.map((row) => Array.from(row, letter).join(""));
}
