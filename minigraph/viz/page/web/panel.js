// The side panel: the overview, the chosen node, and the slowest parts.

const LISTED = 24; // entries of a list, until the reader asks for the rest
const LEGEND = [
  ["← →", "Step backwards and forwards."],
  ["Click", "A node shows its details. ⊞ opens a scope, a loop or a branch, and ⊟ folds it."],
  ["Drag", "Move the graph. The wheel or a pinch zooms."],
  ["Boxes", "Square: an input. Double sides: a variable. Round: an op. Dashed: a backward node. Pointed: an update."],
  ["Loops", "Values enter and leave through the teal boxes. A thick teal arrow takes a carry to the next step."],
  ["Heat maps", "Orange is positive and blue negative. A cell in the colour of this text is not finite."],
];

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
  const legend = html("details", "", html("summary", "", "How to read this"), definitions(LEGEND, "legend"));
  legend.open = !view.rankings.length && !view.isWalk; // their own sections would else be out of sight
  return [html("div", "phase", "Overview"), html("h2", "", view.name), ...view.summary(), legend];
}

// The first elements of a list, and a button that says how many more there are, and shows them.
function shortened(entries, elementOf) {
  const first = entries.slice(0, LISTED).map(elementOf);
  if (entries.length <= LISTED) return first;
  const more = button(`Show ${entries.length - LISTED} more`, () => {
    const rest = entries.slice(LISTED).map(elementOf);
    more.replaceWith(...rest);
    rest[0].focus();
  });
  more.className = "more";
  return [...first, more];
}

// Links that would read the same get numbers.
function toldApart(links) {
  const counts = new Map(), numbers = new Map();
  const count = (map, text) => map.set(text, (map.get(text) ?? 0) + 1).get(text);
  for (const [, , text] of links) count(counts, text);
  return links.map(([view, id, text]) => [view, id, counts.get(text) > 1 ? `${text} (${count(numbers, text)})` : text]);
}

function detailsPanel(view, item, arrays, goTo) {
  const details = view.detailsOf(item), { facts, links, code } = details;
  const named = details.arrays.map(([name, index]) => [name, arrays[index]]);
  const numbers = named.filter(([, array]) => !array.heat).map(([name, array]) => [name, array.text]);
  const link = ([view, id, text]) => button(text, () => goTo(view, id));
  const buttons = Object.entries(links).map(([label, targets]) => [label, ...shortened(toldApart(targets), link)]);
  return [
    html("h2", "", item.title),
    definitions([...facts, ...numbers, ...buttons]),
    figures(named.filter(([, array]) => array.heat)),
    ...(code ? [Object.assign(html("pre", "", code), { tabIndex: 0, ariaLabel: "Source" })] : []),
  ];
}

function rankingsPanel(view, goTo) {
  const row = ([id, text, time]) => {
    const element = button(html("span", "", text), () => goTo(view.name, id));
    element.append(html("output", "", time));
    return element;
  };
  return view.rankings.flatMap(({ title, rows }) => [html("h2", "", title), ...shortened(rows, row)]);
}
