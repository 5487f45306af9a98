const NAMES = { dq: "dQ", dkdv: "dK, dV", atomic: "atomic" };

const planOf = (data, s, kernel = s.kernel) => data.plans[`${kernel} ${s.mask} ${s.m} ${s.n}`];

const controls = (data, s) => [
  choice("kernel", "Kernel", Object.keys(NAMES), (kernel) => NAMES[kernel]),
  choice("mask", "Mask", data.masks),
  choice("m", "Queries in a tile", data.sizes),
  choice("n", "Keys in a tile", data.sizes),
  slider("program", "Program", range(planOf(data, s).programs.length)),
];

function schedulePicture(data, s, set, size) {
  const { programs, adders } = planOf(data, s);
  const [left, top] = [44, 52];
  const side = size - left - 2;
  const at = (index) => (side * Math.min(index, data.length)) / data.length;
  const byRows = s.kernel === "dq";
  const [owned, step] = byRows ? [s.m, s.n] : [s.n, s.m];

  // The part of a program's row or column that lies between two of the indices that it visits.
  function part({ first }, from, to, name, more) {
    const [across, along] = [[at(first), at(owned)], [at(from), at(to) - at(from)]];
    const [[x, wide], [y, high]] = byRows ? [along, across] : [across, along];
    return box(x + 0.5, y + 0.5, wide - 1, high - 1, name, more);
  }
  const rows = (from, to, name) => box(-24, at(from) + 0.5, 20, at(to) - at(from) - 1, name);
  const keys = (y, from, to, name) => box(at(from) + 0.5, y, at(to) - at(from) - 1, 13, name);
  const chosen = programs[s.program];

  return picture(size, top + side + 2, "The tiles of one head's scores, by the program that visits them",
    h("g", { transform: `translate(${left} ${top})` },
      box(0, 0, side, side, "wu-empty"),
      programs.map((program, index) => [
        range(program.tiles).map((tile) =>
          part(program, program.begin + tile * step, program.begin + (tile + 1) * step,
            program === chosen ? "wu-s" : "wu-pale", { "data-owner": index })),
        part(program, program.begin, program.end, "wu-target", { onclick: () => set({ program: index }) }),
      ]),
      s.mask === "causal" && rule(0, 0, side, side, "wu-dashed"),
      rows(0, data.length, "wu-empty"),
      byRows && rows(chosen.first, chosen.first + s.m, "wu-q"),
      adders.map((count, index) => {
        const reached = index * s.n >= chosen.begin;
        return [
          reached && rows(index * s.n, (index + 1) * s.n, "wu-q"),
          label(-14, at((index + 0.5) * s.n) + 4, count, "middle", { class: reached && "wu-light", "data-adders": count }),
        ];
      }),
      [[-32, "wu-k", "dK"], [-17, "wu-v", "dV"]].map(([y, name, text]) => [
        keys(y, 0, data.length, "wu-empty"),
        !byRows && keys(y, chosen.first, chosen.first + s.n, name),
        label(-4, y + 11, text, "end"),
      ])),
    label(left + side / 2, 12, `keys 0 to ${data.length - 1}`),
    upright(11, top + side / 2, `dQ, for queries 0 to ${data.length - 1}`));
}

function costTable(data, s) {
  const line = (name, ...kernels) => {
    const total = (key) => sum(kernels.map((kernel) => planOf(data, s, kernel)[key]));
    const cells = [name, whole(total("products")), whole(total("flops") / 1e6), whole(total("additions"))];
    const current = kernels.join() === s.kernel;
    return h("tr", {}, cells.map((cell) => h("td", {}, current ? strong(cell) : cell)));
  };
  return h("div", { class: "wu-table" }, h("table", {},
    h("tr", {}, ["kernel", "tile products", "MFLOP", "atomic additions"].map((title) => h("th", {}, title))),
    line(NAMES.dq, "dq"), line(NAMES.dkdv, "dkdv"), line("both", "dq", "dkdv"), line(NAMES.atomic, "atomic")));
}

function draw({ data, s, set, width }) {
  const { programs, adders } = planOf(data, s);
  const { first, begin, end, tiles } = programs[s.program];
  const [noun, last] = s.kernel === "dq" ? ["queries", first + s.m - 1] : ["keys", first + s.n - 1];
  const sums = {
    dq: "It alone sums those rows of dQ, and stores them once.",
    dkdv: "It alone sums those rows of dK and dV, and stores them once.",
    atomic: [`It alone sums those rows of dK and dV. It also adds to rows ${begin} to ${end - 1} of dQ, where `,
      strong(`up to ${Math.max(...adders)} programs share a sum`), ". The numbers on the left say how many."],
  };
  return [
    say(`Program ${s.program} owns ${noun} ${first} to ${last}. It visits `, strong(plural(tiles, "tile")),
      `, with ${data.products[s.kernel]} products for each. `, sums[s.kernel]),
    columns(width,
      [schedulePicture(data, s, set, Math.min(halfOf(width), 380)),
        legend(["wu-s", "this program's tiles"], ["wu-pale", "the others'"], ["wu-empty", "skipped"])],
      costTable(data, s)),
    note(`One head, with N = ${data.length} and D = ${data.headSize}. The bars at the edges mark the rows of each gradient that the program writes.`),
  ];
}
