const controls = ({ cards, parts }) => [
  choice("card", "Card", Object.keys(cards)),
  slider("part", "Part", parts.map(([key]) => key), (key) => Object.fromEntries(parts)[key]),
];

const KINDS = {
  sm: "wu-q", scheduler: "wu-q", lanes: "wu-q", tensor: "wu-q", distributor: "wu-q",
  registers: "wu-v", l1: "wu-v", l2: "wu-v", dram: "wu-v", link: "wu-v",
  graphics: "wu-grey", gpc: "wu-empty", tpc: "wu-empty",
};

function draw({ data, s, set, width }) {
  const card = data.cards[s.card];
  const size = halfOf(width);
  const height = 356;

  function part(key, x, y, w, high, ...lines) {
    const chosen = key === s.part;
    const faint = chosen || KINDS[key] === "wu-empty" ? 1 : 0.36;
    return [
      box(x, y, w, high, chosen ? "wu-k" : KINDS[key],
        { rx: 3, "data-part": key, onclick: () => set({ part: key }), style: `cursor:pointer;fill-opacity:${faint}` }),
      lines.map((text, index) =>
        label(x + w / 2, y + high / 2 + 4 + 13 * (index - (lines.length - 1) / 2), text, "middle", { class: chosen && "wu-dark" })),
    ];
  }

  const row = 212 / card.gpcs;
  const pair = (size - 68) / Math.max(...card.tpcs);
  const gpc = (tpcs, index) => {
    const y = 78 + index * row;
    return [
      part("gpc", 0, y, size, row - 3),
      label(4, y + row / 2 + 2, "GPC", "start", { class: s.part === "gpc" && "wu-dark" }),
      range(tpcs).map((tpc) => {
        const [x, w] = [34 + tpc * pair, (pair - 9) / 2];
        return [part("tpc", x, y + 2, pair - 3, row - 7), range(2).map((sm) => part("sm", x + 2 + sm * (w + 2), y + 4, w, row - 11))];
      }),
      index < card.raster_gpcs && part("graphics", size - 32, y + 4, 28, row - 11),
    ];
  };
  const chip = picture(size, height, `The parts of the ${s.card}`,
    label(size / 2, 12, `The whole ${s.card}: ${2 * sum(card.tpcs)} SMs`),
    part("link", 0, 20, size, 24, `${card.link} to the host: ${card.link_gbs} GB/s`),
    part("distributor", 0, 48, size, 24, "work distributor"),
    card.tpcs.map(gpc),
    part("l2", 0, 293, size, 26, `L2 cache: ${card.l2_mb} MB`),
    part("dram", 0, 323, size, 32, `DRAM: ${card.dram_gb} GB of ${card.dram}, ${whole(card.dram_gbs)} GB/s`));

  const quarter = (size - 8) / 4;
  const cores = card.tensor_cores / 4;
  const idle = card.ray_tracing ? ["texture units", "ray tracing"] : ["texture units"];
  const sm = picture(size, height, "The parts of one SM",
    label(size / 2, 12, "One of those SMs, in four quarters"),
    box(1, 21, size - 2, height - 22, s.part === "sm" ? "wu-k wu-curve" : "wu-axis", { rx: 5 }),
    range(4).map((index) => {
      const [x, w] = [6 + index * quarter, quarter - 4];
      return [
        part("scheduler", x, 27, w, 40, "warp", "scheduler"),
        part("registers", x, 71, w, 62, "registers", "64 KB"),
        part("lanes", x, 137, w, 62, `${card.float_lanes / 4} float32`, "lanes"),
        part("tensor", x, 203, w, 56, `${cores} tensor`, cores > 1 ? "cores" : "core"),
      ];
    }),
    part("l1", 6, 265, size - 12, 54, "L1 cache and shared memory", `${card.l1_and_shared_kb} KB together`),
    idle.map((text, index) => part("graphics", 6 + (index * (size - 8)) / idle.length, 323, (size - 8) / idle.length - 4, 26, text)));

  // Between stacked pictures, the description is in view whichever of them is pressed.
  const stacked = size === width;
  const description = h("p", { class: "wu-say", style: stacked ? "min-height:7.25em" : "margin:0 0 8px;min-height:4.4em" },
    strong(`${Object.fromEntries(data.parts)[s.part]}. `), card.text[s.part]);
  return [
    stacked ? columns(width, [chip, description], sm) : [description, columns(width, chip, sm)],
    legend(["wu-k", "chosen"], ["wu-q", "runs code"], ["wu-v", "holds or carries data"], ["wu-grey", "graphics"]),
    note("A diagram, not a floor plan: areas mean nothing."),
  ];
}
