const KERNELS = { vector: "vector", rows: "matrix: rows", columns: "matrix: columns" };

function controls({ launches }, s) {
  const { cells } = launches[s.kernel][s.threads];
  return [
    choice("kernel", "Kernel", Object.keys(KERNELS), (key) => KERNELS[key]),
    choice("threads", "Threads a block", Object.keys(launches[s.kernel])),
    slider("block", "Block", range(cells.length)),
    slider("thread", "Thread", range(cells[0].length)),
  ];
}

function draw({ data, s, set, width }) {
  const { cells, grid, block } = data.launches[s.kernel][s.threads];
  const vector = s.kernel === "vector";
  const inside = ([row, col]) => (vector ? row * data.wrap + col < data.n : row < data.rows && col < data.cols);
  const [rows, cols] = [0, 1].map((axis) => Math.max(...cells.flat().map((cell) => cell[axis])) + 1);
  const [left, top] = [28, 18];
  const side = Math.min((width - left - 2) / cols, 20);

  const square = (cell, b, t) => {
    const warp = b === s.block && t >> 5 === s.thread >> 5;
    const name = warp ? (t === s.thread ? "wu-k" : "wu-q") : b === s.block ? "wu-pale" : "wu-grey";
    const [x, y] = [left + cell[1] * side, top + cell[0] * side];
    const inset = inside(cell) ? 1 : side * 0.34;
    return [
      box(x + inset, y + inset, side - 2 * inset, side - 2 * inset, name, { style: name === "wu-grey" && "fill-opacity:0.45" }),
      box(x, y, side, side, "wu-target", { onclick: () => set({ block: b, thread: t }) }),
    ];
  };
  const outline = (threads) => {
    const [[row, col], [lastRow, lastCol]] = [threads[0], threads.at(-1)];
    return box(left + col * side, top + row * side, (lastCol - col + 1) * side, (lastRow - row + 1) * side, "wu-mark");
  };

  const [bx, by] = [s.block % grid[0], Math.floor(s.block / grid[0])];
  const [tx, ty] = [s.thread % block[0], Math.floor(s.thread / block[0])];
  const [row, col] = cells[s.block][s.thread];
  const [x, y] = [["x", block[0], tx], ["y", block[1], ty]];
  const line = (name, blockAxis, at, [axis, dim, thread], value) => h("div", {}, h("code", {},
    `${name} = blockIdx.${blockAxis} * blockDim.${axis} + threadIdx.${axis} = ${at} * ${dim} + ${thread} = `, strong(value)));
  const sums = vector
    ? [line("i", "x", bx, x, row * data.wrap + col)]
    : [line("row", "y", by, s.kernel === "rows" ? y : x, row), line("col", "x", bx, s.kernel === "rows" ? x : y, col)];
  const spare = cells.flat().filter((cell) => !inside(cell)).length;

  return [
    h("div", { class: "wu-title" }, vector
      ? `${data.n} elements, drawn ${data.wrap} to a line: ${grid[0]} blocks of ${block[0]} threads`
      : `${data.rows} rows and ${data.cols} columns: a grid of (${grid.join(", ")}) blocks of (${block.join(", ")}) threads`),
    picture(width, top + rows * side + 2, "The element that each thread takes",
      range(cols / 8).map((index) => label(left + (8 * index + 0.5) * side, 12, vector ? `+${8 * index}` : 8 * index)),
      range(rows).filter((at) => side > 13 || at % 2 === 0).map((at) => label(left - 4, top + (at + 0.5) * side + 4, vector ? at * data.wrap : at, "end")),
      cells.map((threads, b) => threads.map((cell, t) => square(cell, b, t))), cells.map(outline)),
    legend(["wu-k", "this thread"], ["wu-q", "its warp"], ["wu-pale", "the rest of its block"], ["wu-grey", "other blocks"]),
    h("div", { style: "margin-top:10px" }, sums),
    say(inside([row, col]) ? "This thread has an element." : strong("This thread is past the edge.")),
    note(`Of the ${whole(cells.flat().length)} threads, ${whole(spare)} have no element, and must do nothing. They are drawn as dots.`),
  ];
}
