const controls = ({ cards, choices }) => [
  choice("card", "Card", Object.keys(cards)),
  choice("threads", "Threads a block", choices.threads),
  choice("registers", "Registers a thread", choices.registers),
  choice("shared", "Shared memory a block, KB", choices.shared),
  slider("blocks", "Blocks in the grid", choices.blocks, whole),
];

function draw({ data, s, width }) {
  const card = data.cards[s.card];
  const fit = card.fits[`${s.threads} ${s.registers} ${s.shared}`];
  const launch = `${plural(s.blocks, "block")} of ${whole(s.threads)} threads, with ${s.registers} registers a thread and ${s.shared} KB a block`;
  if (!fit.blocks) {
    const why = fit.limit === "registers"
      ? `One block needs ${whole(s.threads * s.registers)} registers, and an SM of the ${s.card} has ${whole(data.registers)}.`
      : `One block needs ${s.shared} KB of shared memory, and an SM of the ${s.card} has ${card.shared_per_sm / 1024}.`;
    return h("p", { class: "wu-alarm" }, `A grid of ${launch}, cannot be launched. ${why}`);
  }

  function meter(name, each, total, unit = "") {
    const full = (fit.blocks + 1) * each > total;
    return h("div", { class: "wu-meter" },
      h("div", {}, h("span", {}, name, full && strong(": full")), h("span", {}, `${fit.blocks} × ${whole(each)} of ${whole(total)}${unit}`)),
      h("div", { class: "wu-track" }, h("i", { class: full ? "wu-k" : "wu-grey", style: `width:${(100 * fit.blocks * each) / total}%` })));
  }
  const room = [
    h("div", { class: "wu-title" }, "What the blocks on one SM take"),
    meter("warp slots", s.threads / 32, card.warps_per_sm),
    meter("registers", s.threads * s.registers, data.registers),
    meter("shared memory", s.shared + card.shared_reserved / 1024, card.shared_per_sm / 1024, " KB"),
    meter("block slots", 1, card.blocks_per_sm),
  ];

  const slots = fit.blocks * card.sms;
  const waves = Math.ceil(s.blocks / slots);
  const last = s.blocks - (waves - 1) * slots;
  const size = halfOf(width);
  const [left, top, high] = [34, 22, 168];
  const column = (size - left) / card.sms;
  const band = high / Math.max(waves, 3);
  const inner = band - Math.min(5, band / 4);
  const wave = (index) => {
    const [y, count] = [top + index * band, index < waves - 1 ? slots : last];
    const [layers, rest, layer] = [Math.floor(count / card.sms), count % card.sms, inner / fit.blocks];
    const gap = layer > 4 ? 1 : 0;
    return [
      box(left, y, size - left, inner, "wu-empty"),
      range(layers).map((at) => box(left, y + at * layer, size - left, layer - gap, "wu-q")),
      rest > 0 && box(left, y + layers * layer, rest * column, layer - gap, "wu-q"),
      (band > 12 || index === 0 || index === waves - 1) && label(left - 5, y + inner / 2 + 4, index + 1, "end"),
    ];
  };
  const timeline = picture(size, top + high + 2, "Blocks on each SM in each wave",
    label(left, 14, "SM 0", "start"), label(size, 14, `SM ${card.sms - 1}`, "end"),
    upright(10, top + high / 2, "← wave"), range(waves).map(wave));

  return [
    say("An SM holds ", strong(plural(fit.blocks, "block")), ", an occupancy of ", strong(`${Math.round(100 * fit.fraction)}%`),
      `. The ${s.card} holds ${whole(slots)} at once, so the grid takes `, strong(plural(waves, "wave")),
      `, and the last has ${plural(last, "block")}.`),
    columns(width, room, [timeline, legend(["wu-q", "blocks at work"], ["wu-empty", "room left empty"])]),
    note("A model, in which every block takes equally long.",
      card.shared_reserved > 0 && " On this card the driver adds 1 KB of shared memory to each block."),
  ];
}
