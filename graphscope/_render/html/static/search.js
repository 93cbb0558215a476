// Stepping through the matches of a search, and through the edits.

// Boxes to visit in turn, round and round, with a count that says which one is showing.
class Tour {
  constructor(noun, nouns) {
    Object.assign(this, { noun, nouns, boxes: [], at: -1 });
    this.buttons = [$(`#previous-${noun}`), $(`#next-${noun}`)];
    this.buttons[0].addEventListener("click", () => this.step(-1));
    this.buttons[1].addEventListener("click", () => this.step(1));
  }

  start(boxes, at = -1) {
    Object.assign(this, { boxes, at });
    this.buttons.forEach((button) => (button.disabled = !boxes.length));
    const count = boxes.length.toLocaleString("en");
    const all = `${boxes.length ? count : "no"} ${boxes.length === 1 ? this.noun : this.nouns}`;
    $(`#${this.noun}-count`).value = at < 0 ? all : `${this.noun} ${at + 1} of ${count}`;
  }

  step(by) {
    const { length } = this.boxes;
    if (!length) return;
    this.start(this.boxes, (Math.max(this.at, by < 0 ? 0 : -1) + by + length) % length);
    reveal(this.boxes[this.at]);
  }
}

const matchTour = new Tour("match", "matches");
const editTour = new Tour("edit", "edits");
const lowerTexts = texts.map((text) => text.toLowerCase());

// A module matches by its path or its type, and then stands for all that is inside it.
function findMatches() {
  const query = $("#search").value.trim().toLowerCase();
  const fits = (name) => lowerTexts[name]?.includes(query);
  const isMatch = (box) => fits(box.module) || (box.kind === "module" && fits(box.detail)) || box.names?.some(fits);
  const found = query ? [...walk(graph.root, (box) => !isMatch(box))].filter(isMatch) : [];
  matches = new Set(found);
  matchTour.start(found);
  if (!query) $("#match-count").value = "";
}

// A group that is added or removed as a whole is one edit. A change that runs through the whole
// graph, such as a batch size, is visited only if there is nothing else.
function findEdits() {
  const isWhole = (box) => box.mark >= REMOVED || !box.children;
  const edited = [...walk(graph.root, (box) => !isWhole(box))].filter((box) => isWhole(box) && box.edits);
  const local = edited.filter((box) => Object.keys(box.edits).some((mark) => mark > RESHAPED));
  const boxes = local.length ? local : edited;
  editTour.start(boxes, boxes.indexOf(selected));
  $("#edits").hidden = !graph.merged;
}

$("#search").addEventListener("input", () => {
  findMatches();
  draw();
});

$("#search").addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Enter") matchTour.step(event.shiftKey ? -1 : 1);
  if (event.key === "Escape") canvas.focus();
});
