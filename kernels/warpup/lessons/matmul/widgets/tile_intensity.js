const controls = (data) => [
  choice("rows", "A block's rows", data.block_sides),
  choice("cols", "A block's columns", data.block_sides),
  choice("thread_rows", "A thread's rows", data.thread_sides),
  choice("thread_cols", "A thread's columns", data.thread_sides),
];

// The block's tile, beside the column of A and under the row of B that one value of k brings.
function tiles(s, width) {
  const scale = Math.min((width - 60) / Math.max(s.cols, 40), 190 / Math.max(s.rows, 40));
  const [left, top, thick] = [44, 38, 10];
  const [wide, high] = [s.cols * scale, s.rows * scale];
  const [across, down] = [s.thread_cols * scale, s.thread_rows * scale];
  const faint = { opacity: 0.35 };
  return picture(width, top + high + 26, "A block's tile of C, and one thread's part of it",
    box(left - thick - 6, top, thick, high, "wu-q", faint), box(left - thick - 6, top, thick, down, "wu-q"),
    box(left, top - thick - 6, wide, thick, "wu-k", faint), box(left, top - thick - 6, across, thick, "wu-k"),
    box(left, top, wide, high, "wu-pale"),
    across >= 2.5 && range(s.cols / s.thread_cols).map((j) => rule(left + j * across, top, left + j * across, top + high)),
    down >= 2.5 && range(s.rows / s.thread_rows).map((i) => rule(left, top + i * down, left + wide, top + i * down)),
    box(left, top, across, down, "wu-s"), box(left, top, across, down, "wu-mark"),
    label(left, 14, `${s.cols} numbers of B`, "start"),
    upright(18, top + high / 2, `${s.rows} of A`),
    label(left, top + high + 16, `C: ${whole(s.rows * s.cols)} multiply-adds for each k`, "start"));
}

function curve(data, s, width) {
  const [left, right, top, bottom] = [40, width - 16, 20, 220];
  const x = (rows) => left + ((right - left) * Math.log2(rows / 16)) / 4;
  const y = (intensity) => bottom - ((bottom - top) * intensity) / 64;
  const path = (cols) => `M${data.block_sides.map((rows) => `${x(rows)} ${y(data.intensity[rows][cols])}`).join("L")}`;
  return picture(width, 268, "Intensity against the rows of a block's tile",
    [0, 16, 32, 48, 64].map((intensity) => label(left - 6, y(intensity) + 4, intensity, "end")),
    rule(left, top, left, bottom), rule(left, bottom, right, bottom),
    data.block_sides.map((side) => [label(x(side), bottom + 15, side), h("path", { d: path(side), class: "wu-axis" })]),
    rule(left, y(data.ridge), right, y(data.ridge), "wu-dashed"),
    label(left + 5, y(data.ridge) - 5, `ridge: ${whole(data.ridge)}`, "start"),
    h("path", { d: path(s.cols), class: "wu-curve wu-s" }),
    label(right, y(data.intensity[256][s.cols]) - 7, `${s.cols} columns`, "end"),
    h("circle", { cx: x(s.rows), cy: y(data.intensity[s.rows][s.cols]), r: 6, class: "wu-s" }),
    upright(10, (top + bottom) / 2, "FLOPs for each byte loaded"),
    label((left + right) / 2, 252, "a block's rows (log scale)"));
}

function supply(title, value, needed, unit) {
  const share = Math.min(value / needed, 1);
  return h("div", { class: "wu-meter" },
    h("div", {}, h("span", {}, title), strong(`${whole(100 * share)}% of the peak`)),
    h("div", { class: "wu-track" }, h("i", { class: share < 1 ? "wu-bad" : "wu-v", style: `width:${100 * share}%` })),
    h("small", {}, `${Number(value.toFixed(2))} ${unit}, where ${whole(needed)} are needed`));
}

function draw({ data, s, width }) {
  const { threads, registers, reuse, problem } = data.tilings[[s.rows, s.cols, s.thread_rows, s.thread_cols].join()];
  return [
    supply("Global memory can feed", data.intensity[s.rows][s.cols], data.ridge, "FLOPs for each byte"),
    supply("Shared memory can feed", reuse, data.shared_ridge, "multiply-adds for each number read"),
    say("The block has ", strong(plural(threads, "thread")), ". For each k, the outlined one reads ",
      `${s.thread_rows} + ${s.thread_cols} numbers and does ${plural(s.thread_rows * s.thread_cols, "multiply-add")}, in `,
      strong(plural(registers, "register")), " and some more for addresses."),
    problem ? h("p", { class: "wu-alarm" }, problem) : false,
    h("div", { style: "margin-top:10px" }, columns(width, tiles(s, halfOf(width)), curve(data, s, halfOf(width)))),
    note("The grey curves are for the other numbers of columns. These are limits worked out for an H100 in float32, with no help from caches or from wide reads. They are not measurements."),
  ];
}
