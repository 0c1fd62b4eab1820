// The check of a walkthrough, made again after an edit: its gradients beside central differences in float64.

const STEPS = [1e-5, 1e-7, 1e-3]; // one that crosses a kink is too long, and one that drowns in rounding too short
const EACH_ELEMENT = 12; // a larger gradient is compared along one direction

// The line for one of the walk's `wrt`.
function checkLine(whatIf, index) {
  const { gradient, slope } = whatIf.wrt[index], { dtype, data } = whatIf.results[gradient];
  const isProjected = data.length > EACH_ELEMENT;
  const directions = isProjected
    ? [data.map((_, i) => Math.sin(i * i + 1) / Math.sqrt(data.length))]
    : Array.from(data, (_, j) => data.map((_, i) => i === j));
  const symbolic = directions.map((direction) => sum(Array.from(direction, (x, i) => x && x * data[i])));

  // A gradient that should be 0 is left with the rounding errors of larger numbers.
  const precision = dtype === "float32" ? 2 ** -23 : 2 ** -40, output = Math.abs(sum(whatIf.results[whatIf.output].data));
  const allowed = Math.sqrt(precision) * data.reduce((a, b) => Math.max(a, Math.abs(b)), 0) + precision + 1e-9 * output;
  const gap = (numeric) => Math.max(0, ...numeric.map((x, i) => Math.abs(x - symbolic[i])));
  const estimate = (step) => directions.map((direction) => difference(whatIf, index, direction, step));
  const agreeing = STEPS.find((step) => gap(estimate(step)) <= allowed && allowed < Infinity);
  const numeric = estimate(agreeing ?? STEPS[0]);

  const number = (x, digits = whatIf.digits + 2) => ["number", numberText(x, digits)];
  const left = isProjected ? ["mrow", slope, ["mo", "·"], ["mtext", "direction"]] : slope;
  const rest = symbolic.length === 1
    ? [["mo", "="], number(symbolic[0]), ["mtext", ", and by differences "], number(numeric[0])]
    : [["mtext", ": the largest gap from the differences is "], number(gap(numeric), 2)];
  return [agreeing ? "agrees" : "DIFFERS", ["mrow", left, ...rest]];
}

function difference({ wrt, results, values, nudged }, index, direction, step) {
  const outputAt = (distance) => {
    const nudges = wrt.map(({ gradient }) => blank({ shape: results[gradient].shape, dtype: "float64" }));
    direction.forEach((x, i) => (nudges[index].data[i] = x * distance));
    return sum(evaluate(nudged, [...values, ...nudges])[0].data);
  };
  try {
    return (outputAt(step) - outputAt(-step)) / (2 * step);
  } catch (error) {
    if (error instanceof Refusal) return NaN; // the step left the function's domain
    throw error;
  }
}
