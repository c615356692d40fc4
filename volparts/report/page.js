// The filters and the pages of the report.

const PHOTOS_PER_PAGE = 24;
const MOST_OPEN_FAILURES = 5;
const FILTERS = ["volume", "kind", "least", "name"]; // the ids of their inputs, and their keys in the address

const { photos, volumes, failures } = JSON.parse(byId("data").textContent);
const plainNames = new Map(photos.map((photo) => [photo, plain(photo.file)]));
let page = 0;
let cards = new Map(); // of the photos on this page

function byId(id) {
  return document.getElementById(id);
}

// Returns a text without its accents and capitals.
function plain(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
}

// Returns the photos that pass the filters, each with its parts that do.
function filtered() {
  const volume = byId("volume").value;
  const kind = byId("kind").value;
  const leastProbability = Number(byId("least").value);
  const name = plain(byId("name").value);
  const passes = (part) =>
    part.probability >= leastProbability &&
    (!volume || part.volume === volume) &&
    (!kind || part.approximate === (kind === "approximate"));
  const needsParts = volume || kind || leastProbability;
  return photos
    .filter((photo) => plainNames.get(photo).includes(name))
    .map((photo) => ({ photo, parts: photo.parts.filter(passes) }))
    .filter(({ parts }) => parts.length || !needsParts);
}

function filteredFailures() {
  const name = plain(byId("name").value);
  return failures.filter(([file]) => plain(file).includes(name));
}

function showFailures() {
  const failed = filteredFailures();
  const details = byId("failures");
  const list = new DocumentFragment();
  for (const [file, cause] of failed) list.append(element("dt", {}, ...breakable(file)), element("dd", {}, cause));
  details.hidden = !failed.length;
  details.open = failed.length <= MOST_OPEN_FAILURES;
  details.querySelector("summary").textContent = `${failed.length} failed`;
  details.querySelector("dl").replaceChildren(list);
}

function showCounts(found, pages) {
  const parts = found.flatMap((entry) => entry.parts);
  const approximate = parts.filter((part) => part.approximate).length;
  const failed = filteredFailures().length;
  let counts = `${found.length} of ${photos.length} photos, ${parts.length} parts`;
  if (approximate) counts += ` (${approximate} approximate)`;
  if (failed) counts += `, ${failed} failed`;
  byId("count").textContent = `${counts}; page ${page + 1} of ${pages}`;
  byId("page").textContent = `Page ${page + 1} of ${pages}`;
  byId("shown").value = Number(byId("least").value).toFixed(2);
  // A button that is truly disabled would drop the keyboard's focus.
  for (const button of document.querySelectorAll(".previous")) button.ariaDisabled = page === 0;
  for (const button of document.querySelectorAll(".next")) button.ariaDisabled = page === pages - 1;
}

// A photo that stays on the page keeps its card, so that its view is neither drawn again nor turned back.
function showCards(entries) {
  const before = cards;
  cards = new Map();
  for (const { photo, parts } of entries) {
    const card = before.get(photo) ?? new Card(photo, volumes);
    card.show(parts);
    cards.set(photo, card);
  }
  for (const [photo, card] of before) {
    if (!cards.has(photo)) card.close();
  }
  const main = document.querySelector("main");
  const articles = [...cards.values()].map((card) => card.article);
  if (!sameItems(articles, [...main.children])) main.replaceChildren(...articles);
}

function show(wantedPage) {
  const found = filtered();
  const pages = Math.max(Math.ceil(found.length / PHOTOS_PER_PAGE), 1);
  page = clamp(wantedPage, 0, pages - 1);
  showCounts(found, pages);
  showCards(found.slice(page * PHOTOS_PER_PAGE, (page + 1) * PHOTOS_PER_PAGE));
}

// The address holds the filters and the page, so that Back, a reload and a bookmark bring them back.
function remember() {
  const state = new URLSearchParams(FILTERS.map((id) => [id, byId(id).value]));
  state.set("page", page + 1);
  history.replaceState(null, "", `#${state}`);
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const id of FILTERS) byId(id).value = state.get(id) ?? byId(id).defaultValue ?? "";
  showFailures();
  show((parseInt(state.get("page")) || 1) - 1);
}

function goTo(wantedPage) {
  show(wantedPage);
  remember();
  scrollTo(0, 0);
}

function turnPage(event, step) {
  if (event.currentTarget.ariaDisabled !== "true") goTo(page + step);
}

function start() {
  for (const name of Object.keys(volumes).sort()) byId("volume").append(element("option", { value: name }, name));
  byId("volume").onchange = () => goTo(0);
  byId("kind").onchange = () => goTo(0);
  byId("name").oninput = () => {
    showFailures();
    goTo(0);
  };
  // Browsers limit how often the address may change, so it waits until the slider is let go.
  byId("least").oninput = () => show(0);
  byId("least").onchange = () => goTo(0);
  for (const button of document.querySelectorAll(".previous")) button.onclick = (event) => turnPage(event, -1);
  for (const button of document.querySelectorAll(".next")) button.onclick = (event) => turnPage(event, 1);
  addEventListener("hashchange", restore);

  const header = document.querySelector("header");
  const noteHeight = () => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`);
  new ResizeObserver(noteHeight).observe(header);
  restore();
}

start();
