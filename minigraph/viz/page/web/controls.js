// Buttons, keys and gestures, and the start of the page.

const ACTIONS = {
  first: goToOverview,
  previous: () => goToStep(view.position - 1),
  next: () => goToStep(view.position + 1),
  fit: () => moveCamera((camera) => camera.fit(view.layout.bounds)),
  "zoom-in": () => moveCamera((camera) => camera.zoom(1.25)),
  "zoom-out": () => moveCamera((camera) => camera.zoom(0.8)),
  turn,
  save: () => view.layout && saveSvg(view.position ? `${view.name} step ${view.position}` : view.name),
  edit: () => {
    $("what-if").scrollIntoView();
    $("what-if").focus();
  },
  "show-table": () => {
    view.showsTable = !view.showsTable;
    refresh();
  },
  "fold-all": foldAll,
  "previous-match": () => goToMatch(false),
  "next-match": () => goToMatch(true),
  theme: () => {
    switchTheme();
    refresh();
  },
};
const KEYS = {
  ArrowRight: ACTIONS.next, PageDown: ACTIONS.next, // a presenter's remote sends the page keys
  ArrowLeft: ACTIONS.previous, PageUp: ACTIONS.previous,
  Home: ACTIONS.first, End: () => goToStep(view.steps.length),
  "+": ACTIONS["zoom-in"], "-": ACTIONS["zoom-out"], f: ACTIONS.fit,
  "/": () => $("search").focus(), Escape: () => click(undefined),
};

function onKey(event) {
  const { key, target } = event;
  if (target === $("search")) {
    if (key === "Enter") goToMatch(!event.shiftKey);
    if (key === "Escape") leaveSearch(event);
  } else if (target.dataset.id && (key === "Enter" || key === " ")) {
    event.preventDefault();
    if (view.layout) click(target.dataset.id);
  } else if (Object.hasOwn(KEYS, key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    if (target.matches("pre, input:not(#position)")) return; // there these keys scroll, or type
    event.preventDefault();
    KEYS[key]();
  }
}

function leaveSearch(event) {
  event.preventDefault(); // the browser would clear the text
  $("search").blur();
  if (view.layout && matchNumber >= 0) canvas.focus(matches[matchNumber]);
}

// The view follows the Tab key.
function onFocus({ target }) {
  if (!target.dataset.id || !view.layout || !target.matches(":focus-visible")) return;
  const place = canvas.headOf(target.dataset.id);
  if (!view.camera.sees(place)) moveCamera((camera) => camera.center(place, view.layout.bounds));
}

for (const [id, action] of Object.entries(ACTIONS)) $(id).onclick = action;
$("tabs").append(...views.map((each) => button(each.name, () => {
  switchTo(each);
  refresh();
})));
$("tabs").hidden = views.length === 1;
$("position").oninput = () => goToStep(Number($("position").value));
$("search").oninput = () => {
  findMatches();
  refresh();
};
addEventListener("keydown", onKey);
addEventListener("focusin", onFocus);
watchGestures($("canvas"), (id) => view.layout && click(id), ({ right, down, factor, x, y }) => moveCamera((camera) => {
  camera.pan(right, down);
  if (factor !== 1) camera.zoom(factor, x, y);
}));
// Only once an action is over: a held key or a dragged slider would flood the history.
for (const type of ["click", "keyup", "change"]) addEventListener(type, () => rememberPlace());
addEventListener("popstate", goToAddress);

const start = location.hash ? 0 : views[0].start;
startTheme();
if (data.live) views[0].addControls(data.live, showNewNumbers);
goToAddress();
if (start) goToStep(start);
new ResizeObserver(look).observe($("stage"));
