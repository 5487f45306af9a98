const controls = ({ farthest }) => [
  slider("position", "Key's position", range(farthest + 1)),
  slider("distance", "Distance to the query", range(farthest + 1)),
];

const signed = (value) => value.toFixed(2).replace("-", "−");

function draw({ data, s, width }) {
  const size = halfOf(width);
  const key = data.k[s.position];
  const query = (distance) => data.q[s.position + distance];
  const shares = (distance) => query(distance).map(([a, b], j) => a * key[j][0] + b * key[j][1]);
  const scores = range(data.farthest + 1).map((distance) => sum(shares(distance)));

  const [high, radius] = [144, 46];
  const dials = picture(size, 2 * high, "The four pairs of features of the query and the key, as arrows",
    data.frequencies.map((frequency, j) => {
      const [cx, top] = [(size * (1 + 2 * (j % 2))) / 4, high * Math.floor(j / 2)];
      const cy = top + 20 + radius;
      const arrow = ([a, b], name) => [
        h("path", { d: `M${cx} ${cy}l${radius * a} ${-radius * b}`, class: `wu-curve ${name}` }),
        h("circle", { cx: cx + radius * a, cy: cy - radius * b, r: 4, class: name }),
      ];
      return [
        label(cx, top + 13, `pair ${j}: ${Number(frequency.toPrecision(2))} rad a token`),
        h("circle", { cx, cy, r: radius, class: "wu-axis" }),
        arrow(key[j], "wu-k"), arrow(query(s.distance)[j], "wu-q"),
        label(cx, cy + radius + 15, `adds ${signed(shares(s.distance)[j])}`),
      ];
    }));

  const [left, right, top, bottom] = [44, size - 12, 10, 2 * high - 40];
  const x = (distance) => left + ((right - left) * distance) / data.farthest;
  const y = (score) => top + ((bottom - top) * (3 - score)) / 4;
  const curve = picture(size, 2 * high, "The score against the distance",
    [-1, 0, 1, 2, 3].map((score) => [rule(left, y(score), right, y(score)), label(left - 6, y(score) + 4, `${score}`.replace("-", "−"), "end")]),
    range(data.farthest / 4 + 1).map((i) => label(x(4 * i), bottom + 16, 4 * i)),
    h("path", { d: `M${scores.map((score, distance) => `${x(distance)} ${y(score)}`).join("L")}`, class: "wu-curve wu-s" }),
    h("circle", { cx: x(s.distance), cy: y(scores[s.distance]), r: 5.5, class: "wu-s" }),
    upright(12, (top + bottom) / 2, "score q · k"),
    label((left + right) / 2, bottom + 34, "distance to the query, in tokens"));

  const score = say(`With the query at position ${s.position + s.distance} and the key at ${s.position}, the score is `,
    strong(signed(scores[s.distance])), `. It is the same wherever they stand ${plural(s.distance, "token")} apart.`);
  return [
    halfOf(width) < width ? [columns(width, dials, curve), score] : columns(width, [dials, score], curve),
    legend(["wu-q", "query"], ["wu-k", "key"], ["wu-s", "score: the sum over the pairs"]),
  ];
}
