const controls = ({ blocks, copies }) => [
  choice("blocks", "Blocks on the SM", blocks),
  slider("copy", "Cycles for a copy", copies, whole),
];

function draw({ data, s, width }) {
  const plans = data.plans[`${s.blocks} ${s.copy}`];
  const ends = plans.map((plan) => plan.at(-1)[3] + data.compute);
  const [left, lane] = [56, 17];
  const unit = (width - left - 22) / ends[0];

  const bar = (start, length, y, name, tile) => [
    box(left + start * unit, y + 1, length * unit - Math.min(1.5, (length * unit) / 3), lane - 2, name),
    length * unit > 11 && label(left + (start + length / 2) * unit, y + 12.5, tile + 1, "middle", { class: name === "wu-k" ? "wu-dark" : "wu-light" }),
  ];
  const timeline = (title, plan, end) => {
    const yOf = (block) => 20 + block * (2 * lane + 8);
    const bottom = yOf(s.blocks) - 4;
    return picture(width, bottom + 38, `${title}: copies and passes, with time running to the right`,
      label(0, 12, title, "start", { style: "font-weight:600" }),
      range(s.blocks).map((block) => [
        label(left - 6, yOf(block) + lane + 4, `block ${block}`, "end"),
        box(left, yOf(block), end * unit, 2 * lane, "wu-empty"),
      ]),
      plan.map(([block, tile, asked, start]) => [
        bar(asked, s.copy, yOf(block), "wu-k", tile),
        bar(start, data.compute, yOf(block) + lane, "wu-s", tile),
      ]),
      rule(left + end * unit, 17, left + end * unit, bottom + 2, "wu-mark"),
      label(left, bottom + 14, 0), label(left + end * unit, bottom + 14, whole(end)),
      label(left + (ends[0] * unit) / 2, bottom + 28, "modelled time in cycles"));
  };

  const [one, two] = ends.map((end) => `${whole((100 * plans[0].length * data.compute) / end)}%`);
  return [
    timeline("One buffer", plans[0], ends[0]),
    timeline("Two buffers", plans[1], ends[1]),
    legend(["wu-k", "a tile of K and V on its way, with its number"], ["wu-s", "computing on it"]),
    say("The SM computes for ", strong(one), " of the time with one buffer, and for ", strong(two), " with two. ",
      ends[0] === ends[1] ? "The second buffer gains nothing." : ["That is a gain of ", strong((ends[0] / ends[1]).toFixed(2)), " times."]),
    note(`A model, not a timing: a pass takes ${whole(data.compute)} cycles and the whole SM, and copies never delay each other.`),
  ];
}
