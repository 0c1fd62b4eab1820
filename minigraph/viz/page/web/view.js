// One tab: its boxes and arrows, and the reader's place in it.

const MAX_BOXES = 400, MAX_ARROWS = 800; // more would take too long to lay out
const isOpen = (item) => item.kind === "frame" && !item.folded;
const simplified = (text) => text.toLowerCase().replace(/\s/g, "");

class View {
  constructor(data) {
    Object.assign(this, data);
    this.byId = new Map(this.items.map((item) => [item.id, item]));
    this.frames = this.items.filter((item) => item.kind === "frame");
    this.position = 0; // 0 is the overview, and 1 the first step
    this.chosen = undefined; // the box whose details the panel shows
    this.here = undefined; // the box or frame that the breadcrumb leads to
    this.openedByStep = [];
    this.direction = this.layout = this.camera = undefined; // until it is first shown
    if (this.isTooLarge()) for (const frame of this.frames) frame.folded = true;
    for (const frame of this.frames) frame.foldedAtFirst = frame.folded;
  }

  get step() {
    return this.steps[this.position - 1];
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

  // Whether a box is drawn pale.
  isWaiting() {
    return false;
  }

  // What the panel says in the overview.
  summary() {
    return [this.note];
  }

  // What it says of a box.
  detailsOf(item) {
    return item.details;
  }

  // What it says of a step. If nothing, it shows the details of the step's node.
  panelOf() {
    return [];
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

  visibleItems() {
    return this.items.filter((item) => this.shownAs(item.id) === item.id);
  }

  visibleArrows() {
    const found = new Map();
    for (const [from, to, kind] of this.arrows) {
      const source = this.shownAs(from), target = this.shownAs(to), key = `${source} ${target}`;
      if (source === target || (["saved", "shape"].includes(kind) && this.byId.get(target).hidesSaved)) continue;
      if (kind !== "shape" || !found.has(key)) found.set(key, { source, target, kind });
    }
    return [...found.values()];
  }

  // Only if folding could help.
  isTooLarge() {
    const items = this.visibleItems();
    return items.some(isOpen) && (items.length > MAX_BOXES || this.visibleArrows().length > MAX_ARROWS);
  }

  // Open some frames and fold others. If the result is too large, nothing changes, and this returns false.
  refold(open, close = []) {
    const before = new Map([...open, ...close].map((frame) => [frame, frame.folded]));
    for (const frame of close) frame.folded = true;
    for (const frame of open) frame.folded = false;
    if ([...before].every(([frame, folded]) => frame.folded === folded)) return true;
    if (this.isTooLarge()) {
      for (const [frame, folded] of before) frame.folded = folded;
      return false;
    }
    this.layout = undefined;
    return true;
  }

  // Open the frames around some boxes, and fold again those that were only opened for the boxes before.
  reveal(ids) {
    const frames = ids.flatMap((id) => this.framesOf(id)), earlier = this.openedByStep;
    const opened = frames.filter((frame) => frame.folded || earlier.includes(frame));
    if (!this.refold(frames, earlier)) return false;
    this.openedByStep = opened;
    return true;
  }

  // The ids of the items that a text names. Case and spaces do not count.
  find(text) {
    const query = simplified(text);
    const wordsOf = ({ title, details }) => {
      const facts = details?.facts.filter(([label]) => ["name", "op", "routine"].includes(label)) ?? [];
      return [title, ...facts.map(([, fact]) => fact), ...(details?.words ?? [])].map(simplified);
    };
    const isMatch = (item) => (item.words ??= wordsOf(item)).some((word) => word.includes(query));
    return query ? this.items.filter(isMatch).map((item) => item.id) : [];
  }
}
