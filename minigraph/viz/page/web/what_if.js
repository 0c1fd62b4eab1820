// Editing the inputs and weights of a walkthrough, and taking gradient steps.

const MOST_FIELDS = 100; // for one array; of a larger one, the reader picks an element
const MOST_IN_ADDRESS = 150;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

class WhatIf {
  // `arrays` are the page's, and `changed` is called when they have new numbers.
  constructor(live, outputName, arrays, changed) {
    Object.assign(this, live, { places: live.arrays, arrays, outputName, changed, first: [...arrays] });
    this.values = this.stored.map(stored);
    this.fields = []; // for each, a function that shows its number
    this.losses = [];
    this.results = undefined; // until the first edit, the page shows Python's numbers
  }

  // Computes everything for new inputs. Nothing changes if they are refused.
  take(values) {
    const results = evaluate(this.program, values);
    for (const [place, name, held] of this.decisions) {
      if (Boolean(results[place].data[0]) === held) continue;
      throw new Refusal(`With these numbers ${name} is ${!held}, so a loop or branch goes another way than these steps. ` +
        "To walk that way, give these numbers to explain.");
    }
    Object.assign(this, { values, results, verdicts: undefined });
    results.forEach((array, i) => (this.arrays[this.places[i]] = described(array, this.digits)));
  }

  attempt(action, field) {
    let refusal = "";
    try {
      action();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      refusal = `${error.message} The page keeps the last numbers.`;
    }
    $("refusal").textContent = refusal;
    for (const show of this.fields) show(field, Boolean(refusal));
    $("losses").replaceChildren(...this.history());
    if (refusal || this.losses.length) $("losses").scrollIntoView({ block: "nearest" });
    this.changed();
  }

  edit(input, element, number) {
    const old = this.values[input], array = arrayOf(old, old.data), isWhole = !old.dtype.startsWith("float");
    array.data[element] = number;
    const fits = isWhole ? number === (old.dtype === "bool" ? number & 1 : number | 0) : Number.isFinite(array.data[element]);
    if (!fits) throw new Refusal(`That is no ${old.dtype} number that the page can hold.`);
    this.take(this.values.with(input, array));
    this.losses = [];
  }

  setRate(rate) {
    if (!(rate >= 0)) throw new Refusal("The learning rate is a number of at least 0.");
    if (this.values.length > this.inputs.length) this.edit(this.inputs.length, 0, rate); // the last steps show it
    this.rate = rate;
  }

  descend() {
    const results = this.results ?? evaluate(this.program, this.values), values = [...this.values];
    for (const { input, gradient } of this.wrt.filter((each) => each.input !== null)) {
      const old = this.values[input];
      values[input] = arrayOf(old, old.data.map((x, i) => x - this.rate * results[gradient].data[i]));
      if (!values[input].data.every(Number.isFinite)) throw new Refusal(`A step would make ${this.inputs[input].label} infinite or nan.`);
    }
    this.take(values);
    if (!this.losses.length) this.losses.push(sum(results[this.output].data));
    this.losses.push(sum(this.results[this.output].data));
  }

  reset() {
    Object.assign(this, { values: this.stored.map(stored), rate: this.firstRate, results: undefined, losses: [] });
    Object.assign(this.arrays, this.first);
  }

  // The edited numbers, for the page's address. Too many would make it too long to share.
  address() {
    const fits = sum(this.values.map(({ data }) => data.length)) <= MOST_IN_ADDRESS;
    const digits = ({ dtype, data }) => Array.from(data, (x) => (dtype === "float32" ? Number(x.toPrecision(9)) : x));
    return this.results && fits ? this.values.flatMap(digits).join("_") : "";
  }

  goTo(address) {
    if (address === this.address()) return;
    const numbers = address.split("_").map(Number), count = sum(this.values.map(({ data }) => data.length));
    this.attempt(() => {
      if (!address) return this.reset();
      if (numbers.length !== count || !numbers.every(Number.isFinite)) throw new Refusal("The address has other inputs than this page.");
      this.take(this.values.map((old) => arrayOf(old, numbers.splice(0, old.data.length))));
      this.losses = [];
      if (this.values.length > this.inputs.length) [this.rate] = this.values.at(-1).data;
    });
  }

