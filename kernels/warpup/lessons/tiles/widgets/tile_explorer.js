const controls = (data) => [
  choice("m", "Queries in a tile", data.sizes),
  choice("n", "Keys in a tile", data.sizes),
  choice("warps", "Warps", data.warps),
  choice("stages", "Stages", data.stages),
  choice("head_size", "Head size", data.headSizes),
  choice("length", "Length", data.lengths, whole),
  choice("mask", "Mask", Object.keys(data.masks)),
  choice("arch", "Card", Object.keys(data.cards), (arch) => data.cards[arch].name),
];

// Mirrors warpup.lessons.tiles.schedule.visits.
function visits(length, m, n, causal, window) {
  return range(Math.ceil(length / m)).map((tile) => {
    const first = tile * m;
    const innerEnd = Math.floor((causal ? first + 1 : length) / n);
    const end = Math.ceil((causal ? Math.min(first + m, length) : length) / n);
    if (!window) return { begin: 0, innerBegin: 0, innerEnd, end };
    const begin = Math.floor(Math.max(first - window + 1, 0) / n);
    return { begin, innerBegin: Math.min(Math.ceil(Math.max(first + m - window, 0) / n), innerEnd), innerEnd, end };
  });
}

function schedulePicture(schedule, s, [causal, window], size) {
  const [left, top] = [26, 26];
  const side = size - left - 2;
  const [high, wide] = [(side * s.m) / s.length, (side * s.n) / s.length];
  const across = s.length / s.n;
  const runs = (from, to) => schedule.map((visit, i) =>
    `M${from(visit) * wide} ${i * high}H${to(visit) * wide}v${high}H${from(visit) * wide}z`).join("");
  const edge = (offset) => rule(0, offset, side - offset, side, "wu-dashed");
  const sample = Math.floor(schedule.length * 0.7);
  const { begin, end } = schedule[sample];
  return picture(size, top + side + 2, "The tiles of one head's scores that the kernel visits",
    h("g", { transform: `translate(${left} ${top})` },
      box(0, 0, side, side, "wu-empty"),
      h("path", { class: "wu-pale", d: runs((v) => v.innerBegin, (v) => v.innerEnd) }),
      h("path", { class: "wu-s", d: runs((v) => v.begin, (v) => v.innerBegin) + runs((v) => v.innerEnd, (v) => v.end) }),
      high > 3.5 && range(schedule.length + 1).map((i) => rule(0, i * high, side, i * high)),
      wide > 3.5 && range(across + 1).map((j) => rule(j * wide, 0, j * wide, side)),
      causal && edge(0), window && edge((side * window) / s.length),
      box(begin * wide, sample * high, (end - begin) * wide, high, "wu-mark"),
      box(-8, sample * high, 5, Math.max(high, 2), "wu-q"),
      box(begin * wide, -11, (end - begin) * wide, 4, "wu-k"),
      box(begin * wide, -6, (end - begin) * wide, 4, "wu-v")),
    label(left + side / 2, 10, `keys 0 to ${whole(s.length - 1)}`),
    upright(10, top + side / 2, `queries 0 to ${whole(s.length - 1)}`));
}

const meter = (key, title, value, share, detail, alarm = false) =>
  h("div", { class: "wu-meter", "data-meter": key },
    h("div", {}, h("span", {}, title), strong(value)),
    h("div", { class: "wu-track" }, h("i", { class: alarm ? "wu-bad" : "wu-q", style: `width:${Math.min(100 * share, 100)}%` })),
    h("small", {}, detail));

// Mirrors warpup.measure.figures.Figure, with which the text quotes these speeds.
const rate = (tflops) => (tflops < 100 ? tflops.toFixed(1) : whole(tflops));

function speedMeter(card, timed, speed, fits) {
  if (!fits) return meter("speed", "Speed", "cannot run", 0, "The launch would be refused.");
  if (!speed) return meter("speed", "Speed", "not measured", 0, `Nobody has recorded this on the ${card.name}.`);
  const best = Math.max(...Object.values(timed.tiles));
  const peer = timed.peer ? `; PyTorch's ${timed.peer[0]}: ${rate(timed.peer[1])}` : "";
  return meter("speed", "Speed", `${rate(speed)} TFLOP/s`, speed / best, `best setting: ${rate(best)}${peer}`);
}

function wavesPicture(waves, width) {
  const cell = width / Math.ceil(waves);
  const gap = Math.min(2, cell / 4);
  return picture(width, 14, "Waves of programs", range(Math.ceil(waves)).map((wave) => [
    box(wave * cell, 0, cell - gap, 14, "wu-empty"),
    box(wave * cell, 0, (cell - gap) * Math.min(waves - wave, 1), 14, "wu-q"),
  ]));
}

