const COLOURS = ["wu-k", "wu-q", "wu-v"];

const duration = (seconds) => (seconds < 1 ? `${whole(1000 * seconds)} ms` : `${Number(seconds.toFixed(1))} s`);

const controls = ({ traces, limits }) => [
  choice("trace", "Lengths", Object.keys(traces), (trace) => traces[trace]),
  choice("target", "Target", Object.keys(limits), (target) => `${target}, ${limits[target]}`),
];

function draw({ data, s, width }) {
  const curves = data.curves[s.trace];
  const loads = curves.flatMap((curve) => curve.loads);
  const fastest = Math.max(...loads.map((load) => load.rate));
  const [left, right, top, bottom] = [50, halfOf(width) - 10, 8, 196];
  const x = (rate) => left + ((right - left) * rate) / fastest;
  const tick = fastest > 14 ? 5 : 2;

  function panel(title, key, limit, ticks) {
    const high = Math.max(ticks.at(-1), ...loads.map((load) => load[key]));
    const low = ticks[0];
    const y = (value) => bottom - ((bottom - top) * Math.log(Math.max(value, low) / low)) / Math.log(high / low);
    const path = (curve) => `M${curve.loads.map((load) => `${x(load.rate)} ${y(load[key])}`).join("L")}`;
    return [
      h("div", { class: "wu-title" }, `${title} (log scale)`),
      picture(halfOf(width), bottom + 36, `${title} against requests a second`,
        ticks.map((value) => [rule(left, y(value), right, y(value)), label(left - 6, y(value) + 4, duration(value), "end")]),
        range(Math.floor(fastest / tick) + 1).map((index) => label(x(index * tick), bottom + 15, index * tick)),
        rule(left, y(limit), right, y(limit), "wu-dashed"),
        label(left + 2, y(limit) - 4, "limit", "start"),
        curves.map((curve, index) => h("path", { d: path(curve), class: `wu-curve ${COLOURS[index]}` })),
        curves.map((curve, index) =>
          h("circle", { cx: x(curve[s.target].rate), cy: y(curve[s.target][key]), r: 5, class: COLOURS[index] })),
        label((left + right) / 2, bottom + 32, "requests a second")),
    ];
  }

  const rate = (curve) => curve[s.target].rate;
  const [baseline] = curves;
  const best = curves.reduce((a, b) => (rate(b) > rate(a) ? b : a));
  return [
    say("A dot marks each capacity: the highest rate within both limits. ",
      best === baseline ? `None is above that of ${baseline.name}.`
        : ["The highest (", best.name, ") is ", strong(`${best.text[s.target].gain} times`), ` that of ${baseline.name}.`]),
    legend(...curves.map((curve, index) => [COLOURS[index], `${curve.name}: ${curve.text[s.target].rate} a second`])),
    columns(width,
      panel("P99 time between tokens", "tbt_p99_s", data.targets[s.target], [0.003, 0.01, 0.03, 0.1, 0.3]),
      panel("Median time in the queue", "queueing_p50_s", data.queueing, [0.001, 0.01, 0.1, 1, 10])),
    note(data.label),
  ];
}
