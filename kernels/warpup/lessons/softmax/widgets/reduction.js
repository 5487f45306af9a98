const TITLES = { tree: "tree", shuffles: "shuffles", warps: "four warps" };
const COUNT = 16;

const controls = ({ methods }, s) => [
  choice("method", "Method", Object.keys(TITLES), (method) => TITLES[method]),
  choice("op", "Operation", ["sum", "max"]),
  slider("round", "Round", range(methods[s.method].rounds.length + 1)),
  slider("thread", "Follow thread", range(COUNT)),
];

function draw({ data, s, set, width }) {
  const { rounds, lanes, values: byOperation } = data.methods[s.method];
  const values = byOperation[s.op];
  const sources = (round, t) => rounds[round - 1].sources[t];
  const idle = (round, t) => round > 0 && !sources(round, t).length;
  const parents = (round, t) => (idle(round, t) ? [t] : sources(round, t));

  // Row by row upwards, the threads whose values have gone into the followed one.
  const feeds = [];
  feeds[s.round] = new Set([s.thread]);
  for (let round = s.round; round > 0; round--) {
    feeds[round - 1] = new Set([...feeds[round]].flatMap((t) => parents(round, t)));
  }

  const [left, top, high, pitch] = [28, 32, 22, 52];
  const cell = (width - left - 1) / COUNT;
  const middle = (t) => left + (t + 0.5) * cell;
  const height = top + rounds.length * pitch + high + 2;
  const wire = (round, from, to) => h("line", {
    x1: middle(from), y1: top + (round - 1) * pitch + high, x2: middle(to), y2: top + round * pitch,
    class: feeds[round].has(to) ? "wu-k wu-curve" : "wu-axis",
  });
  const value = (round, t) => {
    const [reached, followed] = [round <= s.round, feeds[round]?.has(t)];
    const [colour, ink] = followed ? ["wu-k", "wu-dark"] : reached && !idle(round, t) ? ["wu-q", "wu-light"] : ["wu-empty", false];
    const y = top + round * pitch;
    return [
      box(left + t * cell + 1, y, cell - 2, high, colour, { rx: 3, style: "cursor:pointer", onclick: () => set({ round, thread: t }) }),
      reached && label(middle(t), y + 15, values[round][t], "middle", { class: ink }),
    ];
  };

  const done = rounds.slice(0, s.round);
  const filled = s.method === "tree";  // the tree has a barrier after it is filled, before any round
  const barriers = done.filter((round) => round.barrier).length + Number(filled);
  const busy = range(COUNT).filter((t) => !idle(s.round, t)).length;
  const barrierAt = (round) => top + round * pitch + (s.method === "tree" ? high + 4 : -15);
  return [
    picture(width, height, "Each thread's value after each round",
      label(left + 8 * cell, 11, lanes < COUNT ? `thread, in warps of ${lanes} lanes` : "thread"),
      range(COUNT).map((t) => label(middle(t), 26, t, "middle", { style: "font-size:10px" })),
      upright(9, (top + height) / 2, "round"),
      range(COUNT / lanes - 1).map((warp) => rule(left + (warp + 1) * lanes * cell, 16, left + (warp + 1) * lanes * cell, height)),
      filled && rule(left, barrierAt(0), width, barrierAt(0), "wu-dashed"),
      done.map((round, index) => [
        range(COUNT).map((t) => (!idle(index + 1, t) || feeds[index + 1].has(t)) && parents(index + 1, t).map((from) => wire(index + 1, from, t))),
        round.barrier && rule(left, barrierAt(index + 1), width, barrierAt(index + 1), "wu-dashed"),
      ]),
      values.map((_, round) => [label(left - 4, top + round * pitch + 15, round, "end"), range(COUNT).map((t) => value(round, t))])),
    legend(["wu-k", "goes into the followed value"], ["wu-q", "at work"], ["wu-empty", "idle, or still to come"]),
    say(`Thread ${s.thread} has `, strong(values[s.round][s.thread]), `, the ${s.op === "sum" ? "sum" : "maximum"} of `,
      strong(`${feeds[0].size} of the ${COUNT}`), " values. ",
      s.round ? `This round has ${plural(busy, "thread")} at work, and getting here took ${plural(barriers, "barrier")}.` : "Nothing has been combined yet."),
    barriers > 0 && note("A dashed line is a barrier."),
    s.round > 0 && note(h("code", {}, done.at(-1).code)),
  ];
}
