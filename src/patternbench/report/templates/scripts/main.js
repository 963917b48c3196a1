// Draws what the address names, and turns each input into an address.

const PNG_SCALE = 2;

let drawn;
function render() {
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const view = VIEWS.includes(state.view) ? state.view : VIEWS[0];
  // Opening a task leaves the view as it is, so that its scroll position and focus come back.
  if (drawn !== address(CLOSED)) {
    drawn = address(CLOSED);
    const withTask = state;
    state = { ...state, ...CLOSED };
    if (document.body.dataset.shown !== view) scrollTo(0, 0);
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

// The browser draws the PNG from the SVG, so that the page need not hold each chart twice.
function asPng(picture) {
  const [width, height] = [picture.naturalWidth, picture.naturalHeight].map((side) => PNG_SCALE * side);
  const canvas = Object.assign(make("canvas", ""), { width, height });
  canvas.getContext("2d").drawImage(picture, 0, 0, width, height);
  return canvas.toDataURL("image/png");
}
for (const figure of document.querySelectorAll("figure")) {
  const [png, svg] = figure.querySelectorAll("a[download]");
  const picture = figure.querySelector("img");
  png.addEventListener("click", () => (png.href = asPng(picture)));
  svg.addEventListener("click", () => (svg.href = picture.src));
}

document.addEventListener("input", ({ target }) => {
  const { name, value } = target;
  // One side's default depends on the other side, so a change to either fixes both.
  const sides = [...(target.closest(".sides")?.querySelectorAll("select") ?? [])];
  const fixed = Object.fromEntries(sides.map((side) => [side.name, side.value]));
  const next = address({ ...fixed, [name]: value, ...(dialog.open ? {} : { rows: "" }) });
  // One search is one step back, and not one for each letter.
  history[name === "search" && state.search ? "replaceState" : "pushState"](null, "", next);
  render();
});
filters.addEventListener("submit", (event) => event.preventDefault());
$("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => state.task && !dialog.open && (location.hash = address(CLOSED)));
addEventListener("hashchange", render);
render();
