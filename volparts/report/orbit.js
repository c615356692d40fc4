// The eye of a 3-D view. It starts at the photo's own viewpoint, and circles the parts about the vertical.
// Zooming magnifies the picture and leaves the eye where it is, so that no part ever lies behind it.
// Places in the picture are measured from its centre, in units of its height.

const FILL = 0.88; // the share of the picture that the whole scene fills
const LEAST_ZOOM = 0.5;
const MOST_ZOOM = 200;

class Orbit {
  constructor(points, up) {
    const { low, high } = bounds(points);
    this.points = points;
    this.up = up;
    this.centre = times(plus(low, high), 0.5);
    this.reach = points.reduce((most, point) => Math.max(most, norm(minus(point, this.centre))), 0);
    this.distance = Math.max(norm(this.centre), 1.3 * this.reach);
    this.reset();
  }

  reset() {
    this.ahead = unit(this.centre);
    this.right = unit(cross(vector(0, 1, 0), this.ahead));
    this.zoom = 1;
    // Until the user zooms or moves the view, it keeps the whole scene in the picture. Then it turns about a pivot.
    this.pivot = null;
  }

  turn(across, down) {
    this.ahead = turned(this.ahead, this.up, -across);
    this.right = turned(this.right, this.up, -across);
    this.ahead = turned(this.ahead, this.right, -down);
  }

  // Makes `point` the pivot without changing the picture.
  holdOn(point, aspect) {
    const lens = this.lens(aspect);
    const seen = lens.see(point);
    this.pivot = { point, place: lens.project(seen), scale: lens.focal / seen.z };
  }

  magnify(factor) {
    const zoom = clamp(this.zoom * factor, LEAST_ZOOM, MOST_ZOOM);
    this.pivot.scale *= zoom / this.zoom;
    this.zoom = zoom;
  }

  movePivot(across, down) {
    this.pivot.place.x += across;
    this.pivot.place.y += down;
  }

  // Returns the Lens for a picture whose width over its height is `aspect`.
  lens(aspect) {
    // Seen from the side, a deep scene would need a wide lens, which skews it. So the eye backs off as it turns.
    const distance = this.distance + 2 * this.reach * norm(minus(this.ahead, unit(this.centre)));
    const lens = new Lens(minus(this.centre, times(this.ahead, distance)), this.right, this.ahead);
    if (this.pivot) {
      const seen = lens.see(this.pivot.point);
      lens.aim(this.pivot.scale * seen.z, lens.project(seen), this.pivot.place);
    } else {
      const { low, high } = bounds(this.points.map((point) => lens.project(lens.see(point))));
      const focal = FILL * Math.min(aspect / (high.x - low.x), 1 / (high.y - low.y));
      lens.aim(focal, times(plus(low, high), 0.5), { x: 0, y: 0 });
    }
    return lens;
  }
}

// A pinhole camera. It starts with a focal length of 1, and its axis in the centre of the picture.
class Lens {
  constructor(eye, right, ahead) {
    this.eye = eye;
    this.right = right;
    this.down = cross(ahead, right);
    this.ahead = ahead;
    this.focal = 1;
    this.shift = { x: 0, y: 0 };
  }

  // Sets the focal length, and shifts the picture so that what a new lens shows at `from` comes to lie at `to`.
  aim(focal, from, to) {
    this.focal = focal;
    this.shift = { x: to.x - focal * from.x, y: to.y - focal * from.y };
  }

  // Takes a point of the scene to the eye's frame.
  see(point) {
    const ray = minus(point, this.eye);
    return vector(dot(this.right, ray), dot(this.down, ray), dot(this.ahead, ray));
  }

  // Takes a point of the eye's frame to its place in the picture. Its z stays the depth.
  project({ x, y, z }) {
    return vector((this.focal * x) / z + this.shift.x, (this.focal * y) / z + this.shift.y, z);
  }

  // Returns the point of the scene that lies at a place in the picture, at a given depth.
  pointAt(place, depth) {
    const across = times(this.right, (place.x - this.shift.x) / this.focal);
    const down = times(this.down, (place.y - this.shift.y) / this.focal);
    return plus(this.eye, times(plus(this.ahead, plus(across, down)), depth));
  }
}
