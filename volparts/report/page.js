"use strict";
const PAGE = 24; // photos in the document at once
const $ = (id) => document.getElementById(id);
const { photos, volumes, failures } = JSON.parse($("data").textContent);
let page = 0;

// Children are appended as nodes or as text, so that no name is ever read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));
const colour = (volume, light = 1) => `rgb(${volumes[volume].colour.map((value) => value * light)})`;
const minus = (a, b) => a.map((value, i) => value - b[i]);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);

// From the unit volume to the camera's frame, as Solids.place does.
function place({ size, taper, bend, rotation, translation }, [u, v, w]) {
  const shrink = 1 - (taper * (w + 1)) / 2;
  let point = [(u * shrink * size[0]) / 2, (v * shrink * size[1]) / 2, (w * size[2]) / 2];
  if (bend) {
    const radius = size[2] / bend, arm = radius - point[0], angle = point[2] / radius;
    point = [radius - arm * Math.cos(angle), point[1], arm * Math.sin(angle)];
  }
  return translation.map((shift, i) => shift + dot(rotation.slice(3 * i), point));
}

// It starts from the photo's own viewpoint, and turns about the middle of the parts.
function viewer(parts) {
  const canvas = element("canvas", { width: 560, height: 480, tabIndex: 0, title: "Drag or use the arrow keys to turn; double-click to reset" });
  const meshes = parts.map((part) => volumes[part.volume].vertices.map((vertex) => place(part, vertex)));
  const points = meshes.flat();
  const centre = [0, 1, 2].map((i) => points.reduce((sum, point) => sum + point[i], 0) / points.length);
  const reach = points.reduce((most, point) => Math.max(most, Math.hypot(...minus(point, centre))), 0);
  const distance = Math.max(Math.hypot(...centre), 1.5 * reach), focal = (230 * Math.sqrt(distance ** 2 - reach ** 2)) / reach;
  const home = [-Math.atan2(centre[0], centre[2]), Math.atan2(centre[1], Math.hypot(centre[0], centre[2]))];
  let [yaw, pitch] = home;

  function draw() {
    const [cy, sy, cp, sp] = [Math.cos(yaw), Math.sin(yaw), Math.cos(pitch), Math.sin(pitch)];
    const facets = parts.flatMap((part, index) => {
      const seen = meshes[index].map((point) => {
        const [x, y, z] = minus(point, centre), depth = cy * z - sy * x;
        return [cy * x + sy * z, cp * y - sp * depth, sp * y + cp * depth + distance];
      });
      return volumes[part.volume].triangles.flatMap((triangle) => {
        const [a, b, c] = triangle.map((vertex) => seen[vertex]), normal = cross(minus(b, a), minus(c, a));
        const light = 0.62 + (0.38 * dot(normal, [-0.4, -0.6, -0.69])) / Math.hypot(...normal);
        return dot(normal, a) < 0 ? [{ corners: [a, b, c], depth: a[2] + b[2] + c[2], paint: colour(part.volume, light) }] : [];
      });
    });
    const pen = canvas.getContext("2d");
    pen.clearRect(0, 0, canvas.width, canvas.height);
    pen.lineJoin = "round";
    for (const { corners, paint } of facets.sort((a, b) => b.depth - a.depth)) {
      pen.beginPath();
      for (const [x, y, z] of corners) pen.lineTo(canvas.width / 2 + (focal * x) / z, canvas.height / 2 + (focal * y) / z);
      pen.closePath();
      pen.fillStyle = pen.strokeStyle = paint;
      pen.fill();
      pen.stroke();
    }
  }
  function turn(across, down) {
    yaw -= across / 100;
    pitch += down / 100;
    draw();
  }
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = (event) => event.buttons && turn(event.movementX, event.movementY);
  canvas.ondblclick = () => (([yaw, pitch] = home), draw());
  canvas.onkeydown = (event) => {
    const step = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] }[event.key];
    if (step) event.preventDefault(), turn(...step);
  };
  draw();
  return canvas;
}

function card({ photo, parts }) {
  const views = element("div", { className: "views" });
  if (photo.overlay) {
    views.append(element("a", { href: photo.overlay }, element("img", { src: photo.overlay, loading: "lazy", alt: "The photo with its parts" })));
  }
  if (parts.length) views.append(viewer(parts));
  const rows = parts.map((part) => {
    const shape = ["taper", "bend"].filter((name) => part[name]).map((name) => `${name} ${part[name].toFixed(2)}`);
    const name = [element("i", { style: `background: ${colour(part.volume)}` }), part.volume];
    const size = part.size.map((side) => side.toPrecision(3)).join(" × ");
    return row("td", [photo.parts.indexOf(part), name, part.probability.toFixed(2), size, shape.join(", "), part.object]);
  });
  const heading = row("th", ["Id", "Volume", "Probability", `Size (${photo.units})`, "Shape", "Object"]);
  const table = parts.length ? element("table", {}, heading, ...rows) : element("p", {}, "No parts");
  return element("article", {}, element("h2", {}, photo.file), views, table);
}

function show(wanted) {
  const volume = $("volume").value, least = Number($("least").value), name = $("name").value.toLowerCase();
  const fits = (part) => part.probability >= least && (!volume || part.volume === volume);
  const found = photos
    .filter((photo) => photo.file.toLowerCase().includes(name))
    .map((photo) => ({ photo, parts: photo.parts.filter(fits) }))
    .filter(({ parts }) => parts.length || (!volume && !least));
  const pages = Math.max(Math.ceil(found.length / PAGE), 1);
  page = wanted;
  $("shown").value = least.toFixed(2);
  $("previous").disabled = page === 0;
  $("next").disabled = page === pages - 1;
  const parts = found.reduce((sum, own) => sum + own.parts.length, 0);
  $("count").textContent = `${found.length} of ${photos.length} photos, ${parts} parts; page ${page + 1} of ${pages}`;
  document.querySelector("main").replaceChildren(...found.slice(page * PAGE, (page + 1) * PAGE).map(card));
  scrollTo(0, 0);
}

$("volume").append(...Object.keys(volumes).sort().map((name) => element("option", { value: name }, name)));
for (const id of ["volume", "least", "name"]) $(id).oninput = $(id).onchange = () => show(0);
$("previous").onclick = () => show(page - 1);
$("next").onclick = () => show(page + 1);
Object.assign($("failures"), { hidden: !failures.length, open: failures.length <= 5 });
$("failures").querySelector("summary").textContent = `${failures.length} failed`;
$("failures").querySelector("table").append(...failures.map((failure) => row("td", failure)));
show(0);
