// The table of combinations. Text reaches the page only as text nodes, never as markup.
"use strict";

const PAGE = 20;
const MOMENTS = [
  { name: "initial", colour: "#0173b2", dash: "5 3" },
  { name: "trained", colour: "#de8f05" },
];
const LAYER_NUMBERS = ["output mean", "output std", "mean |gradient|", "saturated %", "dead %"];

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "line", "polyline", "circle", "text"].includes(tag);
  const element = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat());
  return element;
}

function shown(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "string") return value;
  const size = Math.abs(value);
  const plain = size === 0 || (size >= 1e-3 && size < 1e5);
  const rounded = Number(value.toPrecision(6));
  return plain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

const inPercent = (values) => values.map((value) => (value === null ? null : 100 * value));

function scale(values, log, from, to, whole) {
  const turned = log ? Math.log10 : (value) => value;
  let [low, high] = [Math.min, Math.max].map((end) => turned(end(...values)));
  if (low === high) [low, high] = [low - 1, high + 1];
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = [1, 2, 5, 10].find((times) => times * power >= rough) * power;
  const step = log || whole ? Math.max(1, round) : round;
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const marks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  return {
    at: (value) => from + ((to - from) * (turned(value) / step - first)) / (last - first),
    ticks: marks.map((mark) => (log ? 10 ** mark : mark)),
  };
}

function chart(title, across, series, { logX = false, logY = false } = {}) {
  const lines = series.map(({ x, y, ...style }) => ({
    points: x.map((at, i) => [at, y[i]]).filter(([, v]) => v !== null && (!logY || v > 0)),
    ...style,
  }));
  const all = lines.flatMap((line) => line.points);
  if (!all.length) return [];
  const x = scale(all.map(([at]) => at), logX, 48, 280, true);
  const y = scale(all.map(([, value]) => value), logY, 146, 10, false);
  const drawing = make(
    "svg",
    { viewBox: "0 0 300 184", role: "img", "aria-label": title },
    y.ticks.flatMap((tick) => [
      make("line", { x1: 48, x2: 280, y1: y.at(tick), y2: y.at(tick), stroke: "#e3e3e3" }),
      make("text", { x: 43, y: y.at(tick) + 4, "text-anchor": "end" }, shown(tick)),
    ]),
    x.ticks.map((tick) => make("text", { x: x.at(tick), y: 162 }, shown(tick))),
    make("text", { x: 164, y: 179 }, across),
    lines.flatMap(({ points, colour, dash }) => {
      const places = points.map(([at, value]) => [x.at(at), y.at(value)]);
      const stroke = { fill: "none", stroke: colour, "stroke-width": 1.6, "stroke-dasharray": dash };
      return [
        make("polyline", { points: places.join(" "), ...stroke }),
        ...places.map(([cx, cy]) => make("circle", { cx, cy, r: 2.2, fill: colour })),
      ];
    }),
  );
  return make("figure", {}, make("figcaption", {}, title), drawing);
}

function curveCharts({ trials, search, score }, chosen) {
  const scaled = (values) => values.map((value) => (value === null ? null : score.factor * value));
  const others = trials.filter((trial) => trial !== chosen);
  const curves = (values) =>
    [...others, chosen]
      .filter((trial) => trial.curve)
      .map((t) => ({ x: t.curve[0], y: values(t.curve), colour: t === chosen ? "#222" : "#ccc" }));
  const losses = curves((curve) => curve[1]);
  const logY = losses.some(({ y }) => Math.max(...y) > 50);
  const tried = search ? [{ x: search[0], y: scaled(search[1]), colour: "#222" }] : [];
  return [
    chart("Training loss", "Updates", losses, { logY }),
    chart(score.title, "Updates", curves((curve) => scaled(curve[2]))),
    chart("The same in the search", "Learning rate", tried, { logX: true }),
  ].flat();
}

function layerViews(names, trial) {
  const moments = MOMENTS.filter(({ name }) => trial[name]).map((moment) => {
    const numbers = trial[moment.name].map((values, i) => (i < 3 ? values : inPercent(values)));
    return { ...moment, numbers };
  });
  if (!moments.length) return [];
  const x = names.map((_, index) => index + 1);
  const of = (i) => moments.map(({ numbers, colour, dash }) => ({ x, y: numbers[i], colour, dash }));
  const saturates = moments[0].numbers[3].some((share) => share !== null);
  const cell = (i, layer) => moments.map(({ numbers }) => shown(numbers[i][layer])).join(" → ");
  const heads = LAYER_NUMBERS.map((title) => make("th", { scope: "col" }, title));
  heads.unshift(make("th", { scope: "col", class: "words" }, "layer"));
  const rows = names.map((name, layer) =>
    make(
      "tr",
      {},
      make("td", { class: "words" }, `${layer + 1} ${name}`),
      LAYER_NUMBERS.map((_, i) => make("td", {}, cell(i, layer).replace("– → –", "–"))),
    ),
  );
  const note = trial.trained
    ? "Dashed blue lines are on the initial weights, and solid orange ones on the trained."
    : "These are on the initial weights.";
  return [
    make("h4", {}, "Layers"),
    make("p", { class: "minor" }, note),
    make(
      "div",
      { class: "charts" },
      chart("Spread of outputs", "Layer", of(1), { logY: true }),
      chart("Mean |gradient|", "Layer", of(2), { logY: true }),
      chart(saturates ? "Saturated (%)" : "Dead units (%)", "Layer", of(saturates ? 3 : 4)),
    ),
    make("div", { class: "scrolls" }, make("table", {}, make("tr", {}, heads), rows)),
  ];
}

