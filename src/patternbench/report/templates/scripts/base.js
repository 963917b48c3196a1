"use strict";
// The data, the address, and how elements are made.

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
    const [searched, packed] = data.traces[row] ?? [];
    return { ...Object.fromEntries(fields), searched, packed };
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
  const head = make("thead", "", line("th", headers));
  return make("div", "pan", make("table", `cards ${className}`, head, body));
}

function glossary(results) {
  const entries = Object.entries(data.meanings)
    .filter(([name]) => results.includes(name))
    .map(([name, meaning]) => make("div", "", make("dt", "", name), make("dd", "", meaning)));
  return make("dl", "key", ...entries);
}

function paged(items, toTable) {
  const most = Number(state.rows) || ROWS;
  const more = link({ rows: 2 * most }, `Show more of the ${whole(items.length)}`);
  return items.length ? [toTable(items.slice(0, most)), ...(items.length > most ? [more] : [])] : [];
}
