const controls = ({ layouts }) => [
  choice("phases", "Swizzle (maxPhase)", Object.keys(layouts), (phases) => (phases === "1" ? "none" : phases)),
  slider("piece", "Features to read", range(8), (piece) => `${8 * piece} to ${8 * piece + 7}`),
];

function draw({ data, s, set, width }) {
  const { places, wavefronts } = data.layouts[s.phases];
  const size = halfOf(width);
  const [left, top, high] = [46, 36, 25];
  const cell = (size - left - 1) / 8;
  const grid = (title, heading, column) => picture(size, top + 8 * high + 2, title,
    label(left + 4 * cell, 12, title),
    range(8).map((j) => label(left + (j + 0.5) * cell, 30, heading(j), "middle", { style: "font-size:10px" })),
    range(8).map((row) => [
      label(left - 6, top + (row + 0.5) * high + 4, `key ${row}`, "end"),
      range(8).map((piece) => {
        const x = left + column(row, piece) * cell;
        return [
          box(x + 1, top + row * high + 1, cell - 2, high - 2, piece === s.piece ? "wu-k" : "wu-empty",
            { onclick: () => set({ piece }), style: "cursor:pointer" }),
          label(x + cell / 2, top + (row + 0.5) * high + 4, piece, "middle", { class: piece === s.piece && "wu-dark" }),
        ];
      }),
    ]));

  return [
    say(`Piece ${s.piece} of these eight keys lies in ${plural(8 / wavefronts, "column")} of banks, so reading it takes `,
      strong(plural(wavefronts, "wavefront")), "."),
    columns(width,
      grid("The tile as you index it: features", (j) => `${8 * j}–${8 * j + 7}`, (_, piece) => piece),
      grid("The tile as it is stored: banks", (j) => `${4 * j}–${4 * j + 3}`, (row, piece) => (places[row][piece] % 128) / 16)),
  ];
}
