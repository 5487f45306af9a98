const controls = ({ views }) => [
  Object.keys(views).length > 1 && choice("view", "Show", Object.keys(views)),
  choice("text", "Label with the", ["lane", "register"]),
  slider("lane", "Lane", range(32)),
].filter(Boolean);

const [LEFT, TOP, GAP] = [30, 48, 8];
const across = ({ cells, span }) => cells[0].length * span;
const listed = (items) => (items.length > 1 ? `${items.slice(0, -1).join(", ")} and ${items.at(-1)}` : `${items[0]}`);

function matrix(panel, cell, s, set) {
  const { title, colour, axes, cells, span } = panel;
  const [wide, high] = [across(panel) * cell, cells.length * cell];
  const small = { style: "font-size:10px" };
  // A cell has room only for a register's index, so the heading names the array.
  const heading = s.text === "lane" ? title : `${title}, in ${cells[0][0][1][0]}[ ]`;
  const squares = cells.map((row, i) => row.map(([lane, register], j) => {
    const [x, y] = [LEFT + j * span * cell, TOP + i * cell];
    const chosen = lane === s.lane;
    const near = !chosen && span === 1 && lane >> 2 === s.lane >> 2;
    return [
      box(x + 0.5, y + 0.5, span * cell - 1, cell - 1, chosen || near ? colour : "wu-empty",
        { onclick: () => set({ lane }), style: "cursor:pointer", "fill-opacity": near && 0.3, "data-chosen": chosen && `${i},${j}` }),
      label(x + (span * cell) / 2, y + cell / 2 + 3.5, s.text === "lane" ? lane : register.slice(2, -1), "middle",
        { ...small, class: chosen && (["wu-k", "wu-v"].includes(colour) ? "wu-dark" : "wu-light") }),
    ];
  }));
  const frames = range(cells.length / 8).map((i) => range(across(panel) / 8).map((j) =>
    box(LEFT + 8 * j * cell, TOP + 8 * i * cell, 8 * cell, 8 * cell, "wu-mark", { style: "stroke-width:1" })));
  return picture(LEFT + wide + 1, TOP + high + 1, title,
    label(LEFT + wide / 2, 12, heading, "middle", { style: "font-weight:600" }),
    label(LEFT + wide / 2, 28, axes[1]), upright(9, TOP + high / 2, axes[0]),
    range(across(panel) / 2).map((j) => label(LEFT + (2 * j + 0.5) * cell, TOP - 5, 2 * j, "middle", small)),
    range(cells.length / 2).map((i) => label(LEFT - 4, TOP + (2 * i + 0.5) * cell + 3.5, 2 * i, "end", small)),
    squares, frames);
}

function holding({ verb, axes, cells, span }, lane) {
  const own = cells.flatMap((row, i) => row.flatMap(([owner], j) => (owner === lane ? [[i, j]] : [])));
  const [down, along] = [0, 1].map((axis) => [...new Set(own.map((at) => at[axis]))].sort((a, b) => a - b));
  const named = (axis, values) => `${axis}${values.length > 1 ? "s" : ""} ${listed(values)}`;
  const second = span > 1 ? `${axes[1]}s ${span * along[0]} to ${span * along[0] + span - 1}` : named(axes[1], along);
  return `${verb} ${named(axes[0], down)}, at ${second}.`;
}

function draw({ data, s, set, width }) {
  const panels = data.views[s.view];
  const inOneRow = (width - panels.length * (LEFT + 1 + GAP)) / sum(panels.map(across));
  const stacked = (width - 2 * (LEFT + 1) - GAP) / 16;
  const cell = Math.min(Math.floor(2 * (inOneRow >= 16 ? inOneRow : stacked)) / 2, 22);
  return [
    say(strong(`Lane ${s.lane}`), ` has g = ${s.lane >> 2} and t = ${2 * (s.lane % 4)}. `,
      panels.filter(({ verb }) => verb).map((panel) => holding(panel, s.lane)).join(" ")),
    h("div", { class: "wu-columns", style: `gap:${GAP}px` }, panels.map((panel) => matrix(panel, cell, s, set))),
    note(`The fainter cells belong to the rest of its group, lanes ${s.lane & ~3} to ${s.lane | 3}. Each frame is an 8 × 8 square.`),
  ];
}
