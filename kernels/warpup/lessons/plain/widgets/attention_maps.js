const controls = ({ layers, heads, tokens }) => [
  slider("layer", "Layer", range(layers)),
  slider("head", "Head", range(heads)),
  slider("query", "Query", range(tokens.length), (i) => `${i} “${tokens[i].trim()}”`),
];

function draw({ data, s, set, width }) {
  const N = data.tokens.length;
  const all = atob(data.percent);
  const weight = (i, j) => all.charCodeAt(((s.layer * data.heads + s.head) * N + i) * N + j);
  const names = data.tokens.map((token) => token.trim().slice(0, 9));

  const margin = 74;
  const cell = Math.min((halfOf(width) - margin - 2) / N, 24);
  const side = cell * N;
  const map = picture(halfOf(width), side + margin, "Attention weights: a row for each query, a column for each key",
    range(N).map((i) => [
      box(margin, i * cell, (i + 1) * cell, cell, "wu-empty"),
      range(N).map((j) => weight(i, j) > 0 &&
        box(margin + j * cell, i * cell, cell, cell, "wu-s", { opacity: Math.sqrt(weight(i, j) / 100) })),
      label(margin - 5, (i + 0.5) * cell + 4, names[i], "end"),
      label(0, 0, names[i], "end", { transform: `translate(${margin + (i + 0.5) * cell + 4} ${side + 5}) rotate(-90)` }),
      box(0, i * cell, margin + side, cell, "wu-target", { onclick: () => set({ query: i }) }),
    ]),
    box(margin, s.query * cell, side, cell, "wu-mark", { style: "stroke:var(--q);stroke-width:2" }),
    upright(10, side / 2, "queries"),
    label(margin + side / 2, side + margin - 4, "keys"));

  const longest = halfOf(width) - margin - 40;
  const row = picture(halfOf(width), side + 24, "The chosen query's weight on each key",
    range(N).map((j) => [
      label(margin - 5, (j + 0.5) * cell + 4, names[j], "end", { opacity: j > s.query ? 0.35 : 1 }),
      box(margin, j * cell + 1, (longest * weight(s.query, j)) / 100, cell - 2, "wu-s"),
      weight(s.query, j) > 0 &&
        label(margin + (longest * weight(s.query, j)) / 100 + 4, (j + 0.5) * cell + 4, `${weight(s.query, j)}%`, "start"),
    ]),
    rule(margin, 0, margin, side),
    label(margin, side + 18, "the outlined row, as bars", "start"));

  const best = range(N).reduce((a, b) => (weight(s.query, b) > weight(s.query, a) ? b : a));
  return [
    say(`In layer ${s.layer}, head ${s.head}, token ${s.query} `, strong(`“${names[s.query]}”`),
      ` gives its largest weight, ${weight(s.query, best)}%, to token ${best} `, strong(`“${names[best]}”`), "."),
    columns(width, map, row),
  ];
}
