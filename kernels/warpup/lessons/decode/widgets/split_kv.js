const controls = ({ cards, choices }) => [
  choice("card", "Card", Object.keys(cards)),
  choice("batch", "Batch", choices.batch),
  choice("length", "Length", choices.length, whole),
  slider("splits", "Splits", choices.splits),
];

const title = (text) => h("div", { class: "wu-title" }, text);

function keysOfOneHead(length, share, used, width) {
  const scale = width / length;
  const gap = Math.min(2, (share * scale) / 3);
  return picture(width, 36, "The keys of one head, cut into splits",
    range(used).map((at) => box(at * share * scale, 0, Math.min(share, length - at * share) * scale - gap, 18, "wu-k")),
    label(0, 32, "key 0", "start"), label(width, 32, `key ${whole(length - 1)}`, "end"));
}

// Programs are dealt to the SMs in turn, so an SM gets a second only when every SM has one.
function chip({ sms, resident }, programs, width) {
  const across = sms > 40 ? 12 : 8;
  const [wide, high] = [width / across, sms > 40 ? 18 : 30];
  const place = (wide - 4) / resident;
  const sm = (index) => {
    const [x, y] = [(index % across) * wide, Math.floor(index / across) * high];
    const held = range(resident).filter((turn) => turn * sms + index < programs);
    return h("g", { "data-held": held.length },
      box(x, y, wide - 3, high - 3, "wu-empty"),
      held.map((turn) => box(x + 1 + turn * place, y + 1, place - 1, high - 5, "wu-q")));
  };
  return picture(width, Math.ceil(sms / across) * high, "The programs on each SM in the first wave", range(sms).map(sm));
}

function timeline(programs, waves, room, width) {
  const each = width / Math.max(waves, 4);
  const last = (18 * (programs - (waves - 1) * room)) / room;
  const wave = (at, high, name) => box(at * each, 18 - high, Math.max(each - 2, 1), high, name);
  return picture(width, 36, "How full each wave is",
    each > 4 ? range(waves - 1).map((at) => wave(at, 18, "wu-q")) : box(0, 0, (waves - 1) * each, 18, "wu-q"),
    wave(waves - 1, 18, "wu-empty"), wave(waves - 1, Math.max(last, 1), "wu-q"),
    label(0, 32, "time →", "start"));
}

function speedChart(speeds, choices, chosen, width) {
  const [top, high, each] = [16, 190, width / choices.length];
  const fastest = Math.max(...Object.values(speeds));
  const bar = (splits, at) => {
    const [x, tall] = [(at + 0.5) * each, (high * speeds[splits]) / fastest];
    return [
      label(x, top + high + 14, splits),
      splits in speeds && box(at * each + 3, top + high - tall, each - 6, tall, splits === chosen ? "wu-q" : "wu-grey"),
      splits in speeds && splits === chosen && label(x, top + high - tall - 4, whole(speeds[splits])),
    ];
  };
  return picture(width, top + high + 32, "Measured speed for each number of splits",
    rule(0, top + high, width, top + high), choices.map(bar), label(width / 2, top + high + 29, "splits"));
}

function draw({ data, s, width }) {
  const card = data.cards[s.card];
  const [share, used, programs, waves] = card.launches[`${s.batch} ${s.length} ${s.splits}`];
  const speeds = card.speeds[`${s.batch} x ${s.length}`];
  const idle = Math.max(card.sms - programs, 0);
  const size = halfOf(width);
  const recorded = Object.entries(data.cards).flatMap(([name, other]) =>
    Object.keys(other.speeds).map((shape) => `${name} at ${shape.split(" x ").map(Number).map(whole).join(" × ")}`));

  return [
    say(`${plural(s.batch, "sequence")} × ${data.heads} KV heads × ${plural(used, "split")} with keys make `,
      strong(plural(programs, "program")), ", in ", strong(plural(waves, "wave")), ", and leave ",
      strong(`${idle} of ${card.sms} SMs idle`), ".",
      speeds?.[s.splits] ? [" The kernel read ", strong(`${whole(speeds[s.splits])} GB/s`), "."] : ""),
    title(`One head's keys: ${plural(used, "split")} of up to ${whole(share)}${used < s.splits ? `, and ${s.splits - used} empty` : ""}`),
    keysOfOneHead(s.length, share, used, width),
    columns(width,
      [
        title(`The ${s.card}'s ${card.sms} SMs, each with room for ${plural(card.resident, "program")}`),
        chip(card, programs, size),
        legend(["wu-q", "a program of the first wave"], ["wu-empty", "an SM"]),
        title("Waves, and how full each is"),
        timeline(programs, waves, card.sms * card.resident, size),
      ],
      [
        title("Measured speed, in GB/s"),
        speeds ? speedChart(speeds, data.choices.splits, s.splits, size)
          : note(`This setting was not recorded. These were, as batch × length: ${recorded.join("; ")}.`),
      ]),
    note("The placement is a model, in which programs are dealt out evenly and empty splits take no time. ",
      "The room on an SM comes from compiling the kernel for this card. ", speeds ? card.source : ""),
  ];
}
