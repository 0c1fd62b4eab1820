// The state of the page, and what the reader can do to it. Each action changes the view, and then calls `refresh`.

const data = JSON.parse($("data").textContent);
const views = data.views.map((each) => (each.isWalk ? new WalkView(each, data.arrays) : new View(each)));
const canvas = new Canvas();
let view, matches = [], matchNumber = -1, stopLayout;
let isFocusAdrift = false; // the button that had the focus is gone, so the box that it led to will take it

const TOO_LARGE = "That is too much to lay out at once. Fold something else first.";

function say(text) {
  $("message").textContent = text;
}

// Show the view as it is now. `aim` moves its camera once the layout is there, and again if the window changes.
function refresh(aim = view.aim) {
  const focused = document.activeElement;
  view.aim = aim;
  updatePanel();
  updateControls();
  if (!focused.isConnected) isFocusAdrift = true;
  stopLayout?.();
  const sketch = view.layout ? null : sketchOf(view);
  if (sketch && isQuick(sketch)) view.layout = view.direction ? layOut(sketch) : betterWayRound(sketch);
  $("canvas").setAttribute("aria-busy", !view.layout);
  say(view.layout ? "" : `Laying out ${sketch.items.length} boxes…`);
  if (view.layout) return draw();
  stopLayout = layOutInBackground(sketch, (layout) => {
    view.layout = layout;
    refresh();
  });
}

// Downwards or across, whichever fills the window better.
function betterWayRound(sketch) {
  const down = layOut(sketch), across = layOut({ ...sketch, direction: "LR" });
  return scaleToFit(across.bounds) > 1.15 * scaleToFit(down.bounds) ? across : down;
}

function draw() {
  const { step, layout } = view;
  view.direction = layout.direction;
  const focused = document.activeElement;
  canvas.draw(view);
  const shown = (ids) => new Set(ids.filter(Boolean).map((id) => view.shownAs(id)));
  const [node] = shown([step?.node]), [target] = shown([step?.target]);
  const isLit = (arrow) => step?.phase !== "check" && arrow.target === node && (!target || arrow.source === target);
  const lit = new Set([node, ...shown(step?.results ?? []), ...layout.arrows.filter(isLit).map((arrow) => arrow.source)]);
  const marks = { active: new Set([target ?? node]), lit, chosen: shown([view.chosen]), found: shown(matches) };
  canvas.mark(marks, isLit, Boolean(target));
  look();
  // The keyboard goes on from where the reader is.
  if (isFocusAdrift || !focused.isConnected) canvas.focus(view.here ?? focused.dataset.id);
  isFocusAdrift = false;
}

function look() {
  if (!view.layout) return;
  view.aim?.();
  canvas.look(view.camera);
  rememberSoon();
}

// The reader moves the camera, and so it no longer follows anything.
function moveCamera(move) {
  if (!view.layout) return;
  view.aim = null;
  move(view.camera);
  look();
}

function aimAtStart() {
  const { places, bounds, direction } = view.layout, axis = direction === "TB" ? "y" : "x";
  const boxes = [...places].filter(([id]) => !isOpen(view.byId.get(id))).map(([, place]) => place);
  view.camera.overview(bounds, boxes.sort((a, b) => a[axis] - b[axis])[0]);
}

function aimAt(...ids) {
  return () => {
    const { places, arrows, bounds } = view.layout, shown = ids.map((id) => view.shownAs(id));
    const inputs = arrows.filter(({ target }) => target === shown.at(-1)).map(({ source }) => places.get(source));
    view.camera.follow([canvas.headOf(shown[0]), ...shown.map((id) => places.get(id))], inputs, bounds);
  };
}

// For a jump. Unlike a step, it gives up a zoom at which nothing can be read.
function aimCloselyAt(id) {
  if (view.camera.scale < READABLE) view.camera.isZoomed = false;
  return aimAt(id);
}

// The boxes that the step marks, with the one that it works on first.
function markedIds() {
  return view.step ? [view.step.target ?? view.step.node, view.step.node] : [];
}

function aimAtMarks() {
  const ids = view.chosen ? [view.chosen] : markedIds();
  return ids.length ? aimAt(...ids) : aimAtStart;
}

