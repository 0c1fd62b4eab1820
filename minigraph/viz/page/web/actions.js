// What the reader can do. Each action changes the view, and then calls `refresh`.

const TOO_LARGE = "That is too much to lay out at once. Fold something else first.";

// Each view keeps its own step, chosen box, folds and camera.
function switchTo(next) {
  if (next === view) return;
  view = next;
  if (!view.camera) Object.assign(view, { camera: new Camera(), aim: aimAtStart });
  views.forEach((each, index) => $("tabs").children[index].setAttribute("aria-current", each === view));
  $("rankings").replaceChildren(...rankingsPanel(view, goTo));
  findMatches();
}

function scrollToDetails() {
  $("panel").scrollTop = $("details").offsetTop;
}

function click(id) {
  const item = view.byId.get(id);
  view.here = id;
  if (item?.kind === "frame") {
    const fits = item.folded ? view.refold([item]) : view.refold([], [item]);
    view.openedByStep = [];
    view.chosen = item.isBody ? id : view.chosen;
    refresh(aimCloselyAt(id), fits ? "" : TOO_LARGE);
  } else {
    view.chosen = id;
    refresh();
  }
  if (item?.details) scrollToDetails();
}

function goTo(name, id) {
  switchTo(views.find((each) => each.name === name));
  const fits = view.reveal([id]);
  view.here = id;
  view.chosen = view.byId.get(id).details ? id : undefined;
  refresh(aimCloselyAt(id), fits ? "" : TOO_LARGE);
  scrollToDetails();
}

function goToStep(position) {
  view.position = clamp(position, 0, view.steps.length);
  view.chosen = undefined;
  [view.here] = markedIds();
  const fits = view.reveal(markedIds());
  refresh(aimAtMarks(), fits ? "" : TOO_LARGE);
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
