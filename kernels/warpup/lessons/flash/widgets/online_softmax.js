function controls({ runs, tiles }, s) {
  const count = runs[s.order].states[s.tile].length;
  return [
    slider("step", "Tile", range(count), (step) => `${step + 1} of ${count}`),
    choice("tile", "Keys in a tile", tiles),
    choice("order", "Order of the scores", Object.keys(runs)),
  ];
}

function draw({ data, s, width }) {
  const { scores, values, states } = data.runs[s.order];
  const history = states[s.tile].slice(0, s.step + 1);
  const [now, before] = [history.at(-1), history.at(-2)];
  const [first, seen] = [s.step * s.tile, (s.step + 1) * s.tile];

  const size = halfOf(width);
  const cell = (size - 2) / scores.length;
  const x = (j) => 1 + j * cell;
  const scoreY = (score) => 96 - 20 * score;
  const bar = (j, base, top, name, more) => box(x(j) + 2, Math.min(base, top), cell - 4, Math.abs(base - top), name, more);
  const weightY = (j, m) => 214 - 66 * Math.exp(scores[j] - m);
  const keys = range(scores.length);

  const bars = picture(size, 284, "The scores, weights and values of one query's keys",
    box(x(first), 18, s.tile * cell, 264, "wu-empty"),
    label(0, 12, "scores s, and the maximum m so far", "start"),
    keys.map((j) => bar(j, scoreY(0), scoreY(scores[j]), j < seen ? "wu-pale" : "wu-axis")),
    rule(0, scoreY(now.m), x(seen), scoreY(now.m), "wu-mark"),
    label(0, 138, "weights exp(s − m); dashed: before this tile", "start"),
    range(seen).map((j) => bar(j, 214, weightY(j, now.m), "wu-s")),
    now.alpha < 1 && range(first).map((j) => bar(j, 214, weightY(j, before.m), "wu-dashed")),
    rule(0, 214, size, 214),
    label(0, 234, "values v", "start"),
    keys.map((j) => bar(j, 280, 280 - 4.4 * values[j], j < seen ? "wu-v" : "wu-axis")));

  const row = (cells, tag = "td") => h("tr", {}, cells.map((text) => h(tag, {}, text)));
  const table = h("table", {}, row(["tile", "m", "α", "l", "acc", "acc / l"], "th"),
    history.map(({ m, alpha, l, acc }, step) =>
      row([`${step + 1}`, m.toFixed(1), alpha.toFixed(2), l.toFixed(2), acc.toFixed(2), (acc / l).toFixed(3)])));

  const event = !before
    ? "The first tile sets the maximum. There is nothing yet to correct."
    : now.alpha < 1
      ? `The maximum rose from ${before.m} to ${now.m}, so the old l and acc were both multiplied by ` +
        `α = exp(${before.m} − ${now.m}) = ${now.alpha.toFixed(2)} before this tile was added.`
      : `No score here beats the maximum of ${now.m}, so α = 1 and the tile is simply added.`;
  const ending = seen === scores.length ? "Every key is in: acc / l equals the ordinary softmax's " : "The ordinary softmax over all the keys gives ";
  return [say(event), columns(width, bars, [table, say(ending, strong(data.exact.toFixed(3)), ".")])];
}
