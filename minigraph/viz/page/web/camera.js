// Which part of the drawing is in sight. A place is a middle and a size, in the units of the layout.

const READABLE = 0.75, PROJECTED = 1, LARGEST = 1.5; // scales: at 1, the text in a box is 16 px
const MARGIN = 16; // in pixels

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function around(places) {
  const span = (middle, size) => [
    Math.min(...places.map((place) => place[middle] - place[size] / 2)),
    Math.max(...places.map((place) => place[middle] + place[size] / 2)),
  ];
  const [left, right] = span("x", "width"), [top, bottom] = span("y", "height");
  return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
}

function scaleToFit({ width, height }) {
  const { clientWidth, clientHeight } = $("stage");
  return clamp(Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height), 0.01, LARGEST);
}

class Camera {
  x = 0; // the point in the middle of the window, which so stays there when the window changes
  y = 0;
  scale = 1;
  isZoomed = false; // whether the reader chose the scale, which steps then keep

  // The whole layout if that can be read. Else its beginning, and there the part with the most boxes.
  overview({ bounds, direction }, boxes) {
    if (!this.isZoomed) this.scale = Math.max(READABLE, scaleToFit(bounds));
    const starts = boxes.map(({ x, y }) => (direction === "TB" ? { x, y: -Infinity } : { x: -Infinity, y }));
    const counts = starts.map((start) => {
      this.center(start, bounds);
      return boxes.filter((box) => this.sees(box)).length;
    });
    this.center(starts[counts.indexOf(Math.max(...counts))] ?? bounds, bounds);
  }

  fit(bounds) {
    Object.assign(this, { x: bounds.x, y: bounds.y, scale: scaleToFit(bounds), isZoomed: true });
  }

  // Bring places into sight, the first of them in any case, and large enough for a lecture hall if they fit so.
  // The `extras` come along where there is room for them.
  follow(places, extras, bounds) {
    const all = around(places), room = scaleToFit(all), before = this.scale;
    if (!this.isZoomed) {
      const needed = room >= READABLE ? room : Math.max(READABLE, scaleToFit(places[0]));
      this.scale = Math.max(scaleToFit(bounds), Math.min(needed, PROJECTED));
    }
    const target = [around([all, ...extras]), all].find((place) => this.scale <= scaleToFit(place)) ?? places[0];
    if (this.scale !== before || !this.sees(target)) this.center(target, bounds);
  }

  sees({ x, y, width, height }) {
    const { clientWidth, clientHeight } = $("stage"), ring = 8; // a marked box has a ring around it
    return (
      (Math.abs(x - this.x) + width / 2 + ring) * this.scale <= clientWidth / 2 &&
      (Math.abs(y - this.y) + height / 2 + ring) * this.scale <= clientHeight / 2
    );
  }

  // As near to the middle as the place can come while the drawing still fills the window.
  center(place, bounds) {
    for (const [axis, size, pixels] of [["x", "width", $("stage").clientWidth], ["y", "height", $("stage").clientHeight]]) {
      const spare = Math.max(0, bounds[size] / 2 - (pixels / 2 - MARGIN) / this.scale);
      this[axis] = clamp(place[axis], bounds[axis] - spare, bounds[axis] + spare);
    }
  }

  pan(right, down) {
    this.x -= right / this.scale;
    this.y -= down / this.scale;
  }

  // The point that stays put is given in pixels from the middle of the window.
  zoom(factor, x = 0, y = 0) {
    this.pan(-x, -y);
    this.scale = clamp(this.scale * factor, 0.01, 5);
    this.pan(x, y);
    this.isZoomed = true;
  }
}
