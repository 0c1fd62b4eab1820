// The walkthrough: what its boxes and its panel say at each step.

const PHASES = { forward: "Forward pass", backward: "Backward pass", check: "Check" };

class WalkView extends View {
  constructor(data) {
    super(data);
    for (const item of this.items) item.gradients = [];
    this.steps.forEach((step, index) => {
      if (step.gradient) this.byId.get(step.target).gradients.push([index + 1, step.gradient]);
      if (step.phase !== "forward") return;
      for (const id of [step.node, ...(step.results ?? [])]) this.byId.get(id).computedAt = index + 1;
    });
  }

  rowsOf(item, position = this.position) {
    const rows = super.rowsOf(item);
    const known = (at) => position === 0 || at <= position;
    if (item.value) rows.push([known(item.computedAt) ? item.value : "?", "value"]);
    if (item.gradients.length) {
      const latest = item.gradients.findLast(([at]) => known(at));
      rows.push([latest ? `grad ${latest[1]}` : "", "gradient"]);
    }
    return rows;
  }

  possibleRowsOf(item) {
    const partial = item.gradients.slice(0, 20).map(([, text]) => [`grad ${text}`, "gradient"]);
    return [...this.rowsOf(item, 0), ...partial];
  }

  isWaiting(item) {
    return this.position > 0 && item.computedAt > this.position;
  }

  panelOf(step, arrays) {
    return stepPanel(this, step, arrays);
  }
}

// The results of the last few steps of this pass, as they would stand on a blackboard.
function trail(view, step) {
  const earlier = view.steps.slice(Math.max(0, view.position - 7), view.position - 1);
  const results = earlier.filter((each) => each.phase === step.phase).flatMap((each) => {
    const line = each.lines.findLast(([label]) => /^(numbers|seed|sum|input|variable)/.test(label));
    return line ? [html("li", "", line[1], line[0] === "sum so far" ? " + ?" : "")] : [];
  });
  return results.length && !step.arrays.length ? [html("h3", "", "So far"), html("ul", "trail", ...results)] : [];
}

function stepPanel(view, step, arrays) {
  const scopes = view.framesOf(step.node).map((frame) => ` › ${frame.title}`).join("");
  return [
    html("div", "phase", PHASES[step.phase], html("span", "", step.phase === "check" ? "" : scopes)),
    html("h2", "", step.title),
    definitions(step.lines),
    ...step.notes.map((note) => html("p", "note", note)),
    figures(step.arrays.map(([name, index]) => [name, arrays[index]])),
    ...trail(view, step),
  ];
}
