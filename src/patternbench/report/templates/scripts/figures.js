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
