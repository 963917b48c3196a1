// A task's dialog: the traces of two episodes, side by side.

const SHORT_STEP = { characters: 600, lines: 12 };
const NOT_STORED =
  "These are the messages that were sent. The log does not store what went with them: " +
  "native tool schemas, a reply format, or the server's chat template.";

async function unpack({ packed }) {
  if (!packed) return null;
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

function expandable(text) {
  const lines = text.slice(0, SHORT_STEP.characters).split("\n", SHORT_STEP.lines);
  const start = lines.join("\n");
  if (start === text) return [make("p", "", text)];
  const [short, more] = [`${start}…`, `Show all ${whole(text.length)} characters`];
  const [body, button] = [make("p", "", short), make("button", "more", more)];
  button.addEventListener("click", () => {
    const wasShort = button.textContent === more;
    body.textContent = wasShort ? text : short;
    button.textContent = wasShort ? "Show less" : more;
    if (!wasShort) button.scrollIntoView({ block: "nearest" });
  });
  return [body, button];
}

function promptOf(numbers, messages) {
  if (!numbers.length) return make("div", "note", "The log has no prompt for this step.");
  const box = make("details", "prompt", make("summary", "", "Prompt sent to the model"));
  const message = ([role, text]) => make("div", "message", make("h5", "", role), make("p", "", text));
  // All the prompts of a long episode together would be many times its size.
  const fill = () => box.append(...numbers.map((at) => message(messages[at])), make("div", "note", NOT_STORED));
  box.addEventListener("toggle", fill, { once: true });
  return box;
}

function stepsOf({ steps, messages }) {
  if (!steps.length) return [make("p", "note", "The log has no steps for this episode.")];
  return steps.map(({ kind, heading, body, prompt }) => {
    const sent = prompt ? promptOf(prompt, messages) : "";
    return make("div", `step ${kind}`, make("h4", "", heading), sent, ...expandable(body));
  });
}

function leftOut({ run, task, arm }) {
  const command = `patternbench show ${data.runs[run]} ${tasks[task].argument} -p ${arms[arm].argument} --prompts`;
  return [
    make("p", "", "This episode's steps were left out to keep the page small. This prints them:"),
    make("pre", "", command),
  ];
}

function column(one, trace, side, own) {
  const select = Object.assign(make("select", ""), { name: side, ariaLabel: `Arm on the ${side}` });
  select.append(...own.map((e) => new Option(`${nameOf(e)}: ${e.result}`, idOf(e), false, e === one)));
  const found = figures([one]);
  const time = found.timed ? `${shown(found, "seconds")} s` : "not timed";
  const meaning = data.meanings[one.result];
  const article = make(
    "article",
    "",
    select,
    verdictOf("h3", one),
    meaning ? make("p", "meaning", `${meaning[0].toUpperCase()}${meaning.slice(1)}.`) : "",
    ...(trace ? [...expandable(trace.ending), make("p", "note", trace.grounds)] : []),
    make("p", "note", `${time} · ${shown(found, "tokens")} tokens`),
    ...(trace ? stepsOf(trace) : leftOut(one)),
  );
  article.style.borderColor = arms[one.arm].colour;
  return article;
}

function showQuestion(task, trace) {
  const { questions, expected, rubric } = trace ?? { questions: [task.question], expected: task.expected };
  $("key").textContent = [task.key, ...task.tags].join(" · ");
  $("asked").replaceChildren(...questions.map((question) => make("h3", "", question)));
  const lines = Object.entries({ Expected: expected, Rubric: rubric }).filter(([, text]) => text);
  $("expected").replaceChildren(...lines.map(([name, text]) => make("p", "", make("b", "", `${name}: `), text)));
}

async function showTask() {
  const number = tasks.findIndex((task) => task.key === state.task);
  if (number < 0) return dialog.close();
  const own = episodes.filter((one) => one.task === number);
  const left = own.find((one) => idOf(one) === state.left) ?? own[0];
  const others = own.filter((one) => one !== left);
  const right =
    own.find((one) => idOf(one) === state.right) ??
    others.find((one) => one.correct !== left.correct) ??
    others[0];
  const [pair, asked] = [right ? [left, right] : [left], state];
  const traces = await Promise.all(pair.map(unpack));
  if (state !== asked) return; // The address changed meanwhile.

  const focused = dialog.contains(document.activeElement) && document.activeElement.name;
  const rightOnes = own.filter((one) => one.correct).map(nameOf);
  showQuestion(tasks[number], traces.find(Boolean));
  $("others").textContent = `Got it right: ${rightOnes.join("; ") || "none"}.`;
  $("columns").replaceChildren(...pair.map((one, at) => column(one, traces[at], ["left", "right"][at], own)));
  if (!dialog.open) dialog.showModal();
  if (focused) dialog.querySelector(`[name=${focused}]`).focus();
  else dialog.scrollTop = 0;
}
