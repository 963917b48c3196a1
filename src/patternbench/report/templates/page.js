"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { arms, tasks } = data;
const $ = (id) => document.getElementById(id);
const [filters, dialog] = [$("filters"), $("task")];
const VIEWS = [...document.querySelectorAll("nav a")].map((link) => link.dataset.link);
const ROWS = 200;
const MOST_SLICES = 40;

const episodes = data.episodes.task
  .map((_, row) => {
    const fields = Object.entries(data.episodes).map(([name, column]) => [name, column[row]]);
    return { ...Object.fromEntries(fields), trace: data.traces[row] };
  })
  .sort((x, y) => x.task - y.task || x.arm - y.arm || x.repeat - y.repeat);
const ALL_TIMED = episodes.every((one) => one.lost || one.seconds !== null);

// The address holds all state, so that links, reloading and Back work.

let state = {};
function address(changes) {
  const set = Object.entries({ ...state, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(set)}`;
}
const CLOSED = { task: "", left: "", right: "" };
const armNamed = (label) => arms.findIndex((arm) => arm.label === label);

// Strings become text nodes, so nothing from a run is ever read as markup.

function make(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}
const link = (changes, ...children) =>
  Object.assign(make("a", "", ...children), { href: address(changes) });

function table(className, headers, rows, words) {
  const cell = (tag, content, at) => {
    const node = make(tag, at < words ? "" : "figure", content);
    node.dataset.label = headers[at];
    return node;
  };
  const line = (tag, cells) => make("tr", "", ...cells.map((one, at) => cell(tag, one, at)));
  const body = make("tbody", "", ...rows.map((row) => line("td", row)));
  return make("table", `cards ${className}`, make("thead", "", line("th", headers)), body);
}

function paged(items, toTable) {
  const most = Number(state.rows) || ROWS;
  const more = link({ rows: 2 * most }, `Show more of the ${whole(items.length)}`);
  return items.length ? [toTable(items.slice(0, most)), ...(items.length > most ? [more] : [])] : [];
}

// The figures, as analysis/summary.py defines them.

function grouped(items, keysOf) {
  const groups = new Map();
  for (const item of items)
    for (const key of keysOf(item)) (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  return groups;
}
const mean = (values) => (values.length ? values.reduce((x, y) => x + y) / values.length : null);
const median = (values) => {
  const [sorted, middle] = [[...values].sort((x, y) => x - y), (values.length - 1) / 2];
  return mean(sorted.slice(Math.floor(middle), Math.ceil(middle) + 1));
};
function taskScores(some, unsureAs = 0) {
  const score = (one) => (one.result === "unsure" ? unsureAs : one.correct);
  const byTask = grouped(some, (one) => (score(one) === null ? [] : [one.task]));
  return new Map([...byTask].map(([task, tries]) => [task, mean(tries.map(score))]));
}
function figures(some) {
  const ran = some.filter((one) => !one.lost);
  const times = ran.map((one) => one.seconds).filter((seconds) => seconds !== null);
  const [scores, calls] = [[...taskScores(some).values()], ran.map((one) => one.toolCalls)];
  const [atLeast, tokens] = [ran.some((one) => one.atLeast), mean(ran.map((one) => one.tokens))];
  return {
    tasks: scores.length,
    accuracy: mean(scores),
    accuracyHigh: mean([...taskScores(some, 1).values()]),
    seconds: median(times),
    timed: times.length,
    toolCalls: calls.includes(null) ? null : mean(calls),
    tokens: atLeast && !tokens ? null : tokens,
    atLeast,
  };
}

const whole = (value) => Math.round(value).toLocaleString("en");
const amount = (value) => (value < 99.95 ? value.toFixed(value && value < 0.995 ? 2 : 1) : whole(value));
const percent = (share) =>
  `${share % 1 ? Math.min(99, Math.max(1, Math.round(100 * share))) : 100 * share}%`;
const range = (low, high) =>
  percent(low) === percent(high) ? percent(low) : `${percent(low).slice(0, -1)}-${percent(high)}`;
const METRICS = {
  accuracy: ["accuracy", (low, { accuracyHigh }) => range(low, accuracyHigh)],
  seconds: ["median s", amount],
  toolCalls: ["tool calls", amount],
  tokens: ["tokens", (value, { atLeast }) => (atLeast ? `≥${whole(Math.floor(value))}` : whole(value))],
};
const shown = (found, name) => (found[name] === null ? "unknown" : METRICS[name][1](found[name], found));
const HEADERS = Object.values(METRICS).map(([header]) => header);

// The views.

const SLICES = {
  suite: ({ task }) => [tasks[task].suite],
  tag: ({ task }) => tasks[task].tags,
  language: ({ task }) => [tasks[task].language],
  calls: ({ task }) => (tasks[task].calls ? [`${tasks[task].calls} calls`] : []),
};
const FACETS = {
  ...SLICES,
  arm: ({ arm }) => [arms[arm].label],
  result: ({ result, correct }) => (correct === 0 ? [result, "any failure"] : [result]),
};
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const matching = (facets) =>
  episodes.filter((one) =>
    Object.entries(facets).every(([name, of]) => !state[name] || of(one).includes(state[name])),
  );
const nameOf = ({ arm, repeat }) => arms[arm].name + (repeat ? `, try ${repeat + 1}` : "");
const idOf = ({ arm, repeat }) => `${repeat + 1}:${arms[arm].label}`;
const toneOf = ({ correct }) => ["wrong", "right"][correct] ?? "";
const verdictOf = (tag, one) => make(tag, toneOf(one), one.result);

function metricsTable(some, slice) {
  const rows = [...grouped(some, (one) => [one.arm])]
    .sort(([x], [y]) => x - y)
    .map(([arm, own]) => [arms[arm], figures(own)]);
  const most = (name) => (name === "accuracy" ? 1 : Math.max(...rows.map(([, f]) => f[name])) || 1);
  const cells = ([arm, found]) =>
    Object.keys(METRICS).map((name) => {
      const bar = make("span", "bar");
      Object.assign(bar.style, { width: `${(100 * found[name]) / most(name)}%`, background: arm.colour });
      const behind = { shared: "", ...slice, view: "episodes", arm: arm.label, result: "", search: "", rows: "" };
      const node = link(behind, shown(found, name), bar);
      node.dataset.value = found[name];
      return node;
    });
  const counts = { tasks: "tasks", ...(ALL_TIMED ? {} : { timed: "timed episodes" }) };
  const countsOf = ([, found]) => Object.keys(counts).map((name) => whole(found[name]));
  const lines = rows.map((row) => [row[0].name, ...countsOf(row), ...cells(row)]);
  return table("slice", ["arm", ...Object.values(counts), ...HEADERS], lines, 1);
}

function slices() {
  const [some, by] = [matching(SLICES), Object.hasOwn(SLICES, state.by) && state.by];
  const parts = [...grouped(some, by ? SLICES[by] : () => ["Tasks that pass the filters"])]
    .filter(([name]) => !state[by] || name === state[by])
    .sort(([a, x], [b, y]) => (by === "calls" ? inOrder(a, b) : y.length - x.length));
  const cut = parts.length > MOST_SLICES ? ` These are the ${MOST_SLICES} largest slices.` : "";
  return [
    make("p", "note", `A figure opens its episodes. A gap on few tasks may be luck.${cut}`),
    ...parts
      .slice(0, MOST_SLICES)
      .flatMap(([name, part]) => [make("h2", "", name), metricsTable(part, by ? { [by]: name } : {})]),
    parts.length ? "" : "No task passes the filters.",
  ];
}

function compared() {
  const a = armNamed(state.a) < 0 ? data.pick : armNamed(state.a);
  const accuracy = arms.map((_, arm) => figures(episodes.filter((e) => e.arm === arm)).accuracy);
  const others = [...arms.keys()].filter((arm) => arm !== a).sort((x, y) => accuracy[y] - accuracy[x]);
  return [a, armNamed(state.b) < 0 ? (others[0] ?? a) : armNamed(state.b)];
}

function compare() {
  const [pair, some] = [compared(), matching(SLICES)];
  const names = pair.map((arm) => arms[arm].name);
  const [ours, theirs] = pair.map((arm) => taskScores(some.filter((one) => one.arm === arm)));
  const shared = new Set([...ours.keys()].filter((task) => theirs.has(task)));
  const [oursHigh, theirsHigh] = pair.map((arm) => taskScores(some.filter((one) => one.arm === arm), 1));
  // Only a lead that holds however the unsure answers fall.
  const lead = (task) =>
    Math.max(0, ours.get(task) - theirsHigh.get(task)) - Math.max(0, theirs.get(task) - oursHigh.get(task));
  const differs = (task) => ours.get(task) !== theirs.get(task) || oursHigh.get(task) !== theirsHigh.get(task);
  const differing = [...shared].filter(differs).sort((x, y) => lead(y) - lead(x));
  const [wins, losses] = [1, -1].map((sign) => differing.filter((task) => sign * lead(task) > 0).length);
  const open = differing.length - wins - losses;
  const both = some.filter((one) => shared.has(one.task) && pair.includes(one.arm));
  const byTask = grouped(both, (one) => [one.task]);
  const row = (task) => {
    const own = pair.map((arm) => byTask.get(task).filter((one) => one.arm === arm));
    const [left, right] = own.map((tries) => idOf(tries[0]));
    const results = own.map((tries) =>
      tries.length > 1 ? `${shown(figures(tries), "accuracy")} of ${tries.length}` : verdictOf("span", tries[0]),
    );
    const { key, questions } = tasks[task];
    return [link({ task: key, left, right }, key), questions.join(" "), ...results];
  };
  pair.forEach((arm, at) => (filters.elements["ab"[at]].value = arms[arm].label));
  return [
    make("h2", "", `They differ on ${whole(differing.length)} of ${whole(shared.size)} shared tasks`),
    make("p", "", `${names[0]} did better on ${wins}, and ${names[1]} on ${losses}.`,
      open ? ` Unsure answers leave ${open} open.` : ""),
    metricsTable(both, { shared: JSON.stringify(pair.map((arm) => arms[arm].label)) }),
    ...paged(differing, (part) => table("differing", ["task", "question", ...names], part.map(row), 4)),
  ];
}

function list() {
  const words = (state.search ?? "").trim().toLowerCase();
  const textOf = ({ task, trace }) =>
    [tasks[task].key, ...tasks[task].questions, tasks[task].expected, trace?.ending].join("\n");
  const sharing = arms.flatMap(({ label }, arm) =>
    state.shared?.includes(JSON.stringify(label)) ? [taskScores(episodes.filter((e) => e.arm === arm))] : [],
  );
  const some = matching(FACETS)
    .filter((one) => sharing.every((scores) => scores.has(one.task)))
    .filter((one) => !words || textOf(one).toLowerCase().includes(words));
  const row = (one) => [
    link({ task: tasks[one.task].key, left: idOf(one) }, tasks[one.task].key),
    tasks[one.task].questions.join(" ").slice(0, 160),
    nameOf(one),
    verdictOf("span", one),
    ...["seconds", "toolCalls", "tokens"].map((name) => shown(figures([one]), name)),
  ];
  const headers = ["task", "question", "arm", "result", "seconds", ...HEADERS.slice(2)];
  return [
    make("output", "note", `${whole(some.length)} of ${whole(episodes.length)} episodes`),
    sharing.length ? make("p", "note", "Only tasks that both arms share. ", link({ shared: "" }, "Show all")) : "",
    ...paged(some, (part) => table("episodes", headers, part.map(row), 4)),
  ];
}

function column(one, side, own) {
  const select = Object.assign(make("select", ""), { name: side, ariaLabel: `Arm on the ${side}` });
  select.append(...own.map((e) => new Option(`${nameOf(e)}: ${e.result}`, idOf(e), false, e === one)));
  const [found, { ending = "", grounds = "This page does not hold its steps.", steps = [] }] = [
    figures([one]),
    one.trace ?? {},
  ];
  const article = make(
    "article",
    "",
    select,
    verdictOf("h3", one),
    make("p", "", ending),
    make("p", "note", grounds),
    make("p", "note", `${found.timed ? `${shown(found, "seconds")} s` : "not timed"} · ${shown(found, "tokens")} tokens`),
    ...steps.map(([kind, heading, body]) =>
      make("div", `step ${kind}`, make("h4", "", heading), make("p", "", body)),
    ),
  );
  article.style.borderColor = arms[one.arm].colour;
  return article;
}

function showTask() {
  const number = tasks.findIndex((task) => task.key === state.task);
  if (number < 0) return dialog.close();
  const [task, own] = [tasks[number], episodes.filter((one) => one.task === number)];
  const left = own.find((one) => idOf(one) === state.left) ?? own[0];
  const others = own.filter((one) => one !== left);
  const right =
    own.find((one) => idOf(one) === state.right) ??
    others.find((one) => one.correct !== left.correct) ??
    others[0];
  $("asked").replaceChildren(
    make("p", "note", [task.key, ...task.tags].join(" · ")),
    ...task.questions.map((question) => make("h3", "", question)),
    make("p", "", task.expected && `Expected: ${task.expected}`),
  );
  const rightOnes = own.filter((one) => one.correct).map(nameOf);
  const columns = [column(left, "left", own), ...(right ? [column(right, "right", own)] : [])];
  const focused = dialog.contains(document.activeElement) && document.activeElement.name;
  $("traces").replaceChildren(
    Object.assign(make("p", "note", `Right: ${rightOnes.join("; ") || "none"}.`), { id: "others" }),
    Object.assign(make("div", "", ...columns), { id: "columns" }),
  );
  if (!dialog.open) dialog.showModal();
  if (focused) dialog.querySelector(`[name=${focused}]`).focus();
  else dialog.scrollTop = 0;
}

let drawn;
function render() {
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const view = VIEWS.includes(state.view) ? state.view : VIEWS[0];
  // Opening a task leaves the view as it is, so that its scroll position and focus come back.
  if (drawn !== address(CLOSED)) {
    drawn = address(CLOSED);
    const withTask = state;
    state = { ...state, ...CLOSED };
    document.body.dataset.shown = view;
    for (const part of document.querySelectorAll("[data-view]"))
      part.hidden = !part.dataset.view.split(" ").includes(view);
    for (const tab of document.querySelectorAll("nav a")) {
      tab.href = address({ view: tab.dataset.link, rows: "", shared: "" });
      tab.ariaCurrent = tab.dataset.link === view ? "page" : null;
    }
    for (const field of filters.elements) field.value = state[field.name] ?? "";
    $("explored").replaceChildren(...({ slices, compare, episodes: list }[view]?.() ?? []));
    state = withTask;
  }
  showTask();
}

function fill(name, first, values, nameOf = (value) => value) {
  const options = values.map((value) => new Option(nameOf(value), value));
  filters.elements[name].append(...(first ? [new Option(first, "")] : []), ...options);
}
for (const name of [...Object.keys(SLICES), "result"])
  fill(name, "all", [...grouped(episodes, FACETS[name]).keys()].sort(inOrder));
for (const name of ["arm", "a", "b"])
  fill(name, name === "arm" && "all", arms.map((arm) => arm.label), (label) => arms[armNamed(label)].name);
fill("by", "nothing", Object.keys(SLICES));
for (const figure of document.querySelectorAll("figure"))
  figure.querySelector("a").href = figure.querySelector("img").src;

document.addEventListener("input", ({ target: { name, value } }) => {
  const next = address({ [name]: value, ...(dialog.open ? {} : { rows: "" }) });
  // One search is one step back, and not one for each letter.
  history[name === "search" && state.search ? "replaceState" : "pushState"](null, "", next);
  render();
});
filters.addEventListener("submit", (event) => event.preventDefault());
$("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => state.task && !dialog.open && (location.hash = address(CLOSED)));
addEventListener("hashchange", render);
render();