// Only a notebook has Python behind it, and so a `reply`.
function liveButton(model, s) {
  const reply = model.get("reply");
  if (!reply) return null;
  const answered = reply.settings && Object.keys(s).every((key) => reply.settings[key] === s[key]);
  const answer = h("span", { role: "status" }, answered ? reply.text : "");
  const ask = () => {
    answer.textContent = "Compiling…";
    model.set("request", { settings: s, number: (model.get("request").number ?? 0) + 1 });
    model.save_changes();
  };
  return say(h("button", { type: "button", class: "wu-go", onclick: ask }, "Compile and time it here"), answer);
}

function draw({ data, s, width, model }) {
  const card = data.cards[s.arch];
  const pipelined = card.stages.includes(s.stages);
  const tiles = `${s.m} ${s.n} ${s.warps} ${pipelined ? s.stages : 1}`;
  const [registers, shared, spill, blocks, limit] = data.builds[`${s.arch} ${s.head_size} ${s.mask} ${tiles}`];
  const timed = data.speeds[s.arch]?.cases[`${s.head_size} ${s.mask} ${s.length}`];
  const speed = timed?.tiles[tiles];
  const kb = (size) => `${Number((size / 1024).toFixed(1))} KB`;

  const schedule = visits(s.length, s.m, s.n, ...data.masks[s.mask]);
  const visited = sum(schedule.map((v) => v.end - v.begin));
  const masked = visited - sum(schedule.map((v) => v.innerEnd - v.innerBegin));
  const [batch, heads] = [data.tokens / s.length, data.modelWidth / s.head_size];
  const rowBytes = 2 * s.head_size * batch * heads;
  const requested = 2 * (s.length + visited * s.n) * rowBytes;
  const unique = 4 * s.length * rowBytes;
  const most = 2 * (s.length + s.length ** 2 / data.sizes[0]) * rowBytes;
  const programs = batch * heads * schedule.length;
  const waves = programs / (card.sms * blocks);

  return [
    blocks > 0
      ? say(speed ? strong(`${rate(speed)} TFLOP/s`) : "Not timed", `, with ${plural(blocks, "program")} on an SM and `,
        strong(spill ? `${whole(spill)} bytes spilled` : "no spills"), ".")
      : h("p", { class: "wu-alarm" }, `This cannot launch. It needs ${kb(shared)} of shared memory; the ${card.name} gives a program at most ${kb(card.shared)}.`),
    columns(width,
      [
        schedulePicture(schedule, s, data.masks[s.mask], halfOf(width)),
        legend(["wu-pale", plural(visited - masked, "whole tile")], ["wu-s", `${whole(masked)} masked`],
          ["wu-empty", `${whole((schedule.length * s.length) / s.n - visited)} skipped`]),
        legend(["wu-q", "The outlined program's Q,"], ["wu-k", "K"], ["wu-v", "and V"]),
      ],
      [
        speedMeter(card, timed, speed, blocks > 0),
        meter("shared", "Shared memory", kb(shared), shared / card.shared, `a program may have ${kb(card.shared)}`, shared > card.shared),
        meter("registers", "Registers", `${registers} a thread`, registers / 255, "a thread may have 255", spill > 0),
        meter("spills", "Spills", spill ? `${whole(spill)} bytes a thread` : "none", spill / 1024, "values that found no register", true),
        meter("occupancy", "Occupancy", `${blocks * s.warps} of ${card.warps} warps`, (blocks * s.warps) / card.warps,
          `${plural(blocks, "program")} on an SM, limited by ${limit}`),
        meter("requested", "Bytes requested", bytes(requested), requested / most,
          `${(requested / unique).toFixed(1)} times the ${bytes(unique)} of Q, K, V and O`),
      ]),
    blocks > 0 && [
      say(`${whole(programs)} programs, ${whole(card.sms * blocks)} at a time on ${card.sms} SMs: `, strong(`${waves.toFixed(1)} waves`), "."),
      wavesPicture(waves, width),
    ],
    !pipelined && say(`The ${card.name} has no asynchronous copy, so Triton ignores the number of stages.`),
    liveButton(model, s),
    note(`Batch ${batch}, ${heads} heads, 16-bit numbers${data.masks[s.mask][1] ? `, window of ${data.masks[s.mask][1]}` : ""}. `,
      data.buildSource, " ", data.speeds[s.arch]?.source),
  ];
}
