const ORDERS = { dealt: "dealt in turn", heads: "head by head", sections: "in sections", everything: "all heads at once" };
const COLOURS = { K: "wu-k", V: "wu-v", QK: "wu-k", PV: "wu-v", softmax: "wu-s" };

const controls = () => [
  choice("size", "Head size", [64, 128]),
  choice("consumers", "Consumers", [1, 2, 3]),
  choice("stages", "Stages", [1, 2, 3, 4]),
  choice("order", "Tile order", Object.keys(ORDERS), (order) => ORDERS[order]),
];

function inside(spans, s, window, width) {
  const [left, slots, thin, thick] = [80, 2 * s.stages, 13, 24];
  const unit = (width - left - 2) / window;
  const yOf = (lane) => (lane < 0 ? (-1 - lane) * thin : slots * thin + 8 + lane * thick);
  const tensorRow = yOf(s.consumers) + 6;
  const bottom = tensorRow + thin;
  const products = spans.filter(([, kind]) => kind === "QK" || kind === "PV");
  const bar = ([lane, kind, tile, start, end]) => {
    const [x, length] = [left + start * unit, (Math.min(end, window) - start) * unit];
    const height = (lane < 0 ? thin : thick) - 2;
    return [
      box(x, yOf(lane), length - 1, height, COLOURS[kind]),
      length > 11 && label(x + length / 2, yOf(lane) + height / 2 + 4, tile, "middle", { class: kind === "softmax" ? "wu-light" : "wu-dark" }),
    ];
  };
  return picture(width, bottom + 32, "Copies, products and softmax in one SM, with time running to the right",
    range(slots).map((slot) => [
      label(left - 6, yOf(-1 - slot) + 10, `slot ${slot}`, "end"),
      box(left, yOf(-1 - slot), window * unit, thin - 2, "wu-empty"),
    ]),
    range(s.consumers).map((consumer) => [
      label(left - 6, yOf(consumer) + 15, `consumer ${consumer}`, "end"),
      box(left, yOf(consumer), window * unit, thick - 2, "wu-empty"),
    ]),
    spans.map(bar),
    label(left - 6, tensorRow + 10, "tensor cores", "end"),
    box(left, tensorRow, window * unit, thin - 2, "wu-empty"),
    products.map(([, kind, , start, end]) =>
      box(left + start * unit, tensorRow, (Math.min(end, window) - start) * unit, thin - 2, COLOURS[kind])),
    label(left, bottom + 12, 0), label(width - 2, bottom + 12, whole(window), "end"),
    label(left + (window * unit) / 2, bottom + 24, "modelled time in cycles"));
}

function across(finish, width) {
  const [left, height, latest] = [80, 66, Math.max(...finish)];
  const [unit, row] = [(width - left - 2) / latest, height / finish.length];
  const edge = [...finish].sort((a, b) => a - b).map((end, sm) => `H${left + end * unit}V${(sm + 1) * row}`);
  return picture(width, height + 30, "When each SM runs out of work, from the earliest to the latest",
    box(left, 0, latest * unit, height, "wu-bad"),
    h("path", { d: `M${left} 0${edge.join("")}H${left}Z`, class: "wu-q" }),
    label(left - 6, height / 2 + 4, `${finish.length} SMs`, "end"),
    label(left, height + 12, 0), label(width - 2, height + 12, whole(latest), "end"),
    label(left + (latest * unit) / 2, height + 26, "modelled time in passes"));
}

function draw({ data, s, width }) {
  const { impossible, spans, share } = data.inside[`${s.size} ${s.consumers} ${s.stages}`];
  if (impossible) return h("p", { class: "wu-alarm" }, impossible);
  const { finish, megabytes } = data.across[`${s.size} ${s.consumers} ${s.order}`];
  const [speed, ratio] = data.speeds[`${s.size} ${s.consumers} ${s.stages} ${s.order}`];
  const idle = 1 - sum(finish) / finish.length / Math.max(...finish);
  const title = (text) => h("div", { class: "wu-title" }, text);
  return [
    say("Measured: ", strong(speed), ", which is ", strong(ratio), " times the speed of cuDNN."),
    title("Modelled: inside one SM"),
    inside(spans, s, data.window, width),
    legend(["wu-k", "K arriving, or Q Kᵀ"], ["wu-v", "V arriving, or P V"], ["wu-s", "softmax"]),
    say("In this model, once the loop has settled, the tensor cores work for ", strong(`${whole(100 * share)}%`), " of the time."),
    title("Modelled: across the SMs"),
    across(finish, width),
    legend(["wu-q", "working"], ["wu-bad", "waiting for the last SM"]),
    say("The SMs are idle for ", strong(`${(100 * idle).toFixed(1)}%`), " of the time, and are reading ",
      strong(`${whole(megabytes)} MB`), " of keys and values at once. L2 holds 50 MB."),
    note(`The pictures are models, with each unit at its datasheet rate. They assume ${data.assumed.copy} cycles for a copy, `,
      `and ${data.assumed.gap} lost after each softmax. Across the SMs, each tile of queries costs one pass more than it makes, `,
      `for its start and its end. The numbers in the bars count tiles of keys. Only the first line is measured: `,
      `${data.shapes[s.size]}. ${data.source}`),
  ];
}
