// The state of the page, and its controls.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const views = data.views.map((each) => (each.isWalk ? new WalkView(each) : new View(each)));
const canvas = new Canvas($("canvas"), click);
let view, chosen, matches = [], matchNumber = -1;

function show(next) {
  view = next;
  chosen = undefined;
  for (const tab of $("tabs").children) tab.setAttribute("aria-current", tab.textContent === view.name);
  $("position").max = view.steps.length;
  if (!redraw()) {
    for (const item of view.items) item.folded = item.kind === "frame";
    redraw();
  }
  canvas.fit();
  search();
}

// The first time, a small graph is laid out both ways, to see which fills the window better.
function redraw() {
  let layout = view.layOut(view.direction ?? "TB");
  $("message").textContent = layout ? "" : "That is too much to lay out at once. Fold something else first.";
  if (!layout) return false;
  if (!view.direction) {
    const across = layout.boxes.length < 100 ? view.layOut("LR") : layout;
    view.direction = canvas.scaleToFit(across) > 1.15 * canvas.scaleToFit(layout) ? "LR" : "TB";
    if (view.direction === "LR") layout = across;
  }
  canvas.draw(view, layout);
  return true;
}

// Open some frames and fold others. If the result is too large, nothing changes.
function refold(open, close = []) {
  const before = new Map([...open, ...close].map((frame) => [frame, frame.folded]));
  for (const frame of close) frame.folded = true;
  for (const frame of open) frame.folded = false;
  if ([...before].every(([frame, folded]) => frame.folded === folded) || redraw()) return;
  for (const [frame, folded] of before) frame.folded = folded;
}

// Open the frames around some boxes, and fold again those that were only opened for the boxes before.
function reveal(ids) {
  const frames = ids.flatMap((id) => view.framesOf(id)), earlier = view.openedByStep;
  view.openedByStep = frames.filter((frame) => frame.folded || earlier.includes(frame));
  refold(frames, earlier);
  canvas.follow(ids.map((id) => view.shownAs(id)));
}

function click(id) {
  const item = view.byId.get(id);
  if (item?.kind === "frame") {
    view.openedByStep = [];
    item.folded ? refold([item]) : refold([], [item]);
    canvas.follow([id]);
    if (item.isBody) chosen = id;
  } else {
    chosen = id;
  }
  update();
  if (item?.details) $("details").scrollIntoView({ block: "nearest" });
}

function goTo(name, id) {
  if (name !== view.name) show(views.find((each) => each.name === name));
  reveal([id]);
  chosen = view.byId.get(id).details ? id : undefined;
  update();
}

function goToStep(position) {
  view.position = Math.max(0, Math.min(view.steps.length, position));
  const step = view.steps[view.position - 1];
  chosen = undefined;
  if (step && step.phase !== "check") {
    reveal([step.node, step.target ?? step.node]);
  } else {
    refold([], view.openedByStep.splice(0));
    canvas.fit();
  }
  update();
  document.querySelector("aside").scrollTop = 0;
}

function update() {
  const step = view.steps[view.position - 1];
  const shown = (ids) => new Set(ids.filter(Boolean).map((id) => view.shownAs(id)));
  const [node] = shown([step?.node]), [target] = shown([step?.target]);
  const isLit = (arrow) => step?.phase !== "check" && arrow.target === node && (!target || arrow.source === target);
  const lit = new Set([node, ...shown(step?.results ?? []), ...canvas.layout.arrows.filter(isLit).map((arrow) => arrow.source)]);
  canvas.mark({ active: new Set([target ?? node]), lit, chosen: shown([chosen]), found: shown(matches) }, isLit, !!target);

  // A step with no text of its own shows the details of its node.
  const described = chosen ?? (step && !step.lines ? step.node : undefined);
  const panel = step?.lines ? view.panelOf(step, data.arrays) : described ? [] : overviewPanel(view);
  $("step").replaceChildren(...panel);
  $("details").replaceChildren(...(described ? detailsPanel(view.byId.get(described), data.arrays, goTo) : []));
  document.body.dataset.phase = step?.phase ?? "";
  $("position").value = view.position;
  $("counter").textContent = step ? `Step ${view.position} of ${view.steps.length}` : `${view.steps.length} steps`;
  $("previous").disabled = view.position === 0;
  $("next").disabled = view.position === view.steps.length;
}

function search() {
  const query = $("search").value.toLowerCase();
  const names = (item) => [item.title, ...(item.details?.facts.filter(([label]) => label === "name") ?? []).map((x) => x[1])];
  const found = query ? view.items.filter((item) => names(item).some((name) => name.toLowerCase().includes(query))) : [];
  matches = found.map((item) => item.id);
  matchNumber = -1;
  $("matches").textContent = query ? `${matches.length} found` : "";
  update();
}

function nextMatch() {
  if (!matches.length) return;
  matchNumber = (matchNumber + 1) % matches.length;
  goTo(view.name, matches[matchNumber]);
  $("matches").textContent = `${matchNumber + 1} of ${matches.length}`;
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

const ACTIONS = {
  first: () => goToStep(0),
  previous: () => goToStep(view.position - 1),
  next: () => goToStep(view.position + 1),
  fit: () => canvas.fit(),
  "zoom-in": () => canvas.zoom(1.25),
  "zoom-out": () => canvas.zoom(0.8),
  turn: () => {
    view.direction = view.direction === "TB" ? "LR" : "TB";
    redraw();
    canvas.fit();
    update();
  },
  theme: () => {
    setTheme(document.documentElement.dataset.theme !== "dark");
    update();
  },
};
const KEYS = {
  ArrowRight: ACTIONS.next, PageDown: ACTIONS.next, // a presenter's remote sends the page keys
  ArrowLeft: ACTIONS.previous, PageUp: ACTIONS.previous,
  Home: ACTIONS.first, End: () => goToStep(view.steps.length),
  "+": ACTIONS["zoom-in"], "-": ACTIONS["zoom-out"], f: ACTIONS.fit,
  "/": () => $("search").focus(), Escape: () => click(undefined),
};

for (const [id, action] of Object.entries(ACTIONS)) $(id).onclick = action;
for (const each of views) $("tabs").append(Object.assign(html("button", "", each.name), { onclick: () => show(each) }));
$("position").oninput = () => goToStep(Number($("position").value));
$("search").oninput = search;
document.addEventListener("keydown", (event) => {
  if (event.target === $("search")) {
    if (event.key === "Enter") nextMatch();
    if (event.key === "Escape") $("search").blur();
  } else if (Object.hasOwn(KEYS, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    KEYS[event.key]();
  }
});
setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
show(views[0]);
addEventListener("resize", () => canvas.fit());
