// The drawing as an SVG file, with the folds, marks and theme that it has now.

const PAINT = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-opacity", "stroke-linecap", "opacity"];
const TEXT = ["font-family", "font-size", "font-weight", "text-anchor", "dominant-baseline", "paint-order"];
const STYLES = { g: ["opacity"], rect: PAINT, path: [...PAINT, "marker-start", "marker-end"], text: [...PAINT, ...TEXT] };

// A copy that needs no style sheet. Styles become attributes, which every program for slides can read.
function standalone(element) {
  const copy = element.cloneNode(false), style = getComputedStyle(element);
  for (const name of ["class", "style", "tabindex", "role", "data-id", "aria-expanded"]) copy.removeAttribute(name);
  for (const name of STYLES[element.tagName] ?? []) {
    const value = style.getPropertyValue(name).replace(/^url\(.*(#[\w-]+).*/, "url($1)");
    copy.setAttribute(name, value);
  }
  copy.append(...[...element.childNodes].map((child) => (child instanceof Element ? standalone(child) : child.data)));
  return copy;
}

function svgText() {
  const inner = $("drawing").getBBox(), drawing = standalone($("drawing"));
  const [x, y, width, height] = [inner.x - MARGIN, inner.y - MARGIN, inner.width + 2 * MARGIN, inner.height + 2 * MARGIN];
  drawing.removeAttribute("transform");
  const paper = svg("rect", { x, y, width, height, fill: getComputedStyle(document.body).backgroundColor });
  const size = { viewBox: `${x} ${y} ${width} ${height}`, width, height };
  const file = svg("svg", size, standalone($("heads")), paper, drawing);
  file.setAttributeNS("http://www.w3.org/XML/1998/namespace", "xml:space", "preserve");
  return new XMLSerializer().serializeToString(file);
}

function saveSvg(name) {
  const href = URL.createObjectURL(new Blob([svgText()], { type: "image/svg+xml" }));
  Object.assign(html("a"), { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // a browser may first ask where to save it
}
