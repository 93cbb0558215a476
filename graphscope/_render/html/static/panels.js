// Which step, or which diff, the graph and the sections show. And the way back from a link.

let panelOnShow = null;

// A remark on what is on show, until the reader goes somewhere else.
function notify(words = "") {
  Object.assign($("#notice"), { textContent: words, hidden: !words });
  fitHeader();
}

function fitHeader() {
  document.documentElement.style.setProperty("--header", `${$("header").offsetHeight}px`);
}

// Another step of the same graph opens as the last one was left.
function showPanel(number) {
  if (number === panelOnShow) return;
  const state = graph && steps[number] && steps[number].graph === steps[panelOnShow].graph && graphState();
  panelOnShow = $("#panel").selectedIndex = number;
  for (const part of $$("[data-panel]")) part.hidden = Number(part.dataset.panel) !== number;
  for (const slot of $$(".slots button")) slot.ariaCurrent = Number(slot.dataset.step) === steps[number].index;
  $$(".flame:not([hidden] *)").forEach(hideCrampedLabels);
  graph = graphs[number];
  $(".explorer").hidden = !graph;
  if (!graph) return;
  offerColorings(graph);
  findMatches();
  state ? restoreGraph(state) : resetGraph();
  findEdits();
}

const panelOfStep = (index) => steps.findIndex((step) => step?.index === index);

// For a step that is not in the page, the nearest with the same graph stands in, and says so.
function showStep(index) {
  if (panelOfStep(index) >= 0) return showPanel(panelOfStep(index));
  const fingerprint = $(`.slots [data-step="${index}"]`)?.dataset.graph;
  const twin = greatest(steps.filter((step) => step.graph === fingerprint), (step) => -Math.abs(step.index - index));
  if (twin) showPanel(steps.indexOf(twin));
  const instead = `This is step ${steps[panelOnShow].index}${twin ? ", which has the same graph" : ""}.`;
  notify(fingerprint
    ? `Step ${index} is not in this page. ${instead} For step ${index}, run: graphscope show FILE --step ${index} -o step.html`
    : `Step ${index} was not kept. ${instead}`);
}

// Each jump is an entry in the browser's history, so that Back undoes it.
function jump(target, action) {
  history.replaceState(pageState(), "");
  history.pushState(null, "", target);
  notify();
  action();
  history.replaceState(pageState(), "");
}

function pageState() {
  const lines = $$("#source .selected").map((cell) => Number(cell.dataset.line));
  return { panel: panelOnShow, graph: graph && graphState(), lines, notice: $("#notice").textContent };
}

addEventListener("popstate", ({ state }) => {
  if (!state || state.panel === null) return;
  showPanel(state.panel);
  if (graph) restoreGraph(state.graph);
  selectLines(state.lines);
  notify(state.notice);
});

addEventListener("resize", fitHeader);
