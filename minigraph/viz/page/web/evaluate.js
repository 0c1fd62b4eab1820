// Runs the programs that program.py writes. An array is { shape, dtype, data }, with its elements in C order.

class Refusal extends Error {} // of an edit, with a message for the reader

const MOST_ROUNDS = 10000; // of a while_loop, which other numbers might never end
const STORAGE = { float32: Float32Array, float64: Float64Array, int32: Int32Array, int64: Float64Array, bool: Uint8Array };
const SPECIAL = { inf: Infinity, "-inf": -Infinity };

const countOf = (shape) => shape.reduce((a, b) => a * b, 1);
const stridesOf = (shape) => shape.map((_, axis) => countOf(shape.slice(axis + 1)));
const blank = ({ shape, dtype }) => ({ shape, dtype, data: new STORAGE[dtype](countOf(shape)) });
const arrayOf = ({ shape, dtype }, numbers) => ({ shape, dtype, data: STORAGE[dtype].from(numbers) });
const parsed = (text) => SPECIAL[text] ?? Number(text);
const stored = (each) => arrayOf(each, each.values ? each.values.split(" ").map(parsed) : []);

// For each element of a shape, its place in an array that has these strides.
function placesOf(shape, strides, offset = 0) {
  let places = [offset];
  shape.forEach((size, axis) => {
    const outer = places;
    places = new Int32Array(outer.length * size);
    for (let i = 0; i < places.length; i++) places[i] = outer[Math.floor(i / size)] + (i % size) * strides[axis];
  });
  return places;
}

// The same for an array of a smaller shape that is broadcast to it.
function stretched(small, shape) {
  const strides = stridesOf(small).map((stride, axis) => (small[axis] === 1 ? 0 : stride));
  return placesOf(shape, [...Array(shape.length - small.length).fill(0), ...strides]);
}

const taken = (type, x, places) => arrayOf(type, Array.from(places, (place) => x.data[place]));

const COMBINE = {
  sum: [0, (a, b) => a + b],
  prod: [1, (a, b) => a * b],
  max: [-Infinity, Math.max],
  min: [Infinity, Math.min],
  fmax: [-Infinity, (a, b) => (b > a ? b : a)], // skips NaN
};

// Each takes its instruction, and then its inputs. Sums are in float64, and are rounded once.
const PRIMITIVES = {
  constant: (op) => (op.array ??= stored(op)),
  reshape: (op, x) => ({ ...x, shape: op.shape }),
  broadcast: (op, x) => taken(op, x, stretched(x.shape, op.shape)),
  view: (op, x) => taken(op, x, placesOf(op.shape, op.strides, op.offset)),
  result: (op, results) => results[op.index],

  map(op, ...inputs) {
    const out = blank(op), kernel = KERNELS[op.kernel], round = op.dtype === "int64" ? Math.trunc : Number;
    const [x, y, z, w] = inputs.map((each) => PRIMITIVES.broadcast({ ...each, shape: op.shape }, each).data);
    for (let i = 0; i < out.data.length; i++) out.data[i] = round(kernel(x[i], y?.[i], z?.[i], w?.[i]));
    if (op.checks && out.data.includes(0)) throw new Refusal(`${op.checks} does not accept these numbers.`);
    return out;
  },

  assemble(op, ...pieces) {
    const out = blank(op);
    out.data.fill(parsed(op.fill));
    pieces.forEach(({ shape, data }, piece) => {
      const { strides, offset } = op.places[piece];
      placesOf(shape, strides, offset).forEach((place, i) => (out.data[place] = data[i] + (op.adds ? out.data[place] : 0)));
    });
    return out;
  },

  reduce(op, x) {
    const [identity, combine] = COMBINE[op.combine], totals = new Float64Array(countOf(op.shape)).fill(identity);
    stretched(op.shape, x.shape).forEach((place, i) => (totals[place] = combine(totals[place], x.data[i])));
    return arrayOf(op, totals);
  },

  cumsum(op, x) {
    const sums = Float64Array.from(x.data), stride = stridesOf(op.shape)[op.axis];
    for (let i = 0; i < sums.length; i++) if (Math.floor(i / stride) % op.shape[op.axis]) sums[i] += sums[i - stride];
    return arrayOf(op, sums);
  },

  matmul(op, a, b) {
    const out = blank(op), [rows, columns] = op.shape.slice(-2), inner = a.shape.at(-1);
    const [left, right] = [a, b].map((x) => stretched(x.shape.slice(0, -2), op.shape.slice(0, -2)));
    for (let i = 0; i < out.data.length; i++) {
      const matrix = Math.floor(i / (rows * columns)), row = Math.floor(i / columns) % rows;
      const across = (left[matrix] * rows + row) * inner, down = right[matrix] * inner * columns + (i % columns);
      let sum = 0;
      for (let k = 0; k < inner; k++) sum += a.data[across + k] * b.data[down + k * columns];
      out.data[i] = sum;
    }
    return out;
  },

  gather(op, x, indices) {
    const strides = stridesOf(x.shape), which = stretched(indices.shape, op.shape);
    const starts = placesOf(op.shape, strides.map((stride, axis) => (axis === op.axis || x.shape[axis] === 1 ? 0 : stride)));
    return taken(op, x, starts.map((start, i) => start + indices.data[which[i]] * strides[op.axis]));
  },

  scatter(op, values, rows) {
    const out = blank(op), width = op.shape[1];
    values.data.forEach((value, i) => {
      const row = rows.data[Math.floor(i / width)];
      if (row >= 0) out.data[row * width + (i % width)] += value;
    });
    return out;
  },

  call: (op, ...inputs) => evaluate(op.bodies[0], inputs),
  cond: (op, ...inputs) => evaluate(op.bodies[inputs[0].data[0] ? 0 : 1], inputs),

  scan(op, ...inputs) {
    let carry = inputs.splice(0, op.carries);
    const sequences = inputs.splice(0, op.sequences), outputs = op.outputs.map(blank), count = sequences[0].shape[0];
    for (let step = 0; step < count; step++) {
      const at = op.reverse ? count - 1 - step : step;
      const row = ({ shape, dtype, data }) =>
        ({ shape: shape.slice(1), dtype, data: data.subarray((at * data.length) / count, ((at + 1) * data.length) / count) });
      carry = evaluate(op.body, [...carry, ...sequences.map(row), ...inputs]);
      carry.splice(op.carries).forEach(({ data }, index) => {
        const into = (op.outputs[index].summed ? outputs[index] : row(outputs[index])).data;
        data.forEach((value, i) => (into[i] += value));
      });
    }
    return [...carry, ...outputs];
  },

  loop(op, ...inputs) {
    let carry = inputs.splice(0, op.carries);
    for (let round = 0; carry[0].data[0]; round++) {
      if (round === MOST_ROUNDS) throw new Refusal(`With these numbers, a loop has not ended after ${round} steps.`);
      carry = evaluate(op.body, [...carry, ...inputs]);
    }
    return carry;
  },
};

function evaluate({ code, results }, inputs) {
  const registers = [...inputs];
  for (const op of code) registers.push(PRIMITIVES[op.op](op, ...(op.inputs ?? []).map((index) => registers[index])));
  return results.map((index) => registers[index]);
}
