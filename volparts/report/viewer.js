// A scene's 3-D view. It draws at most once a frame, and only while it is on the screen and has changed.

const MOST_PIXELS_ACROSS = 900;
const GRID_LINES = 9;
const SQUARE = [vector(-1, -1, 0), vector(1, -1, 0), vector(1, 1, 0), vector(-1, 1, 0)];
const OUTLINE = [20, 20, 20];

class Viewer {
  constructor(canvas, photo, volumes) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d", { willReadFrequently: true });
    this.photo = photo;
    this.volumes = volumes;
    this.parts = []; // those that pass the filters
    this.marked = null;
    this.orbit = null; // made when the view is first needed
    this.picture = null; // the lens and what it sees, until either changes
    this.onScreen = false;
    this.outOfDate = true;
    this.frame = 0;
    this.observers = [
      new IntersectionObserver((entries) => {
        this.onScreen = entries.at(-1).isIntersecting;
        this.drawSoon();
      }),
      new ResizeObserver(() => this.change()),
    ];
    this.observers.forEach((observer) => observer.observe(canvas));
  }

  close() {
    this.observers.forEach((observer) => observer.disconnect());
    cancelAnimationFrame(this.frame);
  }

  show(parts) {
    this.parts = parts;
    this.change();
  }

  // Lights up one part, or with null none.
  mark(part) {
    if (part === this.marked) return;
    this.marked = part;
    this.outOfDate = true;
    this.drawSoon();
  }

  reset() {
    this.orbit?.reset();
    this.change();
  }

  // The angles are in radians.
  turn(across, down) {
    this.prepare();
    this.orbit.turn(across, down);
    this.change();
  }

  // Zooms about a place in the picture.
  zoomAt(place, factor) {
    this.holdOn(this.pointAt(place));
    this.orbit.magnify(factor);
    this.change();
  }

  // Zooms about a part, and brings it nearer the centre. Without one, it takes a part that has others round it.
  zoomTo(part, factor) {
    const target = part ?? this.mostCentralPart();
    if (!target) return this.zoomAt({ x: 0, y: 0 }, factor);
    this.holdOn(vector(...target.translation));
    const { place } = this.orbit.pivot;
    this.orbit.magnify(factor);
    this.orbit.movePivot(-place.x / 2, -place.y / 2);
    this.change();
  }

  move(across, down) {
    if (!this.orbit?.pivot) this.holdOn(this.pointAt({ x: 0, y: 0 }));
    this.orbit.movePivot(across, down);
    this.change();
  }

  partAt(place) {
    const { raster } = this.currentPicture();
    return this.parts[raster.owners[raster.pixelAt(place)]] ?? null;
  }

  // Returns the point of the solid at a place. On the background, it takes the depth of the closest part there.
  pointAt(place) {
    const { lens, raster } = this.currentPicture();
    const nearness = raster.nearness[raster.pixelAt(place)];
    if (nearness) return lens.pointAt(place, 1 / nearness);
    const centres = this.parts.map((part) => lens.project(lens.see(vector(...part.translation))));
    const nearest = cheapest(centres, (centre) => Math.hypot(centre.x - place.x, centre.y - place.y));
    return lens.pointAt(place, nearest.z);
  }

  // Returns the part in the picture that lies nearest the others there, if the picture holds the centre of any.
  mostCentralPart() {
    const { lens, raster } = this.currentPicture();
    const centre = (part) => vector(...part.translation);
    const inView = this.parts.filter((part) => raster.pixelAt(lens.project(lens.see(centre(part)))) >= 0);
    return cheapest(inView, (part) => inView.reduce((sum, other) => sum + norm(minus(centre(other), centre(part))), 0));
  }

  holdOn(point) {
    this.prepare();
    this.orbit.holdOn(point, this.aspect());
  }

  aspect() {
    return this.canvas.clientWidth / this.canvas.clientHeight;
  }

  change() {
    this.picture = null;
    this.outOfDate = true;
    this.drawSoon();
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    if (this.onScreen && this.outOfDate) this.frame = requestAnimationFrame(() => this.draw());
  }

  // The orbit is that of all the parts, so that the filters do not move the view.
  prepare() {
    if (this.orbit) return;
    const { parts, ground } = this.photo;
    this.solids = new Map();
    for (const part of parts) {
      const { vertices, triangles } = this.volumes[part.volume];
      this.solids.set(part, { points: vertices.map((vertex) => placed(part, vertex)), triangles });
    }
    const points = parts.flatMap((part) => this.solids.get(part).points);
    const up = ground ? vector(ground.rotation[2], ground.rotation[5], ground.rotation[8]) : vector(0, -1, 0);
    this.orbit = new Orbit(points, up);
  }

  currentPicture() {
    if (this.picture) return this.picture;
    this.prepare();
    const width = Math.min(Math.round(this.canvas.clientWidth * devicePixelRatio), MOST_PIXELS_ACROSS);
    const raster = new Raster(width, Math.round(width / this.aspect()));
    const lens = this.orbit.lens(this.aspect());
    this.parts.forEach((part, owner) => raster.addSolid(owner, this.solids.get(part), lens));
    this.picture = { lens, raster, spots: raster.innermostPixels() };
    return this.picture;
  }

  draw() {
    if (!this.canvas.clientWidth) return;
    const { lens, raster, spots } = this.currentPicture();
    const sharpness = raster.width / this.canvas.clientWidth;
    const image = new ImageData(raster.width, raster.height);
    const colours = this.parts.map((part) => (this.marked && part !== this.marked ? dimmed(part.colour) : part.colour));
    paint(image, raster, colours, 1);
    if (this.parts.includes(this.marked)) {
      // The marked part shows through those that hide it.
      const alone = new Raster(raster.width, raster.height);
      alone.addSolid(0, this.solids.get(this.marked), lens);
      paint(image, alone, [this.marked.colour], 0.5);
    }
    this.canvas.width = raster.width;
    this.canvas.height = raster.height;
    this.pen.putImageData(image, 0, 0);
    this.drawGrids(lens, raster, sharpness);
    new Numbers(this.pen, raster, sharpness).drawAll(this.parts, spots, this.marked);
    this.outOfDate = false;
  }

  // The ground and the walls are grids behind the solids, so that they hide nothing.
  drawGrids(lens, raster, sharpness) {
    const { pen } = this;
    const { ground, walls } = this.photo;
    const rectangles = walls.map((corners) => corners.map((corner) => vector(...corner)));
    if (ground) rectangles.push(SQUARE.map((corner) => posed(ground, times(corner, ground.reach))));
    pen.save();
    pen.globalCompositeOperation = "destination-over";
    pen.strokeStyle = "#8888";
    pen.lineWidth = sharpness;
    for (const line of rectangles.flatMap(gridOver)) {
      pen.beginPath();
      for (const point of line) {
        const seen = lens.see(point);
        if (seen.z < this.orbit.distance / 20) continue;
        const { x, y } = raster.toPixels(lens.project(seen));
        pen.lineTo(x, y);
      }
      pen.stroke();
    }
    pen.restore();
  }
}

