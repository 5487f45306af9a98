const LEVELS = { requested: "requested", l2: "at L2", dram: "at DRAM" };
const SOURCES = { global: "wu-k", spare: "wu-grey", shared: "wu-q", register: "wu-v" };

const controls = (data) => [
  choice("step", "Step", Object.keys(data.steps)),
  choice("level", "Count the bytes", Object.keys(LEVELS), (level) => LEVELS[level]),
  slider("input", "Follow the input", range(16).map((j) => 16 + j), (j) => `x[${j}]`),
];

function band(data, s, width) {
  const inputs = data.outputs + data.taps + 1;
  const left = 22;
  const cell = Math.min((width - left) / inputs, 7);
  const top = 30;
  const x = (j) => left + j * cell;
  const bottom = top + data.outputs * cell;
  const square = (j, y, name) => box(x(j), y, cell - 1, cell - 1, name);
  return picture(width, bottom + 36, "For each output, where its inputs come from",
    s.step === "shared" && [
      label(left, 11, "first, one copy of each into the tile", "start"),
      range(inputs - 2).map((j) => square(j, top - cell - 5, SOURCES.global)),
    ],
    box(left, top, inputs * cell, data.outputs * cell, "wu-empty"),
    data.steps[s.step].uses.map(([i, j, source]) => square(j, top + i * cell, SOURCES[source])),
    box(x(s.input) - 1.5, top - cell - 7, cell + 2, bottom - top + cell + 8, "wu-mark"),
    [0, 16, 32].map((j) => label(x(j) + cell / 2, bottom + 15, j)),
    upright(11, (top + bottom) / 2, `outputs 0 to ${data.outputs - 1}, downwards`),
    label(x(inputs / 2), bottom + 31, "inputs"));
}

function roofline(data, s, width) {
  const [left, right, top, bottom] = [42, width - 12, 12, 250];
  const x = (intensity) => left + ((right - left) * Math.log2(intensity / 0.25)) / 7;
  const y = (speed) => bottom - ((bottom - top) * Math.log2(speed / 2)) / 5;
  const at = (step) => ({ cx: x(step.intensity[s.level]), cy: y(step.tflops) });
  const own = data.taps / 4;
  const chosen = at(data.steps[s.step]);
  const late = chosen.cx > x(1);
  return picture(width, bottom + 36, "Measured speed against intensity, under the roofline",
    [2, 4, 8, 16, 32, 64].map((speed) => [rule(left, y(speed), right, y(speed)), label(left - 5, y(speed) + 4, speed, "end")]),
    [0.25, 1, 4, 16].map((intensity) => [rule(x(intensity), top, x(intensity), bottom), label(x(intensity), bottom + 15, intensity)]),
    h("path", { class: "wu-curve wu-grey", d: `M${x(2 / data.bandwidth)} ${bottom}L${x(data.peak / data.bandwidth)} ${y(data.peak)}H${right}` }),
    label(x(7) + 4, y(7 * data.bandwidth) + 12, "DRAM's roof", "start"),
    rule(x(own), top, x(own), bottom, "wu-dashed"),
    label(x(own) + 6, bottom - 20, "the algorithm's", "start"),
    label(x(own) + 6, bottom - 6, `own ${own}`, "start"),
    Object.values(data.steps).map((step) => h("circle", { ...at(step), r: 4, class: "wu-grey" })),
    h("circle", { ...chosen, r: 6.5, class: "wu-s" }),
    label(chosen.cx + (late ? 11 : -8), chosen.cy + (late ? 8 : 21), s.step, "start", { "font-weight": 700 }),
    upright(10, (top + bottom) / 2, "measured TFLOP/s (log scale)"),
    label((left + right) / 2, bottom + 31, `FLOPs for each byte ${LEVELS[s.level]} (log scale)`));
}

function draw({ data, s, width }) {
  const step = data.steps[s.step];
  const sources = step.uses.filter(([, j]) => j === s.input).map(([, , source]) => source);
  const loads = s.step === "shared" ? 1 : sources.filter((source) => source === "global" || source === "spare").length;
  const intensity = step.intensity[s.level];
  const share = step.tflops / Math.min(intensity * data.bandwidth, data.peak);
  return [
    say(`x[${s.input}] is used ${data.taps} times, and loaded from global memory `, strong(plural(loads, "time")), ". ",
      `For each output the simulator counts ${step.loads.global.toFixed(1)} numbers loaded from global memory`,
      s.step === "naive" ? ", half of them weights," : "", ` and ${whole(step.loads.shared)} from shared memory.`),
    say(`At ${intensity.toFixed(2)} FLOPs for each byte ${LEVELS[s.level]}, its ${step.speed} is `,
      strong(`${whole(100 * share)}% of the roof`), share > 1.05 ? ", so these bytes cannot all have come from DRAM." : "."),
    columns(width,
      [h("div", { class: "wu-title" }, "Where each output finds its inputs"), band(data, s, halfOf(width))],
      [h("div", { class: "wu-title" }, "The steps on the roofline"), roofline(data, s, halfOf(width))]),
    legend([SOURCES.global, "loaded from global memory"], [SOURCES.shared, "from shared memory"],
      [SOURCES.register, "already in a register"], [SOURCES.spare, "loaded, and not used"]),
    note(`The grey dots are the other steps. Requested bytes are the simulator's. Speeds, roofs, and bytes at L2 and DRAM are the hardware's. ${data.source}`),
  ];
}
