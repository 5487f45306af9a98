const LOOKS = { reused: "wu-q", computed: "wu-k", idle: "wu-grey", evicted: "wu-dashed" };
const INKS = { reused: "wu-light", computed: "wu-dark" };
const [ROW, TOP, LEFT, GAP, DEPTH] = [29, 16, 12, 9, 11];

function controls({ workloads, pools }, s) {
  const { prompts, runs } = workloads[s.workload];
  return [
    slider("step", "Served", range(prompts.length), (step) => `${step + 1} of ${prompts.length}`),
    choice("workload", "Workload", Object.keys(workloads)),
    choice("pool", "Blocks in the pool", pools),
    choice("order", "Order of the queue", Object.keys(runs)),
  ];
}

function tree(rows, width) {
  const cell = Math.min((width - LEFT - 2) / DEPTH, 40);
  const x = (position) => LEFT + position * cell;
  const y = (row) => TOP + row * ROW;
  const dot = (position, row) => h("circle", { cx: x(position) - GAP / 2, cy: y(row), r: 3.5, fill: "currentColor" });
  const branches = rows.map(({ start, parent, cells }, row) => [
    h("path", { d: `M${x(start) - GAP / 2} ${y(parent)}V${y(row)}H${x(start)}`, class: "wu-mark" }),
    cells.map(([token, state, endsNode], at) => [
      at > 0 && rule(x(start + at) - GAP, y(row), x(start + at), y(row), "wu-mark"),
      box(x(start + at), y(row) - 11, cell - GAP, 22, LOOKS[state], { rx: 3, "data-state": state }),
      label(x(start + at) + (cell - GAP) / 2, y(row) + 4, token, "middle", { class: INKS[state] }),
      endsNode && dot(start + at + 1, row),
    ]),
  ]);
  return picture(width, y(rows.length) - 10, "The radix tree, with its root at the left", branches, dot(0, 0));
}

function queue(prompts, history) {
  const line = (index, cached, status, look) => {
    const found = h("span", { style: `border-bottom:3px solid var(${look})` }, prompts[index].slice(0, cached));
    const cells = [[`${index + 1}. `, h("code", { style: "letter-spacing:1px" }, found, prompts[index].slice(cached))], cached, status];
    return h("tr", {}, cells.map((content) => h("td", { style: "min-width:0" }, content)));
  };
  const now = history.at(-1);
  return h("table", {},
    h("tr", {}, ["prompt", "cached", "status"].map((title) => h("th", {}, title))),
    history.map((frame) => line(frame.request, frame.cached, frame === now ? strong("just served") : "served", "--q")),
    now.waiting.map(([index, cached]) => line(index, cached, "waiting", "--line")));
}

function draw({ data, s, width }) {
  const { prompts, key, runs } = data.workloads[s.workload];
  const run = runs[s.order][s.pool];
  const now = run[s.step];
  const states = now.rows.flatMap((row) => row.cells.map(([, state]) => state));
  const count = (wanted) => states.filter((state) => state === wanted).length;
  const total = sum(prompts.map((prompt) => prompt.length));
  const hits = (frames) => sum(frames.map((frame) => frame.cached));
  const unlimited = hits(runs.arrival[data.pools.at(-1)]);

  return [
    say(`In ${s.order} order, the whole queue finds `, strong(`${hits(run)} of its ${total}`),
      ` prompt tokens in the cache. With no eviction it would find ${unlimited}.`),
    columns(width,
      [h("div", { class: "wu-title" }, `The tree holds ${s.pool - now.free} of ${s.pool} blocks`),
        tree(now.rows, halfOf(width)),
        legend(["wu-q", "reused"], ["wu-k", "computed"], ["wu-grey", "left by others"]),
        say(`Request ${now.request + 1} reused ${plural(now.cached, "token")}, computed ${count("computed")} ` +
          `with its reply, and evicted ${count("evicted") || "none"}.`),
        note("A box is a block of one token, and a dot is a node. Dashed boxes have just been evicted. ", key)],
      queue(prompts, run.slice(0, s.step + 1))),
  ];
}