  // The check step for the edited numbers. It is only worked out when it is shown.
  check() {
    this.verdicts ??= this.wrt.map((_, index) => checkLine(this, index));
    const allAgree = this.verdicts.every(([verdict]) => verdict === "agrees");
    return { lines: this.verdicts, notes: this.checkNotes.slice(0, allAgree ? 1 : 2), arrays: [] };
  }

  panel() {
    this.firstRate = this.rate;
    const rate = this.field("learning rate", () => this.rate, (number) => this.setRate(number));
    const step = Object.assign(button("Take a gradient step", () => this.attempt(() => this.descend())), { id: "descend" });
    const reset = Object.assign(button("Reset", () => this.attempt(() => this.reset())), { id: "reset" });
    const canStep = this.wrt.some(({ input }) => input !== null);
    return [
      html("div", "fields", ...(canStep ? [step, html("label", "", "rate ", rate)] : []), reset),
      Object.assign(html("p"), { id: "refusal", role: "alert" }),
      Object.assign(html("div"), { id: "losses", role: "status" }),
      html("div", "fields", ...this.inputs.map(({ name }, input) => html("div", "", typeset(name), this.editor(input)))),
    ];
  }

  editor(input) {
    const { shape, data, dtype } = this.values[input], { label } = this.inputs[input], width = shape.at(-1) ?? 1;
    const indices = (i) => stridesOf(shape).map((stride, axis) => Math.floor(i / stride) % shape[axis]).join(", ");
    const read = (i) => (dtype === "float32" ? Number(this.values[input].data[i].toPrecision(6)) : this.values[input].data[i]);
    const field = (name, element) => this.field(name, () => read(element()), (number) => this.edit(input, element(), number));
    if (data.length <= MOST_FIELDS) {
      const grid = html("div", "grid", ...Array.from(data, (_, i) => field(shape.length ? `${label}[${indices(i)}]` : label, () => i)));
      grid.style.gridTemplateColumns = `repeat(${width}, auto)`;
      return grid;
    }
    const place = shape.map(() => 0);
    const pickers = shape.map((size, axis) => this.field(`index ${axis} of ${label}`, () => place[axis], (number) => {
      if (!(Number.isInteger(number) && number >= 0 && number < size)) throw new Refusal(`That index goes from 0 to ${size - 1}.`);
      place[axis] = number;
    }));
    return html("div", "", "[", ...pickers, "] = ", field(label, () => sum(stridesOf(shape).map((stride, axis) => stride * place[axis]))));
  }

  field(label, read, write) {
    const field = Object.assign(html("input"), { type: "number", step: "any", value: read(), ariaLabel: label });
    // Half of a number, such as "-", is no mistake until the reader leaves the field.
    field.oninput = () => field.value && this.attempt(() => write(field.valueAsNumber), field);
    field.onchange = () => field.value || this.attempt(() => write(NaN), field);
    this.fields.push((edited, isRefused) => {
      field.setAttribute("aria-invalid", isRefused && field === edited);
      if (field !== edited) field.value = read();
    });
    return field;
  }

  // The output after each gradient step, as a line and as numbers.
  history() {
    if (!this.losses.length) return [];
    const finite = this.losses.filter(Number.isFinite), low = Math.min(...finite), span = Math.max(...finite) - low || 1;
    const points = finite.map((loss, i) => `${(200 * i) / (this.losses.length - 1)},${45 - (40 * (loss - low)) / span}`);
    const texts = this.losses.map((loss) => numberText(loss, this.digits)), [before, after] = this.losses.slice(-2);
    const verdict = after < before ? "falls" : after === before ? "stays" : "does not fall: try a smaller rate";
    const listed = texts.length > 5 ? [texts[0], "…", ...texts.slice(-3)] : texts;
    return [
      html("p", "", `Step ${texts.length - 1}: ${this.outputName} ${verdict}. `, html("b", "", listed.join(" → "))),
      svg("svg", { viewBox: "-2 0 204 50", "aria-hidden": true }, svg("polyline", { points: points.join(" ") })),
    ];
  }
}
