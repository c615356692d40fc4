"use strict";
// A scene's 3-D view. It keeps a depth for each pixel, because parts that touch cannot be sorted back to front.
const WIDTH = 560, HEIGHT = 480;
const minus = (a, b) => a.map((value, i) => value - b[i]);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
const unit = (a) => a.map((value) => value / Math.hypot(...a));

function turned(vector, axis, angle) {
  const [cos, sin, across] = [Math.cos(angle), Math.sin(angle), cross(axis, vector)];
  return vector.map((value, i) => value * cos + across[i] * sin + axis[i] * dot(axis, vector) * (1 - cos));
}

// From the unit volume to the camera's frame, as Primitives.place does.
function place({ size, taper, bend, rotation, translation }, [u, v, w]) {
  const shrink = 1 - (taper * (w + 1)) / 2;
  let point = [(u * shrink * size[0]) / 2, (v * shrink * size[1]) / 2, (w * size[2]) / 2];
  if (bend) {
    const radius = size[2] / bend, arm = radius - point[0], angle = point[2] / radius;
    point = [radius - arm * Math.cos(angle), point[1], arm * Math.sin(angle)];
  }
  return translation.map((shift, i) => shift + dot(rotation.slice(3 * i), point));
}

// Calls `paint` for each pixel of a triangle that is nearer than what was there. Corners are x, y and 1 / depth.
function rasterize([a, b, c], nearness, paint) {
  const area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
  const span = (i, limit) => [Math.max(Math.ceil(Math.min(a[i], b[i], c[i])), 0), Math.min(Math.max(a[i], b[i], c[i]), limit - 1)];
  const [[left, right], [top, bottom]] = [span(0, WIDTH), span(1, HEIGHT)];
  for (let y = top; y <= bottom; y++) {
    for (let x = left; x <= right; x++) {
      const u = ((x - a[0]) * (c[1] - a[1]) - (y - a[1]) * (c[0] - a[0])) / area;
      const v = ((b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0])) / area;
      const near = a[2] + u * (b[2] - a[2]) + v * (c[2] - a[2]), pixel = y * WIDTH + x;
      if (u > -1e-6 && v > -1e-6 && u + v < 1 + 1e-6 && near > nearness[pixel]) {
        nearness[pixel] = near;
        paint(pixel);
      }
    }
  }
}

// It starts from the photo's own viewpoint, and turns about the vertical through the middle of the parts.
class Viewer {
  constructor(canvas, parts, volumes, ground) {
    Object.assign(this, { parts, volumes, ground, marked: -1 });
    this.pen = Object.assign(canvas, { width: WIDTH, height: HEIGHT }).getContext("2d", { willReadFrequently: true });
    this.meshes = parts.map((part) => volumes[part.volume].vertices.map((vertex) => place(part, vertex)));
    const points = this.meshes.flat(), along = (i) => points.map((point) => point[i]);
    this.centre = [0, 1, 2].map((i) => (along(i).reduce((a, b) => Math.min(a, b)) + along(i).reduce((a, b) => Math.max(a, b))) / 2);
    const reach = points.reduce((most, point) => Math.max(most, Math.hypot(...minus(point, this.centre))), 0);
    this.distance = Math.max(Math.hypot(...this.centre), 1.5 * reach);
    this.focal = (0.48 * HEIGHT * Math.sqrt(this.distance ** 2 - reach ** 2)) / reach;
    this.up = ground ? ground.pose.map((row) => row[2]) : [0, -1, 0];
    this.reset();
  }

  reset() {
    const ahead = unit(this.centre), right = unit(cross([0, 1, 0], ahead));
    this.axes = [right, cross(ahead, right), ahead];
    this.draw();
  }

  turn(across, down) {
    this.axes = this.axes.map((axis) => turned(axis, this.up, -across / 100));
    this.axes = this.axes.map((axis) => turned(axis, this.axes[0], -down / 100));
    this.draw();
  }

  // Lights up one part, or with -1 none.
  mark(index) {
    if (index === this.marked) return;
    this.marked = index;
    this.draw();
  }

  // The index of the part at a point of the picture, given as shares of its width and height.
  partAt(x, y) {
    return x >= 0 && x < 1 ? (this.owners[Math.floor(y * HEIGHT) * WIDTH + Math.floor(x * WIDTH)] ?? -1) : -1;
  }

  seen(point) {
    const [x, y, z] = this.axes.map((axis) => dot(axis, minus(point, this.centre)));
    return [x, y, z + this.distance];
  }

  project([x, y, z]) {
    return [WIDTH / 2 + (this.focal * x) / z, HEIGHT / 2 + (this.focal * y) / z, 1 / z];
  }

  draw() {
    const picture = this.pen.createImageData(WIDTH, HEIGHT), pixels = new Uint32Array(picture.data.buffer);
    const nearness = new Float32Array(pixels.length), owners = (this.owners = new Int16Array(pixels.length).fill(-1));
    const packed = (colour) => new Uint32Array(Uint8ClampedArray.of(...colour, 255).buffer)[0];
    this.parts.forEach((part, index) => {
      const seen = this.meshes[index].map((point) => this.seen(point)), { triangles, colour } = this.volumes[part.volume];
      const dimmed = this.marked >= 0 && this.marked !== index;
      for (const triangle of triangles) {
        const [a, b, c] = triangle.map((vertex) => seen[vertex]), normal = cross(minus(b, a), minus(c, a));
        if (dot(normal, a) >= 0) continue;
        const light = 0.62 + 0.38 * dot(unit(normal), [-0.4, -0.6, -0.69]);
        const paint = packed(colour.map((value) => light * (dimmed ? 110 + value / 5 : value)));
        rasterize([a, b, c].map((corner) => this.project(corner)), nearness, (pixel) => {
          pixels[pixel] = paint;
          owners[pixel] = index;
        });
      }
    });
    const ink = packed([20, 20, 20]), middles = this.parts.map(() => [0, 0, 0]);
    owners.forEach((owner, pixel) => {
      if (owner < 0) return;
      if ([1, -1, WIDTH, -WIDTH].some((step) => owners[pixel + step] !== owner)) pixels[pixel] = ink;
      middles[owner][0] += pixel % WIDTH;
      middles[owner][1] += pixel / WIDTH;
      middles[owner][2] += 1;
    });
    this.pen.putImageData(picture, 0, 0);
    if (this.ground) this.drawGround();
    middles.forEach(([x, y, count], index) => count && this.drawNumber(this.parts[index].id, x / count, y / count));
  }

  drawGround() {
    const { pen, ground: { pose, reach } } = this, steps = [...Array(9).keys()].map((step) => reach * (step / 4 - 1));
    const grid = steps.map((x) => steps.map((y) => this.seen(pose.map((row) => row[0] * x + row[1] * y + row[3]))));
    pen.save();
    Object.assign(pen, { globalCompositeOperation: "destination-over", strokeStyle: "#888", lineWidth: 1 });
    for (const line of [...grid, ...grid.map((_, i) => grid.map((row) => row[i]))]) {
      pen.beginPath();
      for (const point of line.filter(([, , z]) => z > this.distance / 20)) pen.lineTo(...this.project(point).slice(0, 2));
      pen.stroke();
    }
    pen.restore();
  }

  drawNumber(id, x, y) {
    Object.assign(this.pen, { font: "bold 26px sans-serif", textAlign: "center", textBaseline: "middle" });
    Object.assign(this.pen, { strokeStyle: "#000", fillStyle: "#fff", lineWidth: 4 });
    this.pen.strokeText(id, x, y);
    this.pen.fillText(id, x, y);
  }
}
