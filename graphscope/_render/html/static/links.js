// Links between the report, the graph and the source.

const cellsOf = (wanted, number) => wanted.flatMap((place) => $$(`#source [data-panel="${number}"] [data-line="${place}"]`));
const holding = (place) => (box) => box.places?.includes(place);

// The one on show comes first. A link that names a step looks nowhere else.
function panelsToSearch(step) {
  return step === undefined ? [...new Set([panelOnShow, ...graphs.keys()])] : [panelOnShow];
}

// One of the boxes that pass the first test that any box passes, with its panel.
function findBox(tests, panels) {
  for (const test of tests) {
    for (const number of panels) {
      const found = graphs[number] ? [...walk(graphs[number].root)].filter(test) : [];
      if (found.length) return { number, box: hottest(found) };
    }
  }
  return null;
}

function showBox({ number, box }) {
  showPanel(number);
  $("#graph").scrollIntoView();
  canvas.focus({ preventScroll: true });
  reveal(box);
}

// A finding's own box was worked out when the page was saved.
function ownBox(finding, panels) {
  const boxIn = (number) => graphs[number]?.boxes[graphs[number].findings[finding]];
  const number = panels.find(boxIn);
  return number === undefined ? null : { number, box: boxIn(number) };
}

// A target without a node has only its lines. One that made no node, as a cut does, has the nearest
// line that did stand in for it.
function boxFor({ finding, byLine, wanted }, panels) {
  const own = ownBox(finding, panels) ?? (byLine ? findBox(wanted.map(holding), panels) : null);
  if (own || !byLine || !wanted.length) return own;
  const { side, file, line, label } = places[wanted[0]];
  const distance = (other) => Math.abs(places[other].line - line - 0.25);
  const nearby = [...places.keys()].filter((other) => places[other].file === file && places[other].side === side);
  const nearest = findBox(nearby.sort((a, b) => distance(a) - distance(b)).map(holding), panels);
  return nearest && { ...nearest, remark: `${label} made no node. This is the nearest line that did.` };
}

function selectLines(wanted) {
  $$("#source .selected").forEach((cell) => cell.classList.remove("selected"));
  const cells = cellsOf(wanted, panelOnShow);
  for (const cell of cells) {
    cell.classList.add("selected");
    cell.closest("details").open = true;
  }
  return cells;
}

function showInSource(wanted, panels = panelsToSearch()) {
  showPanel(panels.find((number) => cellsOf(wanted, number).length) ?? panelOnShow);
  const [cell] = selectLines(wanted);
  if (!cell) return notify("That line is not in this page.");
  $("a", cell.previousElementSibling).focus({ preventScroll: true });
  cell.scrollIntoView({ block: "center" });
}

// What the links of a verdict, a finding or a line of source stand for.
function targetOf(part) {
  const { dataset } = part.closest("article")?.querySelector(".links") ?? part.closest("[data-places]") ?? { dataset: {} };
  const step = dataset.step === undefined || !$("#steps") ? undefined : Number(dataset.step);
  const box = "verdict" in dataset && graph ? verdictBox() : undefined;
  const wanted = numbersIn(dataset.places);
  const byLine = "byLine" in dataset || !("finding" in dataset);
  return { wanted: wanted.length || !box ? wanted : box.lines, finding: dataset.finding, byLine, step, box };
}

function follow(part) {
  const { step } = targetOf(part);
  if (step !== undefined) showStep(step);
  const target = targetOf(part);
  const { wanted, box } = target;
  if (part.dataset.show === "source") return showInSource(wanted, panelsToSearch(step));
  const found = box ? { number: panelOnShow, box } : boxFor(target, panelsToSearch(step));
  if (!found) return notify(`${$("#notice").textContent} No node of this graph comes from there.`);
  if (found.remark) notify(`${$("#notice").textContent} ${found.remark}`);
  showBox(found);
}

document.addEventListener("click", (event) => {
  if (!event.target.dataset?.show) return;
  event.preventDefault();
  jump(event.target.hash, () => follow(event.target));
});

function removeLinksWithoutTarget() {
  for (const part of $$("#summary [data-show]")) {
    const target = targetOf(part);
    const { wanted, box } = target;
    const inSource = () => panelsToSearch().some((number) => cellsOf(wanted, number).length);
    if (!(part.dataset.show === "source" ? inSource() : box ?? boxFor(target, panelsToSearch()))) part.remove();
  }
}

// Of the places that "model.py:27" can mean, the ones that fit the code quoted after it and the
// side that its row is of. A sentence speaks of edits, and otherwise of the second side.
function meant(candidates, quoted, parent) {
  const last = Math.max(...candidates.map((place) => places[place].side));
  const side = parent.matches(".before") ? 0 : parent.matches(".after") ? 1 : null;
  const edit = (place) => $(`[data-line="${place}"]:is(${places[place].side ? ".added, .changed, .rewired" : ".removed"})`);
  const fitting = [
    (place) => places[place].side === side,
    (place) => places[place].source && quoted.startsWith(places[place].source.slice(0, 60)),
    (place) => targetOf(parent).wanted.includes(place),
    edit,
  ].reduce(preferring, candidates);
  return fitting.some(edit) ? fitting : preferring(fitting, (place) => places[place].side === last);
}

// Every "model.py:27" in the report becomes a link to that line.
function linkLines() {
  const shown = new Set($$("[data-line]").map((cell) => Number(cell.dataset.line)));
  // A package's line is named without its package too, as in a hunk's title.
  const byLabel = Map.groupBy(shown, (place) => places[place].label.replace(/ \([^()]*\)$/, ""));
  if (!byLabel.size) return;
  const choices = [...byLabel.keys()].map((label) => label.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(`(?<!\\w)(${choices.join("|")})(?!\\d)`);
  const nodes = $$(".blocks *").flatMap((parent) => [...parent.childNodes]);
  for (const text of nodes.filter((node) => node.nodeType === Node.TEXT_NODE)) {
    const [pieces, parent] = [text.data.split(pattern), text.parentElement];
    text.replaceWith(...pieces.map((piece, number) => number % 2 === 0 ? piece : link(piece, "#source", () => {
      const quoted = pieces[number + 1].replace(/^ \([^()]*\)/, "").trimStart() || (parent.nextElementSibling?.textContent ?? "");
      const { step } = targetOf(parent);
      if (step !== undefined) showStep(step);
      showInSource(meant(byLabel.get(piece), quoted, parent), panelsToSearch(step));
    })));
  }
}
