// The side panel: the current step, and the chosen node.

const LEGEND = [
  ["← →", "Step backwards and forwards."],
  ["Click", "A node shows its details. ⊞ opens a scope, a loop or a branch, and ⊟ folds it."],
  ["Drag", "Move the graph. The wheel zooms."],
  ["Boxes", "Square: an input. Double sides: a variable. Round: an op. Dashed: a backward node. Pointed: an update."],
  ["Loops", "Values enter and leave through the teal boxes. A thick teal arrow takes a carry to the next step."],
  ["Heat maps", "Orange is positive and blue negative. A cell in the colour of this text is not finite."],
];

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function definitions(rows, className = "") {
  return html("dl", className, ...rows.flatMap(([label, ...content]) => {
    const value = html("dd", "", ...content);
    value.dataset.label = label;
    return [html("dt", "", label), value];
  }));
}

// A letter from "a" to "y" is a number from -1 to 1, and "z" one that is not finite.
function heatColour(letter, strength) {
  if (letter === "z") return strength < 1 ? "transparent" : getComputedStyle(document.body).color;
  const value = (letter.charCodeAt(0) - 109) / 12;
  return `rgba(${value > 0 ? "240, 120, 20" : "40, 110, 235"}, ${Math.abs(value) * strength})`;
}

function cellTable({ cells, heat }) {
  return html("table", "", ...cells.map((row, i) => html("tr", "", ...row.map((text, j) => {
    const cell = html("td", "", text);
    cell.style.background = heatColour(heat[i][j], 0.45);
    return cell;
  }))));
}

function heatMap({ heat }) {
  const canvas = Object.assign(html("canvas"), { width: heat[0].length, height: heat.length });
  const context = canvas.getContext("2d");
  heat.forEach((row, i) => [...row].forEach((letter, j) => {
    context.fillStyle = heatColour(letter, 1);
    context.fillRect(j, i, 1, 1);
  }));
  canvas.style.width = `${Math.min(15, canvas.width * 1.5)}em`;
  canvas.style.height = `${Math.min(5, canvas.height * 1.2)}em`;
  return canvas;
}

function figures(named) {
  return html("div", "arrays", ...named.map(([name, array]) => {
    const caption = html("figcaption", "", html("b", "", name), ` ${array.shape ?? ""}`, html("span", "", array.text));
    return html("figure", "", caption, ...(array.heat ? [array.cells ? cellTable(array) : heatMap(array)] : []));
  }));
}

function overviewPanel(view) {
  return [html("div", "phase", "Overview"), html("h2", "", view.name), view.note, definitions(LEGEND, "legend")];
}

function detailsPanel(item, arrays, goTo) {
  const { facts, links, code } = item.details;
  const named = item.details.arrays.map(([name, index]) => [name, arrays[index]]);
  const numbers = named.filter(([, array]) => !array.heat).map(([name, array]) => [name, array.text]);
  const button = ([view, id, text]) => Object.assign(html("button", "", text), { onclick: () => goTo(view, id) });
  const buttons = Object.entries(links).map(([label, targets]) => [label, ...targets.map(button)]);
  return [
    html("h2", "", item.title),
    definitions([...facts, ...numbers, ...buttons]),
    figures(named.filter(([, array]) => array.heat)),
    ...(code ? [html("pre", "", code)] : []),
  ];
}
