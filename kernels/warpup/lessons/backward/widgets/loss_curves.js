const COLOURS = ["wu-grey", "wu-q", "wu-bad", "wu-v"];
const SMALLEST = -9; // the power of ten at the foot of the differences' axis

const controls = ({ curves }) => [
  choice("view", "Show", ["loss", "difference"]),
  slider("step", "Step", range(curves[0].losses.length)),
];

// The smallest of 1, 2 and 5 times a power of ten that crosses `span` in at most five strides.
function stride(span) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  return [1, 2, 5, 10].map((factor) => factor * power).find((value) => span / value <= 5);
}
const ticksTo = (end, by) => range(Math.floor(end / by) + 1).map((index) => Number((index * by).toPrecision(6)));

function draw({ data, s, width }) {
  const [reference] = data.curves;
  const apart = s.view === "difference";
  const distance = (loss, step) =>
    loss === null || reference.losses[step] === null ? null : Math.abs(loss - reference.losses[step]);
  const curves = data.curves
    .map(({ name, losses }, index) => ({ name, colour: COLOURS[index], values: apart ? losses.map(distance) : losses }))
    .slice(apart ? 1 : 0);

  const last = reference.losses.length - 1;
  const highest = Math.max(1, ...curves.flatMap((curve) => curve.values));
  const [left, right, top, bottom] = [54, width - 12, 8, 216];
  const height = (value) =>
    apart ? (Math.log10(value) - SMALLEST) / (Math.log10(highest) - SMALLEST) : value / highest;
  const x = (step) => left + ((right - left) * step) / last;
  const y = (value) => bottom - (bottom - top) * Math.max(height(value), 0);
  const ticks = apart ? [SMALLEST, -6, -3, 0].map((power) => 10 ** power) : ticksTo(highest, stride(highest));
  const path = (values) => values.map((value, step) =>
    (value === null ? "" : `${(values[step - 1] ?? null) === null ? "M" : "L"}${x(step)} ${y(value)}`)).join("");
  const text = (value) =>
    value === null ? "not finite" : !apart || value >= 0.01 ? value.toFixed(4) : value && value.toExponential(0);
  const title = apart ? `difference from ${reference.name} (log scale)` : "loss (cross-entropy)";

  return [
    picture(width, bottom + 36, `The ${title} at each step of training`,
      ticks.map((value) => [
        rule(left, y(value), right, y(value)),
        label(left - 6, y(value) + 4, apart && value < 1 ? value.toExponential(0) : value, "end"),
      ]),
      ticksTo(last, Math.max(stride(last), 1)).map((step) => label(x(step), bottom + 15, step)),
      rule(x(s.step), top, x(s.step), bottom, "wu-dashed"),
      // The reference is a broad band, so that it still shows under a curve that lies on it.
      curves.map(({ colour, values }) => h("path", {
        d: path(values), class: `wu-curve ${colour}`, "stroke-linejoin": "round",
        style: colour === COLOURS[0] && "stroke-width:9",
      })),
      upright(11, (top + bottom) / 2, title),
      label((left + right) / 2, bottom + 32, "step of training")),
    legend(...curves.map(({ name, colour }) => [colour, name])),
    say(`At step ${s.step}, the ${apart ? `difference from ${reference.name}` : "loss"} is `,
      curves.map(({ name, values }, index) => [index > 0 && "; ", strong(text(values[s.step])), ` for ${name}`]), "."),
    apart && note(`A difference below 1e${SMALLEST}, or none at all, is drawn at the foot.`),
  ];
}
