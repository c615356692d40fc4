// Points and directions in the photo's camera frame, as {x, y, z}.

function vector(x, y, z) {
  return { x, y, z };
}

function plus(a, b) {
  return vector(a.x + b.x, a.y + b.y, a.z + b.z);
}

function minus(a, b) {
  return vector(a.x - b.x, a.y - b.y, a.z - b.z);
}

function times(a, factor) {
  return vector(a.x * factor, a.y * factor, a.z * factor);
}

function dot(a, b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

function cross(a, b) {
  return vector(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

function norm(a) {
  return Math.sqrt(dot(a, a));
}

function unit(a) {
  return times(a, 1 / norm(a));
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

// Turns a direction about a unit axis, by Rodrigues' formula.
function turned(direction, axis, angle) {
  const along = times(axis, dot(axis, direction));
  const inPlane = times(minus(direction, along), Math.cos(angle));
  const across = times(cross(axis, direction), Math.sin(angle));
  return plus(along, plus(inPlane, across));
}

// Returns the lowest and the highest corner of the box that holds some points.
function bounds(points) {
  const low = vector(Infinity, Infinity, Infinity);
  const high = vector(-Infinity, -Infinity, -Infinity);
  for (const point of points) {
    for (const axis of ["x", "y", "z"]) {
      low[axis] = Math.min(low[axis], point[axis]);
      high[axis] = Math.max(high[axis], point[axis]);
    }
  }
  return { low, high };
}

// Takes a point from the frame of a part or of the ground to the camera's. The rotation is given row by row.
function posed({ rotation, translation }, point) {
  const along = (first) => rotation[first] * point.x + rotation[first + 1] * point.y + rotation[first + 2] * point.z;
  return plus(vector(along(0), along(3), along(6)), vector(...translation));
}

// Takes a vertex of the unit volume to the camera's frame, as Primitives.place does.
function placed(part, [u, v, w]) {
  const [width, depth, length] = part.size;
  const shrink = 1 - (part.taper * (w + 1)) / 2;
  const point = vector((u * shrink * width) / 2, (v * shrink * depth) / 2, (w * length) / 2);
  if (!part.bend) return posed(part, point);
  const radius = length / part.bend;
  const arm = radius - point.x;
  const angle = point.z / radius;
  return posed(part, vector(radius - arm * Math.cos(angle), point.y, arm * Math.sin(angle)));
}
