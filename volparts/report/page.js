const PAGE = 24; // photos in the document at once
const FILTERS = ["volume", "least", "name"];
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
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
const rounded = (probability) => probability.toFixed(2);

// A view that turns, and lights up together with the table's rows.
function view(photo, parts, rows) {
  const canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: `3-D view of ${photo.file}. Arrow keys turn it, and Home resets it.` });
  const viewer = new Viewer(canvas, parts, volumes, photo.ground);
  function mark(index) {
    viewer.mark(index);
    rows.forEach((line, number) => line.classList.toggle("marked", number === index));
  }
  rows.forEach((line, index) => {
    line.tabIndex = 0;
    line.onpointerenter = line.onfocus = () => mark(index);
    line.onpointerleave = line.onblur = () => mark(-1);
  });
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = (event) => {
    if (event.buttons) viewer.turn(event.movementX, event.movementY);
    else mark(viewer.partAt(event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight));
  };
  canvas.onpointerleave = () => mark(-1);
  canvas.ondblclick = () => viewer.reset();
  canvas.onkeydown = (event) => {
    const step = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] }[event.key];
    if (!step && event.key !== "Home") return;
    event.preventDefault();
    if (step) viewer.turn(...step);
    else viewer.reset();
  };
  const reset = element("button", { onclick: () => viewer.reset(), ariaLabel: `Reset the view of ${photo.file}` }, "Reset");
  return element("figure", {}, canvas, element("figcaption", {}, "Drag or use the arrow keys to turn ", reset));
}

function card({ photo, parts }) {
  const rows = parts.map((part) => {
    const shape = ["taper", "bend"].filter((name) => part[name]).map((name) => `, ${name} ${part[name].toFixed(2)}`);
    const name = [element("i", { style: `background: rgb(${volumes[part.volume].colour})` }), part.volume];
    const size = part.size.map((side) => side.toPrecision(3)).join(" × ") + shape.join("");
    return row("td", [part.id, name, rounded(part.probability), size, part.object, part.support]);
  });
  const views = element("div", { className: "views" });
  if (photo.overlay) {
    const picture = element("img", { src: photo.overlay, loading: "lazy", alt: `${photo.file} with its parts` });
    views.append(element("a", { href: photo.overlay }, picture));
  }
  if (parts.length) views.append(view(photo, parts, rows));
  const heading = row("th", ["Id", "Volume", "Probability", `Size (${photo.units})`, "Object", "Support"]);
  const table = parts.length ? element("table", {}, heading, ...rows) : element("p", {}, "No parts");
  return element("article", {}, element("h2", {}, photo.file), views, table);
}

function show(wanted) {
  const volume = $("volume").value, least = Number($("least").value), name = plain($("name").value);
  const fits = (part) => Number(rounded(part.probability)) >= least && (!volume || part.volume === volume);
  const found = photos
    .filter((photo) => plain(photo.file).includes(name))
    .map((photo) => ({ photo, parts: photo.parts.filter(fits) }))
    .filter(({ parts }) => parts.length || (!volume && !least));
  const failed = failures.filter(([file]) => plain(file).includes(name));
  const pages = Math.max(Math.ceil(found.length / PAGE), 1), parts = found.reduce((sum, entry) => sum + entry.parts.length, 0);
  page = Math.min(Math.max(wanted, 0), pages - 1);

  $("shown").value = rounded(least);
  // A button that is truly disabled would drop the keyboard's focus.
  $("previous").ariaDisabled = page === 0;
  $("next").ariaDisabled = page === pages - 1;
  const counts = [`${found.length} of ${photos.length} photos`, `${parts} parts`, ...(failed.length ? [`${failed.length} failed`] : [])];
  $("count").textContent = `${counts.join(", ")}; page ${page + 1} of ${pages}`;
  Object.assign($("failures"), { hidden: !failed.length, open: failed.length <= 5 });
  $("failures").querySelector("summary").textContent = `${failed.length} failed`;
  $("failures").querySelector("table").replaceChildren(...failed.map((failure) => row("td", failure)));
  document.querySelector("main").replaceChildren(...found.slice(page * PAGE, (page + 1) * PAGE).map(card));
}

// The address holds the filters and the page, so that Back, a reload and a bookmark bring them back.
function go(wanted) {
  show(wanted);
  history.replaceState(null, "", `#${new URLSearchParams([...FILTERS.map((id) => [id, $(id).value]), ["page", page + 1]])}`);
  scrollTo(0, 0);
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const id of FILTERS) $(id).value = state.get(id) ?? $(id).defaultValue ?? "";
  show((parseInt(state.get("page")) || 1) - 1);
}

$("volume").append(...Object.keys(volumes).sort().map((name) => element("option", { value: name }, name)));
$("volume").onchange = $("least").oninput = $("name").oninput = () => go(0);
$("previous").onclick = () => go(page - 1);
$("next").onclick = () => go(page + 1);
onhashchange = restore;
// What takes the focus must not come to lie under the header.
new ResizeObserver(([{ target }]) => document.documentElement.style.setProperty("--header", `${target.offsetHeight}px`)).observe(document.querySelector("header"));
restore();
