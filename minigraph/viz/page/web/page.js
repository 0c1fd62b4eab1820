// The state of the page, and how it is shown.

const data = JSON.parse($("data").textContent);
const views = data.views.map((each) => (each.isWalk ? new WalkView(each, data.arrays) : new View(each)));
const canvas = new Canvas();
let view; // the tab that is shown
let matches = [], matchNumber = -1; // of the search
let stopLayout; // calls off the layout that is being made in the background
let panelKey; // what the panel shows
let isFocusAdrift = false; // the button that had the focus is gone, so the box that it led to will take it

// Show the view as it is now. `aim` moves its camera once the layout is there, and again if the window changes.
function refresh(aim = view.aim, warning = "") {
  const focused = document.activeElement;
  view.aim = aim;
  updatePanel();
  updateControls();
  if (!focused.isConnected) isFocusAdrift = true;
  stopLayout?.();
  const sketch = view.layout ? null : sketchOf(view);
  if (sketch && isQuick(sketch)) view.layout = view.direction ? layOut(sketch) : betterWayRound(sketch);
  $("canvas").setAttribute("aria-busy", !view.layout);
  $("message").textContent = view.layout ? warning : `Laying out ${sketch.items.length} boxes…`;
  if (view.layout) return draw();
  stopLayout = layOutInBackground(sketch, (layout) => {
    view.layout = layout;
    refresh(aim, warning);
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
  const boxes = [...view.layout.places].filter(([id]) => !isOpen(view.byId.get(id))).map(([, place]) => place);
  view.camera.overview(view.layout, boxes);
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
  if (key === panelKey) return; // new elements would lose the focus, and how far they are scrolled
  panelKey = key;
  $("step").replaceChildren(...(step || described ? told : overviewPanel(view)));
  $("details").replaceChildren(...(described ? detailsPanel(view, view.byId.get(described), data.arrays, goTo) : []));
  $("table").replaceChildren(...(view.showsTable ? [view.tableOf()] : []));
  $("table").querySelector(".current")?.scrollIntoView({ block: "nearest" });
  document.body.dataset.phase = step?.phase ?? "";
}

// The reader has edited a walk, and its boxes may need more room.
function showNewNumbers() {
  panelKey = views[0].layout = undefined;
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
