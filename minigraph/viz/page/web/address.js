// The reader's place, kept in the address so that it can be shared, reloaded and gone back to.

// A notebook's frame has no address of its own, and the browser's Back button belongs to the notebook.
const HAS_ADDRESS = location.protocol !== "about:";
const STALE = "The address names a place that this page does not have.";
let rememberTimer;

// Such as "#view=Graph&step=3&node=n7&open=s1". The first view at its overview is "#".
function addressOf(view) {
  const isChanged = (frame) => frame.folded !== frame.foldedAtFirst && !view.openedByStep.includes(frame);
  const changed = view.frames.filter(isChanged);
  const ids = (folded) => changed.filter((frame) => frame.folded === folded).map((frame) => frame.id).join(".");
  const name = view !== views[0] && view.name;
  const parts = { view: name, step: view.position, node: view.chosen, open: ids(false), fold: ids(true) };
  parts.at = views[0].whatIf?.address();
  return `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;
}

// `isComplete` is false if the address names something that this page lacks, as after the graph has changed.
function placeInAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const named = views.find((view) => view.name === (parts.get("view") ?? views[0].name)), view = named ?? views[0];
  const step = Number(parts.get("step")), position = view.steps[step - 1] ? step : 0;
  const chosen = view.byId.get(parts.get("node"))?.details && parts.get("node");
  const [open, fold] = ["open", "fold"].map((key) => parts.get(key)?.split(".") ?? []);
  const folded = view.frames.filter(({ id, foldedAtFirst }) => fold.includes(id) || (foldedAtFirst && !open.includes(id)));
  const hasAll = [...open, ...fold].every((id) => view.byId.has(id)) && parts.has("node") === Boolean(chosen);
  return { view, position, chosen, folded: new Set(folded), isComplete: Boolean(named) && position === step && hasAll };
}

// A new address is a new entry in the history. The entry also keeps the camera, which only suits this window.
function rememberPlace(replaces = false) {
  if (!HAS_ADDRESS) return;
  const address = addressOf(view), state = { direction: view.direction, camera: view.layout && { ...view.camera } };
  const isNew = address !== (location.hash || "#");
  if (isNew) history[replaces ? "replaceState" : "pushState"](state, "", address);
  else if (JSON.stringify(state) !== JSON.stringify(history.state)) history.replaceState(state, "");
}

// For a camera that moves, once it has come to rest.
function rememberSoon() {
  clearTimeout(rememberTimer);
  rememberTimer = setTimeout(rememberPlace, 300);
}

function goToAddress() {
  const { position, chosen, folded, ...place } = placeInAddress(), { direction, camera } = history.state ?? {};
  switchTo(place.view);
  Object.assign(view, { position, chosen, openedByStep: [] });
  if (direction && direction !== view.direction) Object.assign(view, { direction, layout: undefined });
  Object.assign(view.camera, camera);
  const ids = [chosen, ...markedIds()].filter(Boolean), open = view.frames.filter((frame) => !folded.has(frame));
  const fits = view.refold(open, [...folded]) && view.reveal(ids);
  [view.here] = ids;
  refresh(camera ? null : aimAtMarks(), !place.isComplete ? STALE : fits ? "" : TOO_LARGE);
  views[0].whatIf?.goTo(new URLSearchParams(location.hash.slice(1)).get("at") ?? "");
  rememberPlace(true); // an address that was spelled otherwise must not become an entry of its own
}
