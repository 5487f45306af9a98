// In the order of layer_costs: the name, the colour, and a radius that shows dots which coincide.
const PARTS = [["linear layers", "wu-v", 8.5], ["attention", "wu-s", 5.5], ["the rest", "wu-grey", 3.5]];

const controls = (data) => [
  choice("card", "Card", Object.keys(data.cards)),
  choice("model", "Model", Object.keys(data.models)),
  choice("dtype", "Numbers", Object.keys(data.dtypes)),
  slider("batch", "Batch B", data.batches, whole),
  slider("length", "Length N", data.lengths, whole),
];

const rounded = (value) => (value >= 100 ? whole(value) : String(Number(value.toPrecision(2))));
const duration = (seconds) =>
  seconds >= 1 ? `${rounded(seconds)} s` : seconds >= 1e-3 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds * 1e6)} µs`;

function chart(width, phase, parts, bandwidth, peak) {
  const [left, right, top, bottom] = [54, width - 10, 6, 176];
  const x = (intensity) => left + ((right - left) * (Math.log10(intensity) + 0.7)) / 5;
  const y = (rate) => bottom - ((bottom - top) * (Math.log10(rate) - 10.6)) / 4.9;
  const roof = (intensity) => Math.min(peak, intensity * bandwidth);
  const ridge = peak / bandwidth;
  return picture(width, 212, `The roofline of ${phase}, on logarithmic axes`,
    [0.1, 1, 10, 100, 1000].map((tera) => [rule(left, y(tera * 1e12), right, y(tera * 1e12)), label(left - 5, y(tera * 1e12) + 4, rounded(tera), "end")]),
    [1, 10, 100, 1000, 10000].map((at) => [rule(x(at), top, x(at), bottom), label(x(at), bottom + 15, whole(at))]),
    rule(x(ridge), y(peak), x(ridge), bottom, "wu-dashed"),
    label(x(ridge) + 4, y(2.3e11), `ridge ${whole(ridge)}`, "start"),
    h("path", { d: `M${left} ${y(roof(0.2))}L${x(ridge)} ${y(peak)}`, class: "wu-curve wu-k" }),
    h("path", { d: `M${x(ridge)} ${y(peak)}H${right}`, class: "wu-curve wu-q" }),
    parts.map(({ intensity, colour, radius }) => h("circle", { cx: x(intensity), cy: y(roof(intensity)), r: radius, class: colour })),
    upright(10, (top + bottom) / 2, "TFLOP/s at best"),
    label((left + right) / 2, 208, "intensity in FLOPs a byte"));
}

function draw({ data, s, width }) {
  const card = data.cards[s.card];
  const model = data.models[s.model];
  const [itemsize, weightSize, kind] = data.dtypes[s.dtype];
  const peak = card[kind];

  function panel(phase, title) {
    const costs = data.costs[`${s.model} ${s.dtype} ${phase}`][data.batches.indexOf(s.batch)][data.lengths.indexOf(s.length)];
    const parts = costs.map(([flops, moved], index) => {
      const [name, colour, radius] = PARTS[index];
      const [compute, memory] = [flops / peak, moved / card.bandwidth];
      return { name, colour, radius, intensity: flops / moved, floor: Math.max(compute, memory), bound: compute > memory ? "compute" : "memory" };
    });
    const total = sum(parts.map((part) => part.floor));
    const longest = parts.reduce((a, b) => (b.floor > a.floor ? b : a));
    const meter = (part) => h("div", { class: "wu-meter", "data-part": `${phase} ${part.name}` },
      h("div", {}, h("span", {}, `${part.name}: ${rounded(part.intensity)}, ${part.bound}-bound`), strong(duration(part.floor))),
      h("div", { class: "wu-track" }, h("i", { class: part.colour, style: `width:${(100 * part.floor) / total}%` })));
    return {
      total,
      verdict: [strong(`${longest.bound}-bound`), `, with ${whole((100 * longest.floor) / total)}% of its floor in ${longest.name.replace("linear", "the linear")}`],
      nodes: [h("div", { class: "wu-title" }, title), chart(halfOf(width), phase, parts, card.bandwidth, peak),
        h("div", { class: "wu-title" }, "Intensity, and the least time for one layer"), parts.map(meter)],
    };
  }

  const prefill = panel("prefill", `Prefill: ${plural(s.batch, "prompt")} of ${whole(s.length)} tokens`);
  const decode = panel("decode", `Decode: one token for ${s.batch > 1 ? "each of " : ""}${plural(s.batch, "sequence")}`);
  const weights = 12 * model.width ** 2 * weightSize;
  const cache = 2 * s.batch * s.length * model.width * itemsize;
  const needed = model.layers * (weights + cache);
  const crossing = data.crossings[`${s.card} ${s.model} ${s.dtype}`];
  return [
    h("div", { "data-part": "crossing" }, crossing
      ? ["Decode's linear layers cross the ridge at a batch of ", strong(whole(crossing)), "."]
      : "No batch takes decode's linear layers across the ridge."),
    columns(width, prefill.nodes, decode.nodes),
    legend(["wu-k", `memory roof, ${whole(card.bandwidth / 1e9)} GB/s`], ["wu-q", `compute roof, ${rounded(peak / 1e12)} TFLOP/s`],
      ...PARTS.map(([name, colour]) => [colour, name])),
    say("Prefill is mostly ", prefill.verdict, ". Decode is mostly ", decode.verdict, ". A decoded token costs at least ",
      strong(duration(decode.total / s.batch)), " a layer, and a prompt's token ", strong(duration(prefill.total / s.batch / s.length)), "."),
    needed > card.memory && say(
      `The ${model.layers} layers need ${bytes(model.layers * weights)} for weights and ${bytes(model.layers * cache)} for the KV cache. `,
      `One ${s.card} has ${bytes(card.memory)}, so the whole model takes at least ${whole(Math.ceil(needed / card.memory))} of them.`),
    note(`${card.source} The dots and times are limits calculated from the counts, and not measurements. Both axes are logarithmic.`),
  ];
}
