function controls({ runs, prompts }, s) {
  const count = runs[s.draft][s.task].length;
  return [
    slider("step", "Step", range(count), (step) => `${step + 1} of ${count}`),
    choice("task", "Task", Object.keys(prompts)),
    choice("draft", "Drafts from", Object.keys(runs)),
  ];
}

const accepted = ({ drafts, gave }) => gave.filter((token, at) => token === drafts[at]).length;
const tint = (colour) => `background:color-mix(in srgb, var(--${colour}) 30%, transparent)`;
const STYLES = { kept: tint("v"), own: tint("q"), wrong: `${tint("bad")};text-decoration:line-through`, unused: "opacity:0.7" };
const spaced = (token) => token.replaceAll(" ", "·").replaceAll("\n", "↵");
const chip = (token, kind) =>
  h("span", { "data-kind": kind, style: `${STYLES[kind]};border-radius:3px;padding:1px 3px;white-space:pre` }, spaced(token));

function draw({ data, s }) {
  const steps = data.runs[s.draft][s.task].slice(0, s.step + 1);
  const { drafts, gave } = steps.at(-1);
  const right = accepted(steps.at(-1));
  const total = sum(steps.map((step) => step.gave.length));

  const event = !drafts.length
    ? "There is nothing to guess, so this is a plain step."
    : right === drafts.length
      ? "Every draft is right, and the last row gives one more token."
      : `Draft ${right + 1} is wrong, and the model's own token takes its place.`;
  const line = (cells, tag = "td") => h("tr", {}, cells.map((cell) => h(tag, { style: "text-align:left" }, cell)));
  const before = [data.first[s.task], ...steps.slice(0, -1).flatMap((step) => step.gave)];
  const fed = [spaced(before.at(-1)), ...drafts.map((token, at) => chip(token, at < right ? "kept" : at === right ? "wrong" : "unused"))];
  const rows = fed.map((token, at) =>
    line([`${at}`, token, at < gave.length ? chip(gave[at], at < right ? "kept" : "own") : "(not used)"]));
  const answer = steps.flatMap((step) =>
    step.gave.map((token, at) => h("span", { style: STYLES[at < accepted(step) ? "kept" : "own"] }, token)));
  const text = { class: "wu-prose", style: "margin:0" };
  return [
    say(event, " So far, ", strong(`${plural(total, "token")} in ${plural(steps.length, "step")}`), "."),
    h("div", { class: "wu-title" }, `This step, with drafts from ${s.draft}`),
    h("table", {}, line(["row", "is fed", "and the model says"], "th"), rows),
    h("div", { class: "wu-title" }, "The answer so far"),
    h("p", text, data.first[s.task], answer),
    legend(["wu-v", "an accepted draft"], ["wu-q", "the model's own token"], ["wu-bad", "a rejected draft"]),
    h("div", { class: "wu-title" }, "The prompt"),
    h("p", text, data.prompts[s.task]),
    note(data.note),
  ];
}
