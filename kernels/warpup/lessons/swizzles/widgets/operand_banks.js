const controls = ({ tiles }, s) => [
  choice("layout", "Layout", Object.keys(tiles)),
  choice("operand", "Tile", ["K", "V"]),
  choice("size", "Head size", Object.keys(tiles[s.layout])),
  choice("keys", "Keys in a tile", Object.keys(tiles[s.layout][s.size])),
  slider("at", "Instruction", range(tiles[s.layout][s.size][s.keys][s.operand].length), (at) => at + 1),
];

function draw({ data, s, width }) {
  const tileOf = (layout) => data.tiles[layout][s.size][s.keys];
  const { pitch, [s.operand]: instructions } = tileOf(s.layout);
  const { key, feature, places, passes } = instructions[s.at];
  const colour = s.operand === "K" ? "wu-k" : "wu-v";

  // Both panels have a column for each four banks, which one piece of 16 bytes fills.
  const size = halfOf(width);
  const [left, top, high] = [42, 48, 13];
  const cell = (size - left - 1) / 8;
  const square = (line, column, name) => box(left + column * cell + 1, top + line * high + 0.5, cell - 2, high - 1, name);
  const small = { style: "font-size:10px" };
  const beside = (line, text) => label(left - 4, top + line * high + 10, text, "end", small);
  const laneAt = (line, lane) => [
    square(line, places[lane] % 8, lane < 8 ? colour : "wu-grey"),
    label(left + ((places[lane] % 8) + 0.5) * cell, top + line * high + 10, lane, "middle", { ...small, class: lane < 8 && "wu-dark" }),
  ];
  const panel = (title, lines, ...children) => picture(size, top + lines * high + 1, title,
    label(size / 2, 12, title, "middle", { style: "font-weight:600" }),
    label(left + 4 * cell, 29, cell < 36 ? "first of four banks" : "banks"),
    range(8).map((j) => label(left + (j + 0.5) * cell, 43, cell < 36 ? 4 * j : `${4 * j}–${4 * j + 3}`, "middle", small)),
    children);

  const lineOf = (place) => Math.floor(place / 8);
  const stored = panel("As stored, 128 bytes to a line", 2 * pitch,
    range(16 * pitch).map((place) => square(lineOf(place), place % 8, place % pitch < s.size / 8 ? "wu-empty" : "wu-pale")),
    range(16).map((row) => beside(lineOf(row * pitch), `key ${key + row}`)),
    range(32).map((lane) => laneAt(lineOf(places[lane]), lane)));
  const served = panel("As served, a wavefront to a line", passes.length,
    passes.map((lanes, line) => [
      beside(line, line + 1),
      range(8).map((column) => square(line, column, "wu-empty")),
      lanes.map((lane) => laneAt(line, lane)),
    ]));

  const row = (tag, texts) => h("tr", {}, texts.map((text) => h(tag, {}, text)));
  return [
    say("This ", h("code", {}, "ldmatrix"), ` fetches features ${feature} to ${feature + 15} of keys ${key} to ${key + 15}, in `,
      strong(plural(passes.length, "wavefront")), `. A warp needs ${instructions.length} such instructions `,
      `to read this tile of ${s.operand}, which fills ${whole(16 * pitch * s.keys)} bytes.`),
    columns(width, stored, served),
    legend([colour, "the first square, with each lane's number"], ["wu-grey", "the other three"],
      ...(pitch > s.size / 8 ? [["wu-pale", "padding"]] : [])),
    h("div", { class: "wu-table", tabindex: 0, style: "margin-top:8px" }, h("table", {},
      row("th", ["wavefronts", "simulator", "Nsight Compute"]),
      Object.keys(data.tiles).map((layout) => {
        const { simulated, counted } = tileOf(layout);
        const texts = [layout, whole(simulated), whole(counted)];
        return row("td", texts.map((text) => (layout === s.layout ? strong(text) : text)));
      }))),
    note(`The table counts every ldmatrix in one causal head of ${data.length} tokens, with these tiles. ${data.source}`),
  ];
}