function open(combination) {
  const { name, evidence, worst, trials, omitted } = combination;
  const body = make("div");
  const show = (seed) => {
    const trial = trials.find((each) => each.seed === seed);
    body.replaceChildren(
      make("div", { class: "charts" }, curveCharts(combination, trial)),
      make("p", { class: "minor" }, "The chosen seed is black, and the others grey."),
      ...layerViews(combination.layers, trial),
    );
  };
  const seeds = make(
    "select",
    { change: () => show(seeds.value) },
    trials.map(({ seed, status }) => make("option", { value: seed }, `${seed}: ${status}`)),
  );
  const absent = omitted
    ? "This study is too large for the page to hold every trial. The stored tables do."
    : "No trial has finished.";
  const dialog = make(
    "dialog",
    { close: () => dialog.remove(), "aria-label": name },
    make(
      "header",
      {},
      make("h3", {}, name),
      make("button", { click: () => dialog.close() }, "Close"),
    ),
    evidence ? make("p", {}, `On seed ${worst}: ${evidence}.`) : [],
    trials.length ? make("label", {}, "Seed ", seeds) : make("p", {}, absent),
    body,
  );
  if (trials.length) {
    seeds.value = worst ?? trials[0].seed;
    show(seeds.value);
  }
  document.body.append(dialog);
  dialog.showModal();
}

function compared(one, other) {
  const numbers = Number(one) - Number(other);
  return Number.isNaN(numbers) ? String(one).localeCompare(String(other)) : numbers;
}

function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

async function explore(root) {
  const { columns, combinations, score } = await unpacked(root.querySelector("script").textContent);
  let [sortedBy, direction, limit] = [columns[0], 1, PAGE];

  const refilter = () => {
    limit = PAGE;
    draw();
  };
  const search = make("input", { type: "search", input: refilter });
  const filters = columns
    .filter((column) => column.filtered)
    .map((column) => {
      const levels = [...new Set(column.values)].sort(compared);
      const options = ["any", ...levels].map((level) => make("option", {}, level));
      const select = make("select", { change: refilter, "aria-label": column.title }, options);
      return { column, levels, select };
    });
  const heads = columns.map((column) => {
    const click = () => {
      [sortedBy, direction] = [column, column === sortedBy ? -direction : 1];
      draw();
    };
    const kind = column.filtered ? "words" : undefined;
    return make("th", { scope: "col", class: kind }, make("button", { click }, column.title));
  });
  const [body, count] = [make("tbody"), make("span", { role: "status" })];
  const more = make("button", { click: () => draw((limit += 5 * PAGE)) }, "Show more");

  function wanted(row) {
    const text = columns.map(({ values }) => shown(values[row])).join(" ");
    const everything = `${text} ${combinations[row].evidence ?? ""}`.toLowerCase();
    return (
      search.value.toLowerCase().split(/\s+/).every((word) => everything.includes(word)) &&
      filters.every(({ column, levels, select: { selectedIndex } }) => {
        return selectedIndex === 0 || column.values[row] === levels[selectedIndex - 1];
      })
    );
  }

  function order(one, other) {
    const [a, b] = [sortedBy.values[one], sortedBy.values[other]];
    return a === null || b === null ? (a === null) - (b === null) : direction * compared(a, b);
  }

  function line(row) {
    const cells = columns.map(({ title, values, filtered }) => {
      const fixed = title.endsWith("%") && values[row] !== null;
      const text = fixed ? values[row].toFixed(1) : shown(values[row]);
      return make("td", { class: filtered ? "words" : undefined }, text);
    });
    const opener = make("button", { "aria-label": `Open ${combinations[row].name}` }, "Open");
    return make("tr", { click: () => open({ ...combinations[row], score }) }, make("td", {}, opener), cells);
  }

  function draw() {
    const rows = [...combinations.keys()].filter(wanted).sort(order);
    body.replaceChildren(...rows.slice(0, limit).map(line));
    heads.forEach((head, index) => {
      const way = direction > 0 ? "ascending" : "descending";
      head.setAttribute("aria-sort", columns[index] === sortedBy ? way : "none");
    });
    count.textContent = `${Math.min(limit, rows.length)} of ${rows.length} shown `;
    more.hidden = rows.length <= limit;
  }

  const labels = filters.map(({ column, select }) => make("label", {}, column.title, select));
  const table = make("table", {}, make("thead", {}, make("tr", {}, make("td"), heads)), body);
  root.append(
    make("div", { class: "filters" }, labels, make("label", {}, "search", search)),
    make("div", { class: "scrolls" }, table),
    make("p", { class: "minor" }, count, more),
  );
  draw();
}

document.querySelectorAll(".explorer").forEach(explore);
