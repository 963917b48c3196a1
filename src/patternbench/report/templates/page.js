"use strict";
const { arms, tasks } = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");

// Strings become text nodes, so nothing from a run is ever read as markup.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const nameOf = ({ arm, repeat }) => arms[arm].name + (repeat ? `, try ${repeat + 1}` : "");
const verdictOf = (tag, { verdict }) => make(tag, verdict === "right" ? "right" : "wrong", verdict);

function column(episode) {
  const steps = episode.steps.map(([kind, heading, body]) =>
    make("div", `step ${kind}`, make("h4", "", heading), make("p", "", body)),
  );
  const article = make(
    "article",
    "",
    make("h3", "", nameOf(episode)),
    verdictOf("p", episode),
    make("p", "", episode.ending),
    make("p", "note", episode.totals),
    ...steps,
  );
  article.style.borderColor = arms[episode.arm].colour;
  return article;
}

function openTask(task, episode) {
  document.getElementById("asked").replaceChildren(
    make("p", "note", [`${task.suite}/${task.id}`, ...task.tags].join(" · ")),
    ...task.questions.map((question) => make("h3", "", question)),
    make("p", "", `Expected: ${task.expected}`),
  );
  const columns = task.episodes.map(column);
  document.getElementById("columns").replaceChildren(...columns);
  const dialog = document.getElementById("task");
  dialog.showModal();
  columns[task.episodes.indexOf(episode)].scrollIntoView({ inline: "nearest" });
  dialog.scrollTop = 0;
}

const rows = tasks.flatMap((task) =>
  task.episodes.map((episode) => {
    const node = make(
      "tr",
      "",
      make("td", "", make("button", "", task.id)),
      make("td", "", task.questions.join(" ")),
      make("td", "", nameOf(episode)),
      verdictOf("td", episode),
      make("td", "figure", episode.totals),
    );
    node.addEventListener("click", () => openTask(task, episode));
    return {
      node,
      arm: [arms[episode.arm].name],
      verdict: episode.verdict === "right" ? ["right"] : ["any failure", episode.verdict],
      suite: [task.suite],
      tag: task.tags,
      text: [task.id, ...task.questions, task.expected, episode.ending].join("\n").toLowerCase(),
    };
  }),
);

const choices = [...filters.querySelectorAll("select")];
for (const select of choices) {
  const values = [...new Set(rows.flatMap((row) => row[select.name]))].sort();
  select.append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
}

function filter() {
  const search = filters.elements.search.value.trim().toLowerCase();
  const shown = rows.filter(
    (row) =>
      row.text.includes(search) &&
      choices.every(({ name, value }) => !value || row[name].includes(value)),
  );
  document.getElementById("episodes").replaceChildren(...shown.map((row) => row.node));
  document.getElementById("count").value = `${shown.length} of ${rows.length} episodes`;
}

filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
filter();
