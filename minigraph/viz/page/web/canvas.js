// Drawing a view's layout, and marking its boxes and arrows.

// Inputs and ports are square, variables have a lid, updates have cut corners, and a folded frame is a stack.
function outlines(item, width, height) {
  const x = -width / 2, y = -height / 2;
  const rect = (shift, rx) => svg("rect", { class: "outline", x: x + shift, y: y - shift, width, height, rx });
  const path = (d) => svg("path", { class: "outline", d });
  if (item.kind === "frame") return [5, 0].map((shift) => rect(shift, item.isBody ? 12 : 4));
  if (item.kind === "input" || item.kind === "port") return [rect(0, 0)];
  if (item.kind === "variable") return [rect(0, 0), path(`M${x + 5},${y}v${height}M${-x - 5},${y}v${height}`)];
  if (item.kind === "update") return [path(`M${x},0L${x + 10},${y}H${-x - 10}L${-x},0L${-x - 10},${-y}H${x + 10}Z`)];
  return [rect(0, 12)];
}

function curve(points) {
  let path = `M${points[0].x},${points[0].y}`;
  points.slice(1, -1).forEach((point, index) => {
    const next = points[index + 2], share = index === points.length - 3 ? 1 : 0.5;
    path += `Q${point.x},${point.y} ${point.x + (next.x - point.x) * share},${point.y + (next.y - point.y) * share}`;
  });
  return path;
}

class Canvas {
  constructor() {
    for (const kind of ["forward", "backward", "saved", "carry", "lit"]) {
      const size = kind === "lit" ? 17 : kind === "carry" ? 13 : 10;
      const marker = { id: `head-${kind}`, viewBox: "0 0 10 10", refX: 8, refY: 5, orient: "auto-start-reverse" };
      const sizes = { markerUnits: "userSpaceOnUse", markerWidth: size, markerHeight: size };
      $("heads").append(svg("marker", { ...marker, ...sizes }, svg("path", { d: "M0,0L10,5L0,10Z" })));
    }
  }

  // Boxes and labels come in the order of the view's items, so Tab leads from a frame's label into the frame.
  draw(view) {
    if (view.layout === this.layout) return;
    const { layout } = view;
    const items = [...layout.places.keys()].map((id) => view.byId.get(id));
    Object.assign(this, { view, layout });
    this.buttons = new Map(items.map((item) => [item.id, isOpen(item) ? this.label(item) : this.box(item)]));
    this.arrows = layout.arrows.map((arrow) => svg("path", { class: `arrow ${arrow.kind}`, d: curve(arrow.points) }));
    const frames = items.filter(isOpen).map((item) => this.frame(item));
    $("drawing").replaceChildren(...frames, ...this.arrows, ...this.buttons.values());
  }

  focus(id) {
    if (this.view.byId.has(id)) this.buttons.get(this.view.shownAs(id)).focus({ preventScroll: true });
  }

  frame(item) {
    const { x, y, width, height } = this.layout.places.get(item.id);
    const classes = `frame${item.isBody ? " body" : ""}${item.backward ? " backward" : ""}`;
    return svg("g", { class: classes }, svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 10 }));
  }

  // `look` gives it its x.
  label(item) {
    const { y, height } = this.layout.places.get(item.id);
    const control = { "data-id": item.id, tabindex: 0, role: "button", "aria-expanded": true };
    const attributes = { class: "label", y: y - height / 2, style: `font: ${FONTS.title}` };
    return svg("text", { ...attributes, ...control }, `⊟ ${item.heading}`);
  }

  box(item) {
    const { x, y, width, height } = this.layout.places.get(item.id);
    const kind = item.isBody ? "body" : item.kind === "frame" ? "folded" : item.kind;
    const attributes = { class: `box ${kind}${item.backward ? " backward" : ""}`, transform: `translate(${x},${y})` };
    const ring = { class: "ring", x: -width / 2 - 6, y: -height / 2 - 6, width: width + 12, height: height + 12, rx: 14 };
    const rows = this.view.rowsOf(item).map(([, role], index, all) =>
      svg("text", { class: role, y: (index - (all.length - 1) / 2) * ROW, style: `font: ${FONTS[role]}` }));
    const control = { "data-id": item.id, tabindex: 0, role: "button", ...(item.folded && { "aria-expanded": false }) };
    return svg("g", { ...attributes, ...control }, svg("rect", ring), ...outlines(item, width, height), ...rows);
  }

  // `marks` has, for each class, the ids of the boxes that get it. `isLit` says the same of an arrow.
  mark(marks, isLit, reversed) {
    for (const [id, element] of this.buttons) {
      const item = this.view.byId.get(id), texts = element.querySelectorAll("text");
      if (isOpen(item)) continue;
      this.view.rowsOf(item).forEach(([text], index) => (texts[index].textContent = text));
      for (const [name, ids] of Object.entries(marks)) element.classList.toggle(name, ids.has(id));
      element.classList.toggle("waiting", this.view.isWaiting(item));
    }
    this.layout.arrows.forEach((arrow, index) => {
      this.arrows[index].classList.toggle("lit", isLit(arrow));
      this.arrows[index].classList.toggle("reversed", reversed);
    });
  }

  // The place to show for an item. For an open frame, which may be too large, that is its label and its first box.
  headOf(id) {
    const { places } = this.layout, place = places.get(id), top = ({ y, height }) => y - height / 2;
    if (!isOpen(this.view.byId.get(id))) return place;
    const inside = [...places].filter(([each]) => this.view.framesOf(each).some((frame) => frame.id === id));
    const boxes = inside.filter(([each]) => !isOpen(this.view.byId.get(each))).map(([, box]) => box);
    const first = boxes.reduce((a, b) => (top(b) < top(a) ? b : a), boxes[0]) ?? place;
    return around([first, { x: first.x, y: top(place), width: 0, height: ROW }]);
  }

  // Show what a camera sees. A label slides along the top of its frame, to stay in sight.
  look({ x, y, scale }) {
    const { clientWidth, clientHeight } = $("stage"), edge = x - clientWidth / 2 / scale;
    $("drawing").setAttribute("transform", `translate(${-edge * scale},${clientHeight / 2 - y * scale}) scale(${scale})`);
    for (const label of $("drawing").querySelectorAll(".label")) {
      const frame = this.layout.places.get(label.dataset.id), left = frame.x - frame.width / 2;
      label.setAttribute("x", 8 + clamp(edge, left, left + frame.width - textWidth(label.textContent, "title") - 16));
    }
  }
}
