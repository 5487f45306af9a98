const ACROSS = 16; // slots in a row of the picture
const USES = {
  t: ["wu-q", "hold a token"],
  s: ["wu-s", "hold a shared token"],
  l: ["wu-grey", "kept for later"],
  n: ["wu-k", "never used"],
  f: ["wu-empty", "free"],
};

const framesOf = (data, s) => data.scenarios[s.scenario].runs[s.size];
const namesIn = (frames) => [...new Set(frames.flatMap((frame) => Object.keys(frame.sequences)))].sort();

function controls(data, s) {
  const frames = framesOf(data, s);
  return [
    choice("scenario", "Scenario", Object.keys(data.scenarios), (name) => data.scenarios[name].title),
    choice("size", "Tokens in a block", data.sizes),
    choice("row", "Follow", namesIn(frames)),
    slider("frame", "Moment", range(frames.length), (frame) => `${frame + 1} of ${frames.length}`),
  ];
}

function drawPool(uses, owners, followed, s, set, width) {
  const [gap, high, pitch] = [2 + s.size, 22, 44];
  const perRow = ACROSS / s.size;
  const span = (width - 2 + gap) / perRow;
  const cell = (span - gap) / s.size;
  const small = { style: "font-size:10px" };
  const blocks = owners.map((names, block) => {
    const [x, y] = [1 + (block % perRow) * span, 15 + Math.floor(block / perRow) * pitch];
    const index = followed.indexOf(block);
    const slots = range(s.size).map((slot) => {
      const use = uses[block * s.size + slot];
      const text = index >= 0 ? index * s.size + slot : names.length === 1 ? names[0] : "";
      return [
        box(x + slot * cell + 0.5, y, cell - 1, high, USES[use][0], { "data-use": use }),
        "ts".includes(use) && label(x + (slot + 0.5) * cell, y + 15, text, "middle", { ...small, class: "wu-light" }),
      ];
    });
    return [
      label(x, y - 4, names.length > 1 ? `${block} ×${names.length}` : block, "start", small),
      slots,
      index >= 0 && box(x, y - 1, span - gap, high + 2, "wu-mark"),
      names.length > 0 && box(x, y, span - gap, high, "wu-target", { onclick: () => set({ row: names[0] }) }),
    ];
  });
  return picture(width, (owners.length / perRow) * pitch - 4, "The slots of each physical block", blocks);
}

function drawTables(names, sequences, s) {
  const left = { style: "text-align:left" };
  const entries = (one) =>
    !one ? "–" : one.state === "waiting" ? "waiting" : `${one.state === "swapped" ? "on the host: " : ""}${one.table.join(", ")}`;
  return h("table", {},
    h("tr", {}, h("th", {}, "Sequence"), h("th", left, "Blocks, in order"), h("th", {}, "Tokens")),
    names.map((name) => h("tr", { style: name === s.row && "font-weight:700" },
      h("td", {}, name), h("td", left, entries(sequences[name])), h("td", {}, `${sequences[name]?.tokens ?? ""}`))));
}

function draw({ data, s, set, width }) {
  const frames = framesOf(data, s);
  const { title, events, slots, sequences } = frames[s.frame];
  const named = (state) => Object.keys(sequences).filter((name) => sequences[name].state === state).sort();
  const running = named("running");
  const owners = range(slots.length / s.size).map((block) => running.filter((name) => sequences[name].table.includes(block)));
  const uses = [...slots].map((use, slot) => (use === "t" && owners[Math.floor(slot / s.size)].length > 1 ? "s" : use));
  const count = (use) => uses.filter((each) => each === use).length;
  const followed = running.includes(s.row) ? sequences[s.row].table : [];

  const [held, taken] = [count("t") + count("s"), slots.length - count("f")];
  const listed = sum(owners.map((names) => names.length));
  const stuck = [...named("waiting"), ...named("swapped")];
  const heading = (text) => h("div", { class: "wu-title" }, text);
  const pool = [
    heading(`The pool: ${owners.length} blocks of ${s.size} slots`),
    drawPool(uses, owners, followed, s, set, halfOf(width)),
    legend(...Object.keys(USES).filter(count).map((use) => [USES[use][0], `${USES[use][1]}: ${count(use)}`])),
  ];
  const tables = [heading(`The block tables: ${data.scenarios[s.scenario].title}`), drawTables(namesIn(frames), sequences, s)];
  const story = [
    say(strong(`${title[0].toUpperCase()}${title.slice(1)}. `), events.join(" ")),
    say("Tokens fill ", strong(`${held} of the ${taken}`), ` slots that are taken (${Math.round((100 * held) / taken)}%). `,
      listed > taken / s.size && `The tables list ${listed} blocks, and only ${taken / s.size} are in use. `,
      stuck.length > 0 && `${stuck.join(" and ")} must wait, with ${plural(count("f"), "slot")} free.`),
  ];
  return [
    halfOf(width) < width ? [columns(width, pool, tables), story] : columns(width, [pool, story], tables),
    note(followed.length ? `The blocks of ${s.row} are outlined, and show its tokens' positions.` : `${s.row} has no blocks in the pool now.`,
      listed > taken / s.size && " Above each block is its number, and ×2 means two owners."),
  ];
}
