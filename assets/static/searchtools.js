// The search page. It takes the place of Sphinx's file of this name, and finds passages, not pages.
// SECTIONS comes from warpup.book.search.

const MOST_RESULTS = 40;
const EXCERPT = 240; // characters

const phraseOf = (text) => ` ${stemsOf(text).join(" ")} `;
const placeOf = (url) => url.pathname + url.hash;

// How well a passage answers the query, or 0 if it lacks a word that its heading lacks too.
function score(passage, section, query) {
  const [text, heading] = [phraseOf(passage.text), phraseOf(section.heading)];
  const within = (words) => query.stems.filter((word) => words.includes(` ${word} `)).length;
  if (within(text + heading) < query.stems.length) return 0;
  if (passage.code) return within(text) ? 0.5 + 0.4 * text.includes(query.phrase) : 0;
  return 1 + within(text) / query.stems.length + Math.min(text.split(query.phrase).length - 1, 3)
    + 4 * heading.includes(query.phrase)
    + 6 * (passage.bold ?? []).some((words) => phraseOf(words) === query.phrase);
}

// A term's definitions, the lessons that they name, and then the best passage of each other section.
function search(query) {
  const all = SECTIONS.flatMap((section) => section.passages.map((passage) => ({
    section,
    passage,
    url: new URL(`${section.page}#${passage.anchor}`, location),
    score: score(passage, section, query),
  })));
  const termAt = ({ passage }) => (passage.terms ?? []).map(phraseOf).indexOf(query.phrase);
  const definitions = all.filter((hit) => termAt(hit) >= 0).sort((a, b) => termAt(a) - termAt(b));
  const lessons = definitions.flatMap(({ passage, url }) => (passage.lessons ?? []).flatMap((link) => {
    const lesson = all.find((hit) => placeOf(hit.url) === placeOf(new URL(link, url)));
    if (!lesson) return [];
    // An entry may define several terms, and the section may come to this one later.
    const uses = (hit) => hit.section === lesson.section && !hit.passage.code && phraseOf(hit.passage.text).includes(query.phrase);
    return [lesson, ...all].find(uses) ?? [];
  }));
  const rest = all.filter((hit) => hit.score).sort((a, b) => b.score - a.score);
  const seen = new Set();
  return [...definitions, ...lessons, ...rest].filter(({ section, passage }) => {
    const key = passage.terms ? passage : section;
    return !seen.has(key) && seen.add(key);
  });
}

function excerpt({ text, code }, query) {
  if (code) {
    const count = (line) => query.stems.filter((word) => stemsOf(line).includes(word)).length;
    return text.split("\n").reduce((best, line) => (count(line) > count(best) ? line : best)).trim();
  }
  const words = [...text.matchAll(WORD)];
  const opensPhrase = (_, at) => query.stems.every((wanted, next) => stem(words[at + next]?.[0] ?? "") === wanted);
  const first = (words.find(opensPhrase) ?? words.find(([word]) => query.stems.includes(stem(word))))?.index ?? 0;
  const start = first < EXCERPT / 2 ? 0 : text.lastIndexOf(" ", first - EXCERPT / 4) + 1;
  const end = text.indexOf(" ", start + EXCERPT);
  return (start ? "… " : "") + (end < 0 ? text.slice(start) : `${text.slice(start, end)} …`);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function result({ section, passage, url }, query) {
  url.searchParams.set("mark", query.text);
  const title = [...new Set([section.title, passage.terms ? passage.bold[0].slice(0, -1) : section.heading])];
  const words = element(passage.code ? "code" : "span", {}, excerpt(passage, query));
  markWords(words, query.stems);
  return element("li", {}, element("a", { href: url }, title.join(" › ")), element("p", {}, words));
}

document.addEventListener("DOMContentLoaded", () => {
  const text = new URLSearchParams(location.search).get("q")?.trim();
  if (!text) return;
  document.querySelectorAll('input[name="q"]').forEach((input) => (input.value = text));
  const query = { text, phrase: phraseOf(text), stems: tellingStems(text) };
  const hits = query.stems.length ? search(query) : [];
  const summary = hits.length > MOST_RESULTS ? `The best ${MOST_RESULTS} of ${hits.length} passages.`
    : ["No passage has all of these words.", "One passage."][hits.length] ?? `${hits.length} passages.`;
  document.getElementById("search-results").append(
    element("p", { role: "status" }, summary),
    element("ul", { className: "search" }, ...hits.slice(0, MOST_RESULTS).map((hit) => result(hit, query))),
  );
});
