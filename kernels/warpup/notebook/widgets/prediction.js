// A control's values are a list. This stands in for the list of every text.
const ANY_TEXT = { includes: () => true, indexOf: (text) => text };

function buildBox({ title }, pick) {
  const input = h("input", {
    type: "text", inputmode: "decimal", autocomplete: "off", "aria-label": title,
    onkeydown: (event) => event.key === "Enter" && check(),
    style: "background:var(--wash);border:1px solid var(--line);border-radius:5px;color:inherit;font:inherit;height:32px;min-width:0;padding:0 9px;width:180px",
  });
  const check = () => pick(input.value);
  const row = h("div", { style: "display:flex;gap:6px" }, input, h("button", { type: "button", class: "wu-go", onclick: check }, "Check"));
  let shown = "";
  // A redraw must not wipe out what is being typed.
  return [h("div", {}, h("b", {}, title), row), (text) => text !== shown && (input.value = shown = text)];
}

// The box's own unit may follow the number, in the singular too. Any other unit is refused.
function withoutUnit(text, unit) {
  const ending = [unit, unit.replace(/s\b/, "")].find((form) => text.endsWith(form)) ?? "";
  return text.slice(0, text.length - ending.length).trim();
}

// Commas or spaces may separate thousands. "1,5" is refused, since it could mean 1.5 or 15.
function parse(text, unit) {
  const number = /^[-+]?(\d{1,3}([, _]\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?$/i;
  const bare = withoutUnit(text.trim().toLowerCase().replace(/\s+/g, " "), unit.toLowerCase());
  return bare && number.test(bare) ? Number(bare.replace(/[, _]/g, "")) : NaN;
}

function controls(data) {
  return [{ build: buildBox, key: "guess", title: `Your prediction (${data.unit})`, values: ANY_TEXT }];
}

function verdict({ answer, stated, tolerance, unit }, text) {
  if (!text.trim()) {
    const room = tolerance ? `Within ${Number((100 * tolerance).toPrecision(3))}% counts.` : "The answer is exact.";
    return ["wu-grey", "Work it out, then check it. ", room];
  }
  const guess = parse(text, unit);
  if (!Number.isFinite(guess)) return ["wu-grey", "That is not a number. ", `Write it like 1,024 or 2.5, in ${unit}.`];
  if (Math.abs(guess - answer) <= (tolerance + 1e-9) * Math.abs(answer)) return ["wu-v", strong("Right: "), `${stated}.`];
  return ["wu-bad", strong(`${text.trim()} is too ${guess > answer ? "high" : "low"}. `), "Try again, or open a hint."];
}

function draw({ data, s }) {
  const [colour, ...words] = verdict(data, s.guess);
  return h("div", { class: "wu-legend", role: "status", style: "font-size:14px;margin:0;overflow-wrap:anywhere" },
    h("span", {}, h("i", { class: colour }), words));
}