function updatePanel() {
  const { step } = view, told = step ? view.panelOf(step) : [];
  const described = view.chosen ?? (told.length ? undefined : step?.node);
  const key = [view.name, view.position, view.showsTable, described, document.documentElement.dataset.theme].join();
  if (key === updatePanel.key) return; // new elements would lose the focus, and how far they are scrolled
  updatePanel.key = key;
  $("step").replaceChildren(...(step || described ? told : overviewPanel(view)));
  $("details").replaceChildren(...(described ? detailsPanel(view, view.byId.get(described), data.arrays, goTo) : []));
  $("table").replaceChildren(...(view.showsTable ? [view.tableOf()] : []));
  $("table").querySelector(".current")?.scrollIntoView({ block: "nearest" });
  document.body.dataset.phase = step?.phase ?? "";
}

// The reader has edited a walk, and its boxes may need more room.
function showNewNumbers() {
  updatePanel.key = views[0].layout = undefined;
  refresh();
}

function updateControls() {
  const { position, steps, here } = view;
  $("position").max = steps.length;
  $("position").value = position;
  $("counter").textContent = position ? `${position} of ${steps.length}` : `${steps.length} steps`;
  $("counter").style.minWidth = `${2 * String(steps.length).length + 4}ch`; // or the slider would move under a finger
  // A button that is really disabled would drop the focus.
  $("previous").setAttribute("aria-disabled", position === 0);
  $("next").setAttribute("aria-disabled", position === steps.length);
  for (const id of ["function", "what-if", "edit", "show-table"]) $(id).hidden = !view.isWalk;
  $("show-table").setAttribute("aria-pressed", Boolean(view.showsTable));
  $("scopes").hidden = !view.frames.length;
  const frames = here ? [...view.framesOf(here), view.byId.get(here)] : [];
  const open = frames.filter((frame) => isOpen(frame) && view.shownAs(frame.id) === frame.id);
  $("crumbs").replaceChildren(...open.map((frame) => button(`⊟ ${frame.title}`, () => click(frame.id))));
  $("crumbs").scrollLeft = $("crumbs").scrollWidth;
}

// Each view keeps its own step, chosen box, folds and camera.
function switchTo(next) {
  if (next === view) return;
  view = next;
  if (!view.camera) Object.assign(view, { camera: new Camera(), aim: aimAtStart });
  views.forEach((each, index) => $("tabs").children[index].setAttribute("aria-current", each === view));
  $("rankings").replaceChildren(...rankingsPanel(view, goTo));
  findMatches();
}

function click(id) {
  const item = view.byId.get(id);
  view.here = id;
  if (item?.kind === "frame") {
    const fits = item.folded ? view.refold([item]) : view.refold([], [item]);
    view.openedByStep = [];
    view.chosen = item.isBody ? id : view.chosen;
    refresh(aimCloselyAt(id));
    if (!fits) say(TOO_LARGE);
  } else {
    view.chosen = id;
    refresh();
  }
  if (item?.details) $("details").scrollIntoView({ block: "nearest" });
}

function goTo(name, id) {
  switchTo(views.find((each) => each.name === name));
  const fits = view.reveal([id]);
  view.here = id;
  view.chosen = view.byId.get(id).details ? id : undefined;
  refresh(aimCloselyAt(id));
  if (!fits) say(TOO_LARGE);
  $("details").scrollIntoView({ block: "nearest" });
}

function goToStep(position) {
  view.position = clamp(position, 0, view.steps.length);
  view.chosen = undefined;
  [view.here] = markedIds();
  const fits = view.reveal(markedIds());
  refresh(aimAtMarks());
  if (!fits) say(TOO_LARGE);
  $("panel").scrollTop = 0;
}

function goToOverview() {
  view.camera.isZoomed = false;
  goToStep(0);
}

function foldAll() {
  view.refold([], view.frames.filter((frame) => !frame.isBranch));
  view.openedByStep = [];
  view.camera.isZoomed = false;
  refresh(aimAtStart);
}

function turn() {
  Object.assign(view, { direction: view.direction === "LR" ? "TB" : "LR", layout: undefined });
  refresh(aimAtMarks());
}

function findMatches() {
  matches = view.find($("search").value);
  matchNumber = -1;
  $("matches").textContent = `${matches.length} found`;
  $("results").hidden = !$("search").value.trim();
}

function goToMatch(forwards) {
  if (!matches.length) return;
  matchNumber = forwards ? (matchNumber + 1) % matches.length : (matchNumber > 0 ? matchNumber : matches.length) - 1;
  $("matches").textContent = `${matchNumber + 1} of ${matches.length}`;
  goTo(view.name, matches[matchNumber]);
}
