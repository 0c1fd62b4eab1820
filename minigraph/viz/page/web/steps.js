// The walkthrough: what its boxes, its panel and its table say at each step.

const PHASES = { forward: "Forward pass", backward: "Backward pass", tangent: "Tangents", check: "Check", update: "Update" };

class WalkView extends View {
  // `arrays` are the page's. An edit replaces them, so they are looked up each time.
  constructor(data, arrays) {
    super(data);
    this.numbers = arrays;
    this.typeset = (formula) => typeset(formula, (number) => arrays[this.gaps[number]]);
    for (const item of this.items) item.derivatives = [];
    this.steps.forEach((step, index) => {
      for (const [id, array] of step.derivatives) this.byId.get(id).derivatives.push({ ...step, at: index + 1, array });
      if (step.phase !== "forward") return;
      for (const id of [step.node, ...(step.results ?? [])]) this.byId.get(id).computedAt = index + 1;
    });
  }

  // The overview shows the end of the walk.
  hasReached(position) {
    return this.position === 0 || position <= this.position;
  }

  // The gradient so far. In forward mode, the tangent of each pass that has come by.
  derivativesOf(item) {
    return new Map(item.derivatives.filter(({ at }) => this.hasReached(at)).map((each) => [each.by, each]));
  }

  numberRow(index) {
    const { sizes, shape, brief } = this.numbers[index];
    return countOf(sizes) > 4 ? `${shape}  ${brief}` : brief;
  }

  derivativeRow({ by, array, isPartial }) {
    return [`${by === null ? "grad" : `∂/∂${by} =`} ${this.numbers[array].brief}${isPartial ? " + ?" : ""}`, "gradient"];
  }

  rowsOf(item) {
    const rows = super.rowsOf(item), found = this.derivativesOf(item);
    if ("value" in item) rows.push([this.hasReached(item.computedAt) ? this.numberRow(item.value) : "?", "value"]);
    const passes = [...new Set(item.derivatives.map(({ by }) => by))];
    // With many passes, a box has room only for the latest.
    const shown = passes.length > 3 ? [[...found.keys()].at(-1)] : passes;
    return [...rows, ...shown.map((by) => (found.has(by) ? this.derivativeRow(found.get(by)) : ["", "gradient"]))];
  }

  possibleRowsOf(item) {
    const value = "value" in item ? [[this.numberRow(item.value), "value"]] : [];
    return [...this.rowsOf(item), ...value, ...item.derivatives.slice(0, 20).map((each) => this.derivativeRow(each))];
  }

  isWaiting(item) {
    return "computedAt" in item && !this.hasReached(item.computedAt);
  }

  // A node's panel knows no more than the walk does.
  detailsOf(item) {
    if (!("value" in item)) return item.details;
    const found = [...this.derivativesOf(item).values()], awaited = item.derivatives.length && !found.length;
    const label = ({ by, isPartial }) => (by === null ? `gradient of ${this.output}${isPartial ? " so far" : ""}` : `tangent by ${by}`);
    const facts = [
      ...(this.isWaiting(item) ? [["value", "not computed yet"]] : []),
      ...(awaited ? [[item.derivatives[0].by === null ? "gradient" : "tangent", "nothing has arrived yet"]] : []),
    ];
    const arrays = [...(this.isWaiting(item) ? [] : item.details.arrays), ...found.map((each) => [label(each), each.array])];
    return { ...item.details, facts: [...item.details.facts, ...facts], arrays };
  }

  summary() {
    const rest = this.statement.slice(1).map((formula) => html("p", "", this.typeset(formula)));
    return [...rest, html("p", "", this.note)];
  }

  panelOf(step) {
    const isRedone = step.phase === "check" && this.whatIf?.results;
    const { lines, notes, arrays } = isRedone ? this.whatIf.check() : step;
    const scopes = this.framesOf(step.node).map((frame) => ` › ${frame.title}`).join("");
    const signs = step.signs.map((index) => this.signs[index]).map(([sign, meaning]) => html("li", "", this.typeset(sign), `: ${meaning}`));
    return [
      html("div", "phase", PHASES[step.phase], html("span", "", step.phase === "check" ? "" : scopes)),
      html("h2", "", step.title),
      definitions(lines.map(([label, formula]) => [label, this.typeset(formula)]), "formulas"),
      ...notes.map((note) => html("p", "note", note)),
      figures(arrays.map(([name, index]) => [this.typeset(name), this.numbers[index]])),
      html("ul", "signs", ...signs),
    ];
  }

  tableOf() {
    const current = this.step?.target ?? this.step?.node;
    const ruleLast = ([name, formula, number, rule, ...derivatives]) => [name, formula, number, ...derivatives, rule]; // it is the longest
    const row = (tag, cells, className = "") => html("tr", className, ...ruleLast(cells).map((cell) => html(tag, "", this.typeset(cell))));
    const rows = this.table.rows.map(([id, cells]) => row("td", cells, id === current ? "current" : ""));
    return html("table", "", row("th", this.table.heading), ...rows);
  }

  // The parts of the page that only a walk has. They are made once, so that a field keeps its focus.
  addControls(live, changed) {
    $("function").append(this.typeset(this.statement[0]));
    this.whatIf = live.fixed ? null : new WhatIf(live, this.output, this.numbers, changed);
    $("what-if").append(html("h2", "", "What if"), ...(this.whatIf?.panel() ?? [html("p", "", live.fixed)]));
  }
}
