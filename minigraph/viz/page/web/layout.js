// Which boxes of a view are visible, and where they go.

const MAX_BOXES = 400, MAX_ARROWS = 800; // more would keep the browser busy for too long
const SANS = 'system-ui, "Segoe UI", "DejaVu Sans", sans-serif';
const FONTS = { title: `600 16px ${SANS}`, line: `13px ${SANS}`, value: `15px ${SANS}`, gradient: `600 15px ${SANS}` };
const ROW = 19;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, role) {
  ruler.font = FONTS[role];
  return ruler.measureText(text).width;
}

class View {
  constructor(data) {
    Object.assign(this, data);
    this.byId = new Map(this.items.map((item) => [item.id, item]));
    this.position = 0; // 0 is the overview, and 1 the first step
    this.openedByStep = [];
  }

  // The frames around an item, from the outside in.
  framesOf(id) {
    const frames = [];
    for (let frame = this.byId.get(id); (frame = this.byId.get(frame.parent)); ) frames.unshift(frame);
    return frames;
  }

  shownAs(id) {
    return this.framesOf(id).find((frame) => frame.folded)?.id ?? id;
  }

  // The rows of text in a box, each with its role. They are asked for at each update, and their number is fixed.
  rowsOf(item) {
    const title = item.kind === "frame" ? `⊞ ${item.title}` : item.title;
    return [[title, item.kind === "constant" ? "value" : "title"], ...item.lines.map((line) => [line, "line"])];
  }

  // The rows that a box must be wide enough for.
  possibleRowsOf(item) {
    return this.rowsOf(item);
  }

  isWaiting() {
    return false;
  }

  // What the panel says of a step. Without that, it shows the details of the step's node.
  panelOf() {
    return [];
  }

  sizeOf(item) {
    const width = Math.max(...this.possibleRowsOf(item).map((row) => textWidth(...row)));
    return { width: Math.ceil(width) + (item.kind === "constant" ? 10 : 26), height: this.rowsOf(item).length * ROW + 10 };
  }

  visibleArrows() {
    const found = new Map();
    for (const [from, to, kind] of this.arrows) {
      const source = this.shownAs(from), target = this.shownAs(to);
      const key = `${source} ${target}`;
      if (source !== target && (kind !== "shape" || !found.has(key))) found.set(key, { source, target, kind });
    }
    return [...found.values()];
  }

  // Returns null if the picture would be too large, and folding could help.
  layOut(direction) {
    const items = this.items.filter((item) => this.shownAs(item.id) === item.id);
    const arrows = this.visibleArrows();
    const isOpen = (item) => item.kind === "frame" && !item.folded;
    if ((items.length > MAX_BOXES || arrows.length > MAX_ARROWS) && items.some(isOpen)) return null;
    const graph = new dagre.graphlib.Graph({ compound: true, multigraph: true });
    const ranker = items.length > 100 ? "tight-tree" : "network-simplex"; // the faster, or the tidier
    graph.setGraph({ rankdir: direction, ranker, nodesep: 22, ranksep: direction === "TB" ? 30 : 38, edgesep: 14 });
    for (const item of items) {
      graph.setNode(item.id, isOpen(item) ? {} : this.sizeOf(item));
      if (item.parent !== "root") graph.setParent(item.id, item.parent);
    }
    // A carry is laid out from its end, so that it cannot turn its body upside down.
    const edgeOf = ({ source, target, kind }) => (kind === "carry" ? { v: target, w: source, name: kind } : { v: source, w: target });
    for (const arrow of arrows) graph.setEdge(edgeOf(arrow), { weight: ["saved", "carry"].includes(arrow.kind) ? 1 : 3 });
    if (items.length) dagre.layout(graph);
    const places = new Map(items.map((item) => [item.id, graph.node(item.id)]));
    for (const arrow of arrows) arrow.points = graph.edge(edgeOf(arrow)).points;
    // dagre's own size leaves out the arrows that swing wide.
    const points = arrows.flatMap((arrow) => arrow.points), { width: right = 1, height: bottom = 1 } = graph.graph();
    const extent = (axis, end) => points.reduce(([a, b], p) => [Math.min(a, p[axis]), Math.max(b, p[axis])], [0, end]);
    const [[left, farRight], [top, farBottom]] = [extent("x", right), extent("y", bottom)];
    const bounds = { left, top, width: farRight - left, height: farBottom - top };
    return { frames: items.filter(isOpen), boxes: items.filter((item) => !isOpen(item)), arrows, places, ...bounds };
  }
}
