// What every other script uses. The page joins them into one module, in the order it lists them.
// The user's text reaches the page only as text nodes, never as markup.

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const { texts, facts, places, layouts, graphs, steps } = JSON.parse($("#data").textContent);

const numbersIn = (list = "") => list.split(" ").filter(Boolean).map(Number);
// The places that the verdict blames.
const culprits = numbersIn($("[data-verdict]")?.dataset.places);

// By the numbers of `Mark` in view/scene.py.
const MARKS = ["", "reshaped", "changed", "rewired", "removed", "added"];
const SIGNS = ["", "~", "~", "↔", "−", "+"];
const RESHAPED = 1;
const REMOVED = 4;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function link(words, target, action) {
  const made = element("a", "", words);
  made.href = target;
  made.addEventListener("click", (event) => {
    event.preventDefault();
    jump(target, action);
  });
  return made;
}

function badge(mark, words = "") {
  return element("span", `badge ${MARKS[mark]}`, SIGNS[mark] + words);
}

function greatest(items, measure) {
  return items.reduce((best, item) => (measure(item) > measure(best) ? item : best), items[0]);
}

// A box and all that is inside it, in reading order, without entering those that `enters` refuses.
function* walk(box, enters = () => true) {
  yield box;
  if (box.children && enters(box)) for (const child of box.children) yield* walk(child, enters);
}

// Those that pass, or all of them if none does.
function preferring(items, test) {
  const passing = items.filter(test);
  return passing.length ? passing : items;
}

function ancestors(box) {
  return box.parent ? [...ancestors(box.parent), box.parent] : [];
}

// Bytes count only if no box has a time: the operations in a compiled region have none of their own.
const weight = (box) => box.time?.[0] ?? box.memory?.[0] ?? 0;
const hottest = (boxes) => greatest(preferring(boxes, (box) => box.time), weight);

graphs.filter(Boolean).forEach((graph) => {
  graph.root = Object.assign(graph.boxes[0], { key: "" });
  graph.boxes.forEach((box, number) => {
    box.id = `box-${number}`;
    box.openAtFirst = box.open;
    box.children = box.children?.map((child) => graph.boxes[child]);
    // A key finds the same box in another step of the same graph.
    box.children?.forEach((child, at) => Object.assign(child, { parent: box, key: `${box.key}/${at}:${child.title}` }));
  });
});
