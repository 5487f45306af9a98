const GROUP = 8;
const group = (data, first) => range(Math.min(GROUP, data.sm.length - first)).map((index) => first + index);

const controls = (data) => [
  slider("first", "Find blocks", range(Math.ceil(data.sm.length / GROUP)).map((index) => GROUP * index),
    (first) => `${first} to ${group(data, first).at(-1)}`),
];

function draw({ data, s, width }) {
  const chosen = group(data, s.first);
  const [left, top, high] = [48, 22, 230];
  const [sms, seats, finish] = [Math.max(...data.sm) + 1, Math.max(...data.seat) + 1, Math.max(...data.end)];
  const column = (width - left) / sms;
  const seat = (column - (column > 4 ? 1 : 0)) / seats;
  const y = (ns) => top + (high * ns) / finish;
  const block = (index, name, more = 0) => box(left + data.sm[index] * column + data.seat[index] * seat, y(data.start[index]),
    seat + more, y(data.end[index]) - y(data.start[index]) - 2, name, { style: name === "wu-q" && `fill-opacity:${data.seat[index] % 2 ? 0.4 : 0.8}` });
  const tick = 10 ** Math.floor(Math.log10(finish));
  const starts = chosen.map((index) => data.start[index] / 1000);
  const [early, late] = [whole(Math.min(...starts)), whole(Math.max(...starts))];

  return [
    picture(width, top + high + 6, "Each block's SM, start and end",
      label(left, 14, "SM 0", "start"), label(width, 14, `SM ${sms - 1}`, "end"),
      upright(10, top + high / 2, "← time, µs"),
      box(left, top, width - left, high, "wu-empty"),
      range(Math.floor(finish / tick) + 1).map((index) => label(left - 5, y(index * tick) + 4, whole((index * tick) / 1000), "end")),
      data.sm.map((_, index) => block(index, "wu-q")),
      chosen.map((index) => block(index, "wu-k", 0.5))),
    legend(["wu-q", `one of the ${whole(data.sm.length)} blocks`], ["wu-k", "the blocks to find"]),
    say(`Blocks ${s.first} to ${chosen.at(-1)} ran on SMs `, strong(chosen.map((index) => data.sm[index]).join(", ")),
      early === late ? `, starting at ${early} µs.` : `, starting between ${early} and ${late} µs.`),
    note(data.source),
  ];
}