// Returns the rows and the columns of a grid over a rectangle, each as a list of points.
function gridOver([origin, right, , above]) {
  const steps = Array.from({ length: GRID_LINES }, (_, step) => step / (GRID_LINES - 1));
  const at = (x, y) => plus(origin, plus(times(minus(right, origin), x), times(minus(above, origin), y)));
  return [...steps.map((y) => steps.map((x) => at(x, y))), ...steps.map((x) => steps.map((y) => at(x, y)))];
}

// Blends a raster's solids into an image. `colours` holds one for each owner.
function paint(image, raster, colours, opacity) {
  const { data } = image;
  for (let pixel = 0; pixel < raster.owners.length; pixel++) {
    if (raster.owners[pixel] === NOTHING) continue;
    const colour = raster.isOutline(pixel) ? OUTLINE : colours[raster.owners[pixel]];
    for (let channel = 0; channel < 3; channel++) {
      const lit = raster.brightness[pixel] * colour[channel];
      data[4 * pixel + channel] = opacity * lit + (1 - opacity) * data[4 * pixel + channel];
    }
    data[4 * pixel + 3] = 255;
  }
}

function dimmed(colour) {
  return colour.map((value) => 90 + value / 5);
}

// Returns the item of the least cost, or undefined if there are none.
function cheapest(items, costOf) {
  const costs = items.map(costOf);
  return items[costs.indexOf(Math.min(...costs))];
}
