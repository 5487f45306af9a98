const controls = ({ widths, strides, offsets }, s) => [
  choice("stride", "Stride", strides[s.kind]),
  choice("offset", "Start", offsets),
  choice("kind", "Each lane loads a", Object.keys(widths)),
];

function draw({ data, s, width }) {
  const floats = data.widths[s.kind] / 4;
  const sectors = data.sectors[`${s.kind} ${s.stride} ${s.offset}`];
  const laneOf = new Map(range(32).flatMap((lane) => range(floats).map((at) => [floats * (s.offset + s.stride * lane) + at, lane])));
  const lines = Math.max(Math.floor(Math.max(...laneOf.keys()) / 32) + 1, 4);
  const [left, top, gap] = [40, 20, 5];
  const cell = (width - left - 3 * gap) / 32;
  const high = lines > 17 ? 10 : 20;

  const sector = (index) => {
    const [x, y] = [left + (index % 4) * (8 * cell + gap), top + (index >> 2) * high];
    const lanes = range(8).map((at) => laneOf.get(8 * index + at));
    if (lanes.every((lane) => lane === undefined)) return box(x, y, 8 * cell - 1, high - 2, "wu-empty");
    return h("g", { class: "wu-fetched" }, lanes.map((lane, at) => [
      box(x + at * cell, y, cell - 1, high - 2, lane === undefined ? "wu-k" : "wu-q", { style: lane === undefined && "fill-opacity:0.55" }),
      lane !== undefined && cell > 15 && high > 15 && label(x + (at + 0.5) * cell - 0.5, y + 13, lane, "middle", { class: "wu-light", style: "font-size:10px" }),
    ]));
  };

  const wanted = 128 * floats;
  return [
    say(`The warp wants ${wanted} bytes, and touches `, strong(plural(sectors, "sector")), `, which are ${whole(32 * sectors)} bytes. It uses `,
      strong(`${Number(((100 * wanted) / (32 * sectors)).toFixed(1))}%`), " of what it fetches."),
    h("div", { class: "wu-title" }, h("code", {}, `x[${s.offset} + ${s.stride} * lane]`), `, where x is an array of ${s.kind}`),
    picture(width, top + lines * high, "Memory, 128 bytes to a line, with the sectors that are fetched",
      label(left - 5, 12, "byte", "end"),
      range(4).map((index) => label(left + index * (8 * cell + gap), 12, `+${32 * index}`, "start")),
      range(lines).filter((line) => high > 15 || line % 4 === 0).map((line) => label(left - 5, top + line * high + high / 2 + 3, 128 * line, "end")),
      range(4 * lines).map(sector)),
    legend(["wu-q", "a float that a lane wants"], ["wu-k", "fetched with it, and unused"], ["wu-empty", "a sector left alone"]),
  ];
}
