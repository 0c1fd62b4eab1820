// Where the visible boxes and arrows of a view go.

const SANS = 'system-ui, "Segoe UI", "DejaVu Sans", sans-serif';
const PLAIN = `16px ${SANS}`, BOLD = `600 ${PLAIN}`;
const FONTS = { title: BOLD, line: PLAIN, value: PLAIN, gradient: BOLD };
const ROW = 20;
const QUICK = 150; // so many boxes and arrows are laid out before anybody notices
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, role) {
  ruler.font = FONTS[role];
  return ruler.measureText(text).width;
}

function sizeOf(view, item) {
  const width = Math.max(...view.possibleRowsOf(item).map((row) => textWidth(...row)));
  return { width: Math.ceil(width) + (item.kind === "constant" ? 10 : 26), height: view.rowsOf(item).length * ROW + 8 };
}

// All that `layOut` needs, as plain data that a worker can be sent.
function sketchOf(view) {
  const items = view.visibleItems().map((item) => {
    return { id: item.id, parent: item.parent, size: isOpen(item) ? {} : sizeOf(view, item) };
  });
  return { items, arrows: view.visibleArrows(), direction: view.direction ?? "TB" };
}

function isQuick({ items, arrows }) {
  return items.length + arrows.length <= QUICK;
}

// It also runs in a worker, and so may use nothing of the page but dagre. Each place is a middle and a size.
function layOut({ items, arrows, direction }) {
  const graph = new dagre.graphlib.Graph({ compound: true, multigraph: true });
  const ranker = items.length > 100 ? "tight-tree" : "network-simplex"; // the faster, or the tidier
  const ranksep = direction === "TB" && items.every(({ parent }) => parent === "root") ? 30 : 40; // labels need room
  graph.setGraph({ rankdir: direction, ranker, ranksep, nodesep: 22, edgesep: 14 });
  for (const { id, parent, size } of items) {
    graph.setNode(id, { ...size });
    if (parent !== "root") graph.setParent(id, parent);
  }
  // A carry is laid out from its end, so that it cannot turn its body upside down.
  const edgeOf = ({ source, target, kind }) =>
    kind === "carry" ? { v: target, w: source, name: kind } : { v: source, w: target };
  for (const arrow of arrows) graph.setEdge(edgeOf(arrow), { weight: ["saved", "carry"].includes(arrow.kind) ? 1 : 3 });
  if (items.length) dagre.layout(graph);
  const routed = arrows.map((arrow) => ({ ...arrow, points: graph.edge(edgeOf(arrow)).points }));
  // dagre's own size leaves out the arrows that swing wide.
  const points = routed.flatMap((arrow) => arrow.points), { width = 1, height = 1 } = graph.graph();
  const extent = (axis, end) => points.reduce(([a, b], p) => [Math.min(a, p[axis]), Math.max(b, p[axis])], [0, end]);
  const [[left, right], [top, bottom]] = [extent("x", width), extent("y", height)];
  const bounds = { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
  return { direction, bounds, arrows: routed, places: new Map(items.map(({ id }) => [id, graph.node(id)])) };
}

// The page stays alive meanwhile. Returns a function that calls the work off.
function layOutInBackground(sketch, done) {
  const source = `${$("dagre").textContent}\n${layOut}\nonmessage = (event) => postMessage(layOut(event.data));`;
  const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" })), worker = new Worker(address);
  const stop = () => {
    worker.onmessage = worker.onerror = null;
    worker.terminate();
    URL.revokeObjectURL(address);
  };
  worker.onmessage = (event) => done(event.data);
  // A notebook's own security policy may forbid workers. The page then has to wait for the same result.
  worker.onerror = () => done(layOut(sketch));
  worker.postMessage(sketch);
  return stop;
}
