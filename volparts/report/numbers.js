// The parts' numbers in a 3-D view. Each lies on its own solid, or on the background with a line to it.
// One that has no such place is left out, until the view is zoomed or its part is chosen.

const FONT_SIZE = 14; // in CSS pixels
const MOST_POINTED_AT = 30; // with more parts, an approximate one has a number only if that fits on it
const POINTER_LENGTHS = [1.3, 2, 3, 4]; // in font sizes
const POINTER_DIRECTIONS = 12;

function numberOf(part) {
  return part.approximate ? `~${part.id}` : `${part.id}`;
}

class Numbers {
  // `sharpness` is the count of the canvas's pixels in a CSS pixel.
  constructor(pen, raster, sharpness) {
    this.pen = pen;
    this.raster = raster;
    this.fontSize = FONT_SIZE * sharpness;
    this.boxes = [];
    pen.font = `bold ${this.fontSize}px sans-serif`;
    pen.textAlign = "center";
    pen.textBaseline = "middle";
    pen.lineJoin = "round";
  }

  // `spots` are the raster's innermost pixels, and their owners are places in `parts`.
  drawAll(parts, spots, marked) {
    const rank = (owner) => (parts[owner] === marked ? -1 : Number(parts[owner].approximate));
    const owners = [...spots.keys()].sort((a, b) => rank(a) - rank(b) || a - b);
    const unplaced = [];
    for (const owner of owners) {
      const box = this.boxAt(spots.get(owner), numberOf(parts[owner]));
      // The text's middle must lie well within the solid, though its ends may reach a little beyond.
      const fits = spots.get(owner).room >= 0.35 * box.width + 0.1 * box.height && this.isFree(box);
      if (fits || parts[owner] === marked) this.drawText(box);
      else unplaced.push(owner);
    }
    for (const owner of unplaced) {
      if (parts[owner].approximate && parts.length > MOST_POINTED_AT) continue;
      this.drawBeside(spots.get(owner), numberOf(parts[owner]));
    }
  }

  drawBeside(spot, text) {
    for (const length of POINTER_LENGTHS) {
      for (let step = 0; step < POINTER_DIRECTIONS; step++) {
        const angle = (2 * Math.PI * step) / POINTER_DIRECTIONS;
        const way = vector(Math.sin(angle) * this.fontSize, -Math.cos(angle) * this.fontSize, 0);
        const along = (share) => ({ x: spot.x + share * way.x, y: spot.y + share * way.y });
        const box = this.boxAt(along(length), text);
        if (this.isFree(box) && this.isOnBackground(box)) {
          this.drawPointer(spot, along(length - 0.6));
          this.drawText(box);
          return;
        }
      }
    }
  }

  // Returns the box that a text takes, with its centre at x and y.
  boxAt({ x, y }, text) {
    return { text, x, y, width: this.pen.measureText(text).width + this.fontSize / 4, height: this.fontSize };
  }

  // Says whether a box lies wholly in the picture, and clear of the other numbers.
  isFree(box) {
    const inWidth = box.x >= box.width / 2 && box.x + box.width / 2 < this.raster.width;
    const inHeight = box.y >= box.height / 2 && box.y + box.height / 2 < this.raster.height;
    const meets = (other) =>
      Math.abs(box.x - other.x) < (box.width + other.width) / 2 && Math.abs(box.y - other.y) < box.height;
    return inWidth && inHeight && !this.boxes.some(meets);
  }

  isOnBackground(box) {
    for (let y = Math.floor(box.y - box.height / 2); y < box.y + box.height / 2; y++) {
      for (let x = Math.floor(box.x - box.width / 2); x < box.x + box.width / 2; x++) {
        if (this.raster.owners[y * this.raster.width + x] !== NOTHING) return false;
      }
    }
    return true;
  }

  drawPointer(from, to) {
    const { pen } = this;
    pen.beginPath();
    pen.moveTo(from.x, from.y);
    pen.lineTo(to.x, to.y);
    pen.strokeStyle = "#000";
    pen.lineWidth = this.fontSize / 5;
    pen.stroke();
    pen.strokeStyle = "#fff";
    pen.lineWidth = this.fontSize / 14;
    pen.stroke();
  }

  drawText(box) {
    const { pen } = this;
    this.boxes.push(box);
    pen.strokeStyle = "#000";
    pen.lineWidth = this.fontSize / 4;
    pen.strokeText(box.text, box.x, box.y);
    pen.fillStyle = "#fff";
    pen.fillText(box.text, box.x, box.y);
  }
}
