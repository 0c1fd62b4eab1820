// Light or dark: as the reader last chose, or else as the system is.

// A notebook's frame, and a browser that blocks cookies, have no storage. A choice then lasts as long as the page.
function storage() {
  try {
    return localStorage;
  } catch {
    return null;
  }
}

function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.documentElement.dataset.theme = storage()?.getItem("minigraph-theme") ?? system;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  storage()?.setItem("minigraph-theme", dataset.theme);
}
