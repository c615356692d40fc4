// One photo in the report: its overlay, its 3-D view and the table of its parts.

const MOST_ROWS = 12; // until the user asks for all

// Children are appended as nodes or as text, so that no name is ever read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Returns a file's name as nodes that may break after a slash, an underscore or a dot, and so not in mid-word.
function breakable(name) {
  return name.split(/(?<=[/\\_.])/).flatMap((piece) => [piece, element("wbr")]);
}

function sameItems(some, others) {
  return some.length === others.length && some.every((item, index) => item === others[index]);
}

class Card {
  constructor(photo, volumes) {
    this.photo = photo;
    this.parts = []; // those that pass the filters
    this.rows = new Map(); // of the parts that have been listed
    this.pointedAt = null;
    this.chosen = null;
    this.listsAll = false;
    this.viewer = null;

    const views = element("div", { className: "views" });
    this.article = element("article", {}, element("h2", {}, ...breakable(photo.file)), views);
    this.article.classList.toggle("crowded", photo.parts.length > MOST_ROWS);
    if (photo.overlay) {
      const picture = element("img", { src: photo.overlay, loading: "lazy", alt: `${photo.file} with its parts` });
      views.append(element("a", { href: photo.overlay }, picture));
    }
    if (photo.parts.length) {
      views.append(this.makeView(volumes));
      this.article.append(...this.makeTable());
    }
    if (photo.unscaled_ids.length) {
      const ids = photo.unscaled_ids.join(", ");
      this.article.append(element("p", {}, `Only on the overlay, since they got no metres: ${ids}`));
    } else if (!photo.parts.length) {
      this.article.append(element("p", {}, "No parts"));
    }
  }

  makeView(volumes) {
    const { file } = this.photo;
    const ariaLabel = `3-D view of ${file}. Arrow keys turn it, plus and minus zoom, and Home resets it.`;
    const canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel });
    this.viewer = new Viewer(canvas, this.photo, volumes);
    const controls = new Controls(canvas, this.viewer, this);
    const buttons = [
      element("button", { onclick: () => controls.zoomIn(), ariaLabel: `Zoom in on ${file}` }, "+"),
      element("button", { onclick: () => controls.zoomOut(), ariaLabel: `Zoom out of ${file}` }, "−"),
      element("button", { onclick: () => controls.reset(), ariaLabel: `Reset the view of ${file}` }, "Reset"),
    ];
    return element("figure", {}, canvas, element("figcaption", {}, ...buttons));
  }

  makeTable() {
    const titles = ["Id", "Volume", "Probability", `Size (${this.photo.units})`, "Object", "Support"];
    this.hasNames = this.photo.parts.some((part) => part.name);
    if (this.hasNames) titles.splice(1, 0, "Name");
    const heading = element("tr", {}, ...titles.map((title) => element("th", {}, title)));
    this.body = element("tbody");
    this.more = element("button", { className: "more" });
    this.more.onclick = () => {
      this.listsAll = !this.listsAll;
      this.list();
    };
    const table = element("table", {}, element("thead", {}, heading), this.body);
    return [element("div", { className: "parts" }, table), this.more];
  }

  makeRow(part) {
    const swatch = element("i", { style: `background: rgb(${part.colour})` });
    const row = element(
      "tr",
      { tabIndex: 0, className: part.approximate ? "approximate" : "" },
      element("td", {}, numberOf(part)),
      ...(this.hasNames ? [element("td", {}, part.name)] : []),
      element("td", {}, swatch, part.approximate ? `approximate ${part.volume}` : part.volume),
      element("td", {}, part.probability_text),
      element("td", {}, part.size_text),
      element("td", {}, part.object),
      element("td", {}, part.support),
    );
    row.onpointerenter = () => this.pointAt(part);
    row.onpointerleave = () => this.pointAt(null);
    row.onfocus = () => this.pointAt(part);
    row.onblur = () => this.pointAt(null);
    row.onclick = () => this.choose(part);
    row.onkeydown = (event) => {
      if (event.key === "Enter") this.choose(part);
    };
    return row;
  }

  close() {
    this.viewer?.close();
  }

  // Shows only these parts. If they are the same as before, nothing is done.
  show(parts) {
    if (sameItems(parts, this.parts)) return;
    this.parts = parts;
    this.pointedAt = null;
    this.viewer.show(parts);
    this.choose(parts.includes(this.chosen) ? this.chosen : null);
  }

  // A part that is pointed at lights up for so long.
  pointAt(part) {
    this.pointedAt = part;
    this.light();
  }

  // A chosen part stays lit, has a row however long the table is, and is what the buttons zoom to.
  choose(part) {
    this.chosen = part;
    this.list();
    this.light();
  }

  light() {
    const lit = this.pointedAt ?? this.chosen;
    this.viewer.mark(lit);
    for (const [part, row] of this.rows) row.classList.toggle("marked", part === lit);
  }

  list() {
    const namedFirst = [...this.parts].sort((a, b) => a.approximate - b.approximate);
    const listed = this.listsAll ? namedFirst : namedFirst.slice(0, MOST_ROWS);
    if (this.chosen && !listed.includes(this.chosen)) listed.unshift(this.chosen);
    for (const part of listed) {
      if (!this.rows.has(part)) this.rows.set(part, this.makeRow(part));
    }
    const rows = listed.map((part) => this.rows.get(part));
    // A row that was put back would lose the keyboard's focus.
    if (!sameItems(rows, [...this.body.children])) this.body.replaceChildren(...rows);
    this.more.hidden = this.parts.length <= MOST_ROWS;
    this.more.textContent = this.listsAll ? "List fewer parts" : `List all ${this.parts.length} parts`;
  }
}
