// Which solid each pixel shows. It keeps a depth for each, because parts that touch cannot be sorted back to front.

const NOTHING = -1;
const LIGHT = vector(-0.4, -0.6, -0.69);

class Raster {
  constructor(width, height) {
    this.width = width;
    this.height = height;
    this.owners = new Int16Array(width * height).fill(NOTHING);
    this.nearness = new Float32Array(width * height); // 1 / depth, which is linear across a triangle
    this.brightness = new Float32Array(width * height);
  }

  // Takes a place in the picture, as a Lens gives it, to pixels.
  toPixels(place) {
    return vector(this.width / 2 + place.x * this.height, this.height / 2 + place.y * this.height, 1 / place.z);
  }

  // Returns the index of the pixel at a place in the picture, or -1 if there is none.
  pixelAt(place) {
    const { x, y } = this.toPixels(place);
    if (x < 0 || y < 0 || x >= this.width || y >= this.height) return -1;
    return Math.floor(y) * this.width + Math.floor(x);
  }

  addSolid(owner, solid, lens) {
    const seen = solid.points.map((point) => lens.see(point));
    const corners = seen.map((point) => this.toPixels(lens.project(point)));
    for (const [a, b, c] of solid.triangles) {
      const normal = cross(minus(seen[b], seen[a]), minus(seen[c], seen[a]));
      const facesTheEye = dot(normal, seen[a]) < 0;
      if (facesTheEye) {
        this.addTriangle(owner, corners[a], corners[b], corners[c], 0.62 + 0.38 * dot(unit(normal), LIGHT));
      }
    }
  }

  addTriangle(owner, a, b, c, brightness) {
    const area = (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
    const left = Math.max(Math.ceil(Math.min(a.x, b.x, c.x)), 0);
    const right = Math.min(Math.max(a.x, b.x, c.x), this.width - 1);
    const top = Math.max(Math.ceil(Math.min(a.y, b.y, c.y)), 0);
    const bottom = Math.min(Math.max(a.y, b.y, c.y), this.height - 1);
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const towardsB = ((x - a.x) * (c.y - a.y) - (y - a.y) * (c.x - a.x)) / area;
        const towardsC = ((b.x - a.x) * (y - a.y) - (b.y - a.y) * (x - a.x)) / area;
        const inside = towardsB > -1e-6 && towardsC > -1e-6 && towardsB + towardsC < 1 + 1e-6;
        const nearness = a.z + towardsB * (b.z - a.z) + towardsC * (c.z - a.z);
        const pixel = y * this.width + x;
        if (inside && nearness > this.nearness[pixel]) {
          this.nearness[pixel] = nearness;
          this.owners[pixel] = owner;
          this.brightness[pixel] = brightness;
        }
      }
    }
  }

  isOutline(pixel) {
    const { owners, width } = this;
    const owner = owners[pixel];
    const sideways = owners[pixel - 1] !== owner || owners[pixel + 1] !== owner;
    return sideways || owners[pixel - width] !== owner || owners[pixel + width] !== owner;
  }

  // Returns a Map from each owner in view to the pixel that lies farthest inside it, as {x, y, room}.
  // The centroid would not do, since it may lie on a solid in front. `room` is the distance to the outline.
  innermostPixels() {
    const { owners, width, height } = this;
    const room = new Uint16Array(owners.length);
    // Two sweeps give each pixel's distance along rows and columns. Outlines and the picture's rim stay at 0.
    for (let y = 1; y < height - 1; y++) {
      for (let pixel = y * width + 1; pixel < (y + 1) * width - 1; pixel++) {
        if (owners[pixel] !== NOTHING && !this.isOutline(pixel)) {
          room[pixel] = 1 + Math.min(room[pixel - 1], room[pixel - width]);
        }
      }
    }
    const innermost = new Map();
    for (let pixel = owners.length - 1; pixel >= 0; pixel--) {
      if (owners[pixel] === NOTHING) continue;
      if (room[pixel]) room[pixel] = Math.min(room[pixel], 1 + room[pixel + 1], 1 + room[pixel + width]);
      if (room[pixel] > (innermost.get(owners[pixel])?.room ?? -1)) {
        innermost.set(owners[pixel], { x: pixel % width, y: Math.floor(pixel / width), room: room[pixel] });
      }
    }
    return innermost;
  }
}
