const SIDE = 32;
const PER_SECTOR = 8;

const controls = ({ order }) => [
  choice("step", "Kernel", order),
  slider("row", "Row of x", range(SIDE)),
  slider("column", "Column of x", range(SIDE)),
];

function draw({ data, s, width }) {
  const { warps, words, write, read } = data.steps[s.step];
  const [abreast, gap] = width >= 580 ? [3, GUTTER] : [2, 6];
  const size = Math.floor((width - (abreast - 1) * gap) / abreast);
  const [left, top] = [20, 18];
  const cell = (size - left - 4) / SIDE;

  // A place is [row, column] of a panel.
  const fill = (name, more) => ([r, c]) => box(left + c * cell, top + r * cell, cell - 0.7, cell - 0.7, name, more);
  const ring = ([r, c]) => h("circle", { cx: left + (c + 0.45) * cell, cy: top + (r + 0.45) * cell, r: cell, class: "wu-mark" });
  const panel = (title, across, group, rows, marks, element, ...cost) => h("div", { style: `width:${size}px` },
    h("div", { class: "wu-title" }, title),
    picture(size, top + (SIDE + 1) * cell + 2, title,
      label(left + 16 * cell, 11, across),
      [0, 8, 16, 24].map((r) => label(left - 4, top + (r + 0.5) * cell + 4, r, "end")),
      box(left, top, SIDE * cell, rows * cell, "wu-empty"),
      range(SIDE / group + 1).map((i) => rule(left + i * group * cell, top, left + i * group * cell, top + rows * cell)),
      marks, element && ring(element)),
    h("div", { style: "font-size:12.5px" }, cost));

  const lanes = range(SIDE);
  const wordAt = (r, c) => [Math.floor(words[r][c] / SIDE), words[r][c] % SIDE];
  const sectors = (count) => strong(plural(count, "sector"));
  const x = panel("1. x, in global memory", "a row is 4 sectors", PER_SECTOR, SIDE,
    lanes.map((c) => [s.row, c]).map(fill("wu-q")), [s.row, s.column], "Load: ", sectors(SIDE / PER_SECTOR));

  const shared = words
    ? panel("2. The tile, in shared memory", "bank 0 to 31", 1, Math.ceil((Math.max(...words.at(-1)) + 1) / SIDE),
      [lanes.map((c) => wordAt(s.row, c)).map(fill("wu-q")), lanes.map((r) => wordAt(r, s.column)).map(fill("wu-k"))],
      wordAt(s.row, s.column), "Write: ", strong(plural(write, "wavefront")), ". Read: ", strong(read))
    : panel("2. Shared memory", "not used", SIDE, SIDE, [], null);

  const unused = (r) => box(left + (s.row - (s.row % PER_SECTOR)) * cell, top + r * cell, PER_SECTOR * cell, cell - 0.7, "wu-grey");
  const y = panel("3. y, in global memory", "a row is 4 sectors", PER_SECTOR, SIDE,
    words ? lanes.map((c) => [s.column, c]).map(fill("wu-k")) : [lanes.map(unused), lanes.map((r) => [r, s.row]).map(fill("wu-q"))],
    [s.column, s.row], "Store: ", sectors(words ? SIDE / PER_SECTOR : SIDE));

  const target = h("code", {}, `y[${s.column}][${s.row}]`);
  return [
    say(`Lane ${s.column} of warp ${s.row % warps} loads `, h("code", {}, `x[${s.row}][${s.column}]`),
      words
        ? [` and leaves it in bank ${wordAt(s.row, s.column)[1]}. Lane ${s.row} of warp ${s.column % warps} picks it up, and stores it to `, target, "."]
        : [", and itself stores it to ", target, ". Its neighbours each store to another row."]),
    h("div", { class: "wu-columns", style: `justify-content:center;gap:0 ${gap}px` }, x, shared, y),
    legend(["wu-q", "the warp that loads the ringed element"],
      words ? ["wu-k", "the warp that stores it"] : ["wu-grey", "the rest of each sector that it stores to"]),
  ];
}
