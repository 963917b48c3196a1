// The views that the filters act on: Slices, Compare and Episodes.

const SLICES = {
  suite: ({ task }) => [tasks[task].suite],
  tag: ({ task }) => tasks[task].tags,
  language: ({ task }) => [tasks[task].language],
  calls: ({ task }) => (tasks[task].calls ? [`${tasks[task].calls} calls`] : []),
};
const FACETS = {
  ...SLICES,
  arm: ({ arm }) => [arms[arm].label],
  result: ({ result, correct, stuck }) => [
    result,
    ...(correct === 0 ? ["any failure"] : []),
    ...(result === "loop" ? [data.loopAsCause] : stuck ? ["loop"] : []),
  ],
};
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const matching = (facets) =>
  episodes.filter((one) =>
    Object.entries(facets).every(([name, of]) => !state[name] || of(one).includes(state[name])),
  );
const nameOf = ({ arm, repeat }) => arms[arm].name + (repeat ? `, try ${repeat + 1}` : "");
const idOf = ({ arm, repeat }) => `${repeat + 1}:${arms[arm].label}`;
const toneOf = ({ correct }) => ["wrong", "right"][correct] ?? "";
const resultOf = ({ result, stuck }) => (stuck && result !== "loop" ? `${result}, after getting stuck` : result);
const verdictOf = (tag, one) => make(tag, toneOf(one), resultOf(one));
const questionOf = (task) => tasks[task].question.replace(/^(.{160}).+/su, "$1…");

function metricsTable(some, slice, order = [...arms.keys()]) {
  const rows = [...grouped(some, (one) => [one.arm])]
    .sort(([x], [y]) => order.indexOf(x) - order.indexOf(y))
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
    const { key } = tasks[task];
    return [link({ task: key, left, right }, key), questionOf(task), ...results];
  };
  pair.forEach((arm, at) => (filters.elements["ab"[at]].value = arms[arm].label));
  return [
    make("h2", "", `They differ on ${whole(differing.length)} of ${whole(shared.size)} shared tasks`),
    make("p", "", `${names[0]} did better on ${wins}, and ${names[1]} on ${losses}.`,
      open ? ` Unsure answers leave ${open} open.` : ""),
    metricsTable(both, { shared: JSON.stringify(pair.map((arm) => arms[arm].label)) }, pair),
    glossary(differing.flatMap((task) => byTask.get(task)).map((one) => one.result)),
    ...paged(differing, (part) => table("differing", ["task", "question", ...names], part.map(row), 4)),
  ];
}

// An episode has one cause, but may get stuck and then end otherwise. This reconciles the counts.
function loopNote(some) {
  if (state.result === data.loopAsCause) {
    const all = link({ result: "loop" }, "Show all that looped or got stuck");
    return make("p", "loops", "These are the failures counted under loop. ", all);
  }
  if (state.result !== "loop" || !some.length) return "";
  const stuck = some.filter((one) => one.stuck).length;
  const ways = [
    [stuck, "got stuck and had to give a last answer"],
    [some.length - stuck, "looped and never answered"],
  ].filter(([count]) => count);
  const results = [...grouped(some, (one) => [one.result])].map(([name, own]) => [own.length, name]);
  const said = (counts) => counts.map(([count, words]) => `${whole(count)} ${words}`);
  return make(
    "p",
    "loops",
    `${said(ways).join(", and ")}. By result: ${said(results).join(", ")}. `,
    "The failures chart counts each failure once, under its first cause.",
  );
}

function list() {
  const words = (state.search ?? "").trim().toLowerCase();
  const textOf = ({ task, searched }) =>
    [tasks[task].key, tasks[task].question, tasks[task].expected, searched].join("\n");
  const sharing = arms.flatMap(({ label }, arm) =>
    state.shared?.includes(JSON.stringify(label)) ? [taskScores(episodes.filter((e) => e.arm === arm))] : [],
  );
  const some = matching(FACETS)
    .filter((one) => sharing.every((scores) => scores.has(one.task)))
    .filter((one) => !words || textOf(one).toLowerCase().includes(words));
  const row = (one) => [
    link({ task: tasks[one.task].key, left: idOf(one) }, tasks[one.task].key),
    questionOf(one.task),
    nameOf(one),
    verdictOf("span", one),
    shown(figures([one]), "seconds"),
    String(figures([one]).toolCalls ?? "unknown"),
    shown(figures([one]), "tokens"),
  ];
  const headers = ["task", "question", "arm", "result", "seconds", ...HEADERS.slice(2)];
  return [
    make("output", "note", `${whole(some.length)} of ${whole(episodes.length)} episodes`),
    sharing.length ? make("p", "note", "Only tasks that both arms share. ", link({ shared: "" }, "Show all")) : "",
    loopNote(some),
    glossary(some.map((one) => one.result)),
    ...paged(some, (part) => table("episodes", headers, part.map(row), 4)),
  ];
}
