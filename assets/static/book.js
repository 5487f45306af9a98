// What the theme does not do for a page.

// A link to a passage opens its folds and marks its words. Formulas and widgets then grow above it,
// so it is kept in view until the reader takes over.
function showPassage(article) {
  const passage = document.getElementById(location.hash.slice(1));
  const phrases = new URLSearchParams(location.search).getAll("mark");
  if (!passage || !phrases.length) return;
  for (let fold = passage.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  const stems = phrases.map(tellingStems);
  const present = stemsOf(passage.textContent);
  const whole = stems.filter((phrase) => phrase.every((word) => present.includes(word)));
  markWords(passage, (whole.length ? whole : stems).flat());
  const observer = new ResizeObserver(() => {
    const shown = passage.offsetHeight > innerHeight / 2 && passage.querySelector("mark") || passage;
    shown.scrollIntoView({ block: "center", behavior: "instant" });
  });
  observer.observe(article);
  for (const event of ["wheel", "pointerdown", "keydown", "hashchange"]) addEventListener(event, () => observer.disconnect());
}

// Closing the drawer returns the focus, and with it the page, to where it was. So the link waits.
function closeDrawerOnChoice(drawer) {
  drawer?.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    drawer.addEventListener("close", () => location.assign(link.href), { once: true });
    drawer.close();
  });
}

const SCROLLERS = ".pst-scrollable-table-container, .wu-table, div.math, .cell_output > .text_html, .highlight > pre";

// Tells the style on which sides a box has more, and which numbers its edges cut: 32,76 is not 32,768.
function showEdges(box) {
  const hidden = { left: box.scrollLeft, right: box.scrollWidth - box.clientWidth - box.scrollLeft };
  const sides = Object.keys(hidden).filter((side) => hidden[side] > 2).join(" ");
  if (!sides && !box.dataset.more) return;
  box.dataset.more = sides;
  const { left, right } = box.getBoundingClientRect();
  const cut = [];
  const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  while (sides && walker.nextNode()) {
    for (const number of walker.currentNode.data.matchAll(/\d[\d,.]*(e[-+]?\d+)?/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, number.index);
      range.setEnd(walker.currentNode, number.index + number[0].length);
      const at = range.getBoundingClientRect();
      if ([left, right].some((edge) => at.left < edge - 1 && edge + 1 < at.right)) cut.push(range);
    }
  }
  const blanked = CSS.highlights.get("wu-cut");
  [...blanked].filter((range) => box.contains(range.startContainer)).forEach((range) => blanked.delete(range));
  cut.forEach((range) => blanked.add(range));
}

function watchScrollers(article) {
  CSS.highlights.set("wu-cut", new Highlight());
  // Whatever makes a box too wide also changes the article's size: a formula, a widget, a fold.
  new ResizeObserver(() => requestAnimationFrame(() => article.querySelectorAll(SCROLLERS).forEach(showEdges))).observe(article);
  article.addEventListener("scroll", ({ target }) => target.matches(SCROLLERS) && showEdges(target), true);
}

// A site that was built without its address links its notebooks to its pages by relative paths.
// They would lead nowhere from the reader's disk, and the browser knows the address.
function completeLinksOnDownload(button) {
  if (!button || document.querySelector(".wu-colab") || location.protocol === "file:") return;
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    const notebook = await (await fetch(button.href)).json();
    const complete = (line) => line.replace(/(?<=\]\()\.\.\/[^\s)]+/g, (path) => new URL(path, button.href));
    for (const cell of notebook.cells) if (cell.cell_type === "markdown") cell.source = cell.source.map(complete);
    const href = URL.createObjectURL(new Blob([JSON.stringify(notebook, null, 1)], { type: "application/x-ipynb+json" }));
    Object.assign(document.createElement("a"), { href, download: button.pathname.split("/").at(-1) }).click();
  });
}

document.addEventListener("DOMContentLoaded", () => {
  const article = document.querySelector(".bd-article");
  if (!article) return;
  showPassage(article);
  closeDrawerOnChoice(document.getElementById("pst-secondary-sidebar-modal"));
  completeLinksOnDownload(document.querySelector(".wu-download"));
  watchScrollers(article);
});
