// Colourings. Each gives a closed box its tint and strength, on a scale that spans those in sight.

const known = (boxes, figure) => boxes.filter((box) => box[figure] && box[figure][0] !== null);

function ramp(tint) {
  const made = element("i", `ramp ${tint}`);
  made.style.setProperty("--tint", `var(--${tint})`);
  return made;
}

function byEdit(boxes, graph) {
  const marks = Object.keys(graph.root.edits ?? {}).reverse();
  return {
    shade: (box) => (box.mark ? [MARKS[box.mark], 0.18] : null),
    legend: marks.flatMap((mark) => [badge(mark), `${MARKS[mark]}\u2002`]),
  };
}

function byAmount(figure) {
  return (boxes) => {
    const [most, words] = greatest(known(boxes, figure), (box) => box[figure][0])?.[figure] ?? [0, "?"];
    return {
      shade: (box) => box[figure]?.[0] ? [figure, (box[figure][0] / most) ** 0.7] : null,
      legend: ["0", ramp(figure), words],
    };
  };
}

function byChange(boxes) {
  const most = Math.max(0, ...known(boxes, "change").map((box) => Math.abs(box.change[0])));
  return {
    shade: ({ change }) => change?.[0] ? [change[0] > 0 ? "time" : "faster", (Math.abs(change[0]) / most) ** 0.7] : null,
    legend: ["faster", ramp("change"), "slower, in this one step"],
  };
}

// Norms span many orders of magnitude, so their scale is logarithmic.
function byGradient(boxes) {
  const norms = known(boxes, "gradient").map((box) => box.gradient).filter(([norm]) => norm > 0);
  norms.sort((a, b) => a[0] - b[0]);
  const [[least, low], [most, high]] = norms.length ? [norms[0], norms.at(-1)] : [[1, "0"], [1, "0"]];
  const broken = boxes.some((box) => box.gradient?.[0] === null);
  return {
    shade({ gradient }) {
      if (gradient?.[0] === null) return ["error", 0.45];
      return gradient?.[0] ? ["gradient", 0.1 + 0.9 * (Math.log(gradient[0] / least) / Math.log(most / least) || 0)] : null;
    },
    legend: [low, ramp("gradient"), `${high}, logarithmic`, broken && "· red is not finite"],
  };
}

const COLORINGS = {
  edit: byEdit,
  time: byAmount("time"),
  change: byChange,
  memory: byAmount("memory"),
  gradient: byGradient,
};

// The reader's choice holds in every step that has the figures for it.
let chosenColoring = null;

function chooseColoring() {
  chosenColoring = $("#color").value;
  draw();
}

function offerColorings(graph) {
  for (const option of $("#color").options) {
    option.disabled = !graph.root[option.value === "edit" ? "edits" : option.value];
    option.hidden = ["edit", "change"].includes(option.value) && !graph.names.length;
  }
  $("#color [value=gradient]").textContent = `gradient norm${graph.root.gradient ? "" : " (not recorded)"}`;
  const chosen = chosenColoring && !$(`#color [value=${chosenColoring}]`).disabled;
  $("#color").value = chosen ? chosenColoring : graph.color;
}
