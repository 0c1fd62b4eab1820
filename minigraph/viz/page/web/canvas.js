// Drawing a layout, and moving over it. Text only ever enters the page as text nodes.

const SMALLEST = 0.6, READABLE = 0.8, LARGEST = 1.5; // scales

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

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
  constructor(element, onClick) {
    this.element = element;
    this.drawing = element.querySelector("#drawing");
    this.camera = { x: 0, y: 0, scale: 1 };
    for (const kind of ["forward", "backward", "saved", "carry", "lit"]) {
      const size = kind === "lit" ? 17 : kind === "carry" ? 13 : 10;
      const marker = { id: `head-${kind}`, viewBox: "0 0 10 10", refX: 8, refY: 5, orient: "auto-start-reverse" };
      const sizes = { markerUnits: "userSpaceOnUse", markerWidth: size, markerHeight: size };
      element.querySelector("defs").append(svg("marker", { ...marker, ...sizes }, svg("path", { d: "M0,0L10,5L0,10Z" })));
    }
    let dragged = 0;
    element.addEventListener("pointerdown", () => (dragged = 0));
    element.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      this.move(this.camera.x + event.movementX, this.camera.y + event.movementY, this.camera.scale);
    });
    element.addEventListener("click", (event) => dragged < 5 && onClick(event.target.closest("[data-id]")?.dataset.id));
    element.addEventListener("keydown", (event) => event.key === "Enter" && onClick(event.target.dataset.id));
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect();
      this.zoom(Math.exp(-event.deltaY / 500), event.clientX - left, event.clientY - top);
    }, { passive: false });
  }

  draw(view, layout) {
    Object.assign(this, { view, layout, boxes: new Map() });
    const labels = [];
    const frames = layout.frames.map((frame) => {
      const { x, y, width, height } = layout.places.get(frame.id);
      const corner = { x: x - width / 2, y: y - height / 2 };
      const label = { class: "label", x: corner.x + 8, y: corner.y, style: `font: 600 14px ${SANS}` };
      labels.push(svg("text", { ...label, "data-id": frame.id, tabindex: 0, role: "button" }, `⊟ ${frame.heading}`));
      const classes = `frame${frame.isBody ? " body" : ""}${frame.backward ? " backward" : ""}`;
      return svg("g", { class: classes }, svg("rect", { ...corner, width, height, rx: 10 }));
    });
    for (const arrow of layout.arrows) arrow.element = svg("path", { class: `arrow ${arrow.kind}`, d: curve(arrow.points) });
    for (const item of layout.boxes) this.boxes.set(item.id, this.box(item, layout.places.get(item.id)));
    this.drawing.replaceChildren(...frames, ...layout.arrows.map((arrow) => arrow.element), ...this.boxes.values(), ...labels);
  }

  box(item, { x, y, width, height }) {
    const kind = item.isBody ? "body" : item.kind === "frame" ? "folded" : item.kind;
    const attributes = { class: `box ${kind}${item.backward ? " backward" : ""}`, transform: `translate(${x},${y})` };
    const ring = { class: "ring", x: -width / 2 - 6, y: -height / 2 - 6, width: width + 12, height: height + 12, rx: 14 };
    const rows = this.view.rowsOf(item).map(([, role], index, all) =>
      svg("text", { class: role, y: (index - (all.length - 1) / 2) * ROW, style: `font: ${FONTS[role]}` }));
    const button = { "data-id": item.id, tabindex: 0, role: "button" };
    return svg("g", { ...attributes, ...button }, svg("rect", ring), ...outlines(item, width, height), ...rows);
  }

  // `marks` has, for each class, the ids of the boxes that get it. `isLit` says the same of an arrow.
  mark(marks, isLit, reversed) {
    for (const [id, element] of this.boxes) {
      const item = this.view.byId.get(id);
      const texts = element.querySelectorAll("text");
      this.view.rowsOf(item).forEach(([text], index) => (texts[index].textContent = text));
      for (const [name, ids] of Object.entries(marks)) element.classList.toggle(name, ids.has(id));
      element.classList.toggle("waiting", this.view.isWaiting(item));
    }
    for (const arrow of this.layout.arrows) {
      arrow.element.classList.toggle("lit", isLit(arrow));
      arrow.element.classList.toggle("reversed", reversed);
    }
  }

  scaleToFit({ width, height }) {
    const { clientWidth, clientHeight } = this.element;
    return Math.max(0.01, Math.min(LARGEST, (clientWidth - 50) / width, (clientHeight - 50) / height));
  }

  fit() {
    this.center(0, 0, this.scaleToFit(this.layout));
  }

  // Bring boxes into sight at a readable size, the first of them in any case. Stay put if they already are.
  follow(ids) {
    const places = ids.map((id) => this.layout.places.get(id));
    const { x, y, scale } = this.camera, { clientWidth, clientHeight } = this.element;
    const inSight = (place) =>
      Math.abs(x + place.x * scale - clientWidth / 2) < (clientWidth - place.width * scale) / 2 &&
      Math.abs(y + place.y * scale - clientHeight / 2) < (clientHeight - place.height * scale) / 2;
    if (scale >= SMALLEST && places.every(inSight)) return;
    if (this.scaleToFit(this.layout) >= SMALLEST) return this.fit();
    const span = (middle, size) => [
      Math.min(...places.map((place) => place[middle] - place[size] / 2)),
      Math.max(...places.map((place) => place[middle] + place[size] / 2)),
    ];
    const [left, right] = span("x", "width"), [top, bottom] = span("y", "height");
    const room = this.scaleToFit({ width: right - left, height: bottom - top });
    if (room < SMALLEST) return this.center(places[0].x, places[0].y, READABLE);
    this.center((left + right) / 2, (top + bottom) / 2, Math.min(room, Math.max(scale, READABLE)));
  }

  // As near to the middle as the point can come while the drawing still fills the window.
  center(x, y, scale) {
    const offset = (point, start, length, window) => {
      const spare = Math.max(0, length / 2 - (window / 2 - 25) / scale), middle = start + length / 2;
      return window / 2 - Math.max(middle - spare, Math.min(middle + spare, point)) * scale;
    };
    const { left, top, width, height } = this.layout, { clientWidth, clientHeight } = this.element;
    this.move(offset(x, left, width, clientWidth), offset(y, top, height, clientHeight), scale);
  }

  zoom(factor, aroundX = this.element.clientWidth / 2, aroundY = this.element.clientHeight / 2) {
    const { x, y, scale } = this.camera, change = Math.min(5, Math.max(0.01, scale * factor)) / scale;
    this.move(aroundX + (x - aroundX) * change, aroundY + (y - aroundY) * change, scale * change);
  }

  move(x, y, scale) {
    this.camera = { x, y, scale };
    this.drawing.setAttribute("transform", `translate(${x},${y}) scale(${scale})`);
  }
}
