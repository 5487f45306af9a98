const LENGTHS = range(12).map((power) => 64 * 2 ** power);

const controls = () => [
  slider("length", "Length N", LENGTHS, whole),
  choice("heads", "Batch × heads", [12, 64, 256]),
  choice("head_size", "Head size D", [64, 128, 256]),
];

function draw({ data, s, width }) {
  const linear = (N) => 4 * s.heads * N * s.head_size * data.itemsize;
  const square = (N) => 2 * s.heads * N * N * data.itemsize;
  const [left, right, top, bottom] = [62, width - 20, 8, 236];
  const x = (N) => left + ((right - left) * Math.log2(N / 64)) / 11;
  const y = (size) => bottom - ((bottom - top) * (Math.log10(size) - 5)) / 8.3;
  const curve = (size, name) => [
    h("path", { d: `M${x(64)} ${y(size(64))}L${right} ${y(size(LENGTHS.at(-1)))}`, class: `wu-curve ${name}` }),
    h("circle", { cx: x(s.length), cy: y(size(s.length)), r: 5.5, class: name }),
  ];

  const total = linear(s.length) + square(s.length);
  const holds = Object.keys(data.cards).filter((card) => total <= data.cards[card]);
  return [
    picture(width, 274, "Bytes against sequence length, both on logarithmic axes",
      [1e6, 1e9, 1e12].map((size) => [rule(left, y(size), right, y(size)), label(left - 6, y(size) + 4, bytes(size), "end")]),
      LENGTHS.filter((_, i) => i % 2 === 0).map((N) => [rule(x(N), top, x(N), bottom), label(x(N), bottom + 15, width < 480 && N > 999 ? `${N / 1024}K` : whole(N))]),
      Object.entries(data.cards).map(([card, size]) => [
        rule(left, y(size), right, y(size), "wu-dashed"),
        label(left + 4, y(size) - 4, `${card}: ${bytes(size)}`, "start"),
      ]),
      curve(linear, "wu-q"), curve(square, "wu-s"),
      upright(10, bottom / 2, "memory (log scale)"),
      label((left + right) / 2, 270, "length N in tokens (log scale)")),
    legend(["wu-s", "S and P: 2 × N × N numbers a head"], ["wu-q", "Q, K, V and O: 4 × N × D numbers a head"]),
    say(`At N = ${whole(s.length)}, in 16-bit numbers, the inputs and the output take `, strong(bytes(linear(s.length))),
      " and the two temporaries take ", strong(bytes(square(s.length))), `, ${s.length / (2 * s.head_size)} times as much. `,
      ["That fits on neither card.", `That fits on an ${holds[0]} only.`, "That fits on both cards."][holds.length]),
  ];
}
