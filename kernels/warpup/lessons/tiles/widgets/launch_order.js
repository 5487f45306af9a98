const controls = ({ orders, heads, slots }) => [
  choice("order", "Order within a head", orders),
  choice("heads", "Heads", heads),
  choice("slots", "SMs", slots),
];

function draw({ data, s, width }) {
  const planOf = (order) => data.plans[`${order} ${s.heads} ${s.slots}`];
  const finish = (plan) => Math.max(...plan.map(([, start, length]) => start + length));
  const plan = planOf(s.order);
  const other = data.orders.find((order) => order !== s.order);
  const span = Math.max(finish(plan), finish(planOf(other)));
  const busy = sum(plan.map(([, , length]) => length)) / (s.slots * finish(plan));

  const [left, height] = [44, 192];
  const lane = height / s.slots;
  const unit = (width - left - 14) / span;
  const perHead = plan.length / s.heads;
  return [
    picture(width, height + 36, "Programs on SMs, with time running to the right",
      range(s.slots).map((slot) => [
        label(left - 6, (slot + 0.5) * lane + 4, `SM ${slot}`, "end"),
        box(left, slot * lane + 1, finish(plan) * unit, lane - 2, "wu-empty"),
      ]),
      plan.map(([slot, start, length], index) => {
        const even = Math.floor(index / perHead) % 2 === 0;
        return [
          box(left + start * unit, slot * lane + 1, length * unit - Math.min(1.5, unit / 2), lane - 2, even ? "wu-s" : "wu-pale"),
          length * unit > 16 && label(left + (start + length / 2) * unit, (slot + 0.5) * lane + 4, length, "middle", { class: even && "wu-light" }),
        ];
      }),
      rule(left + finish(plan) * unit, 0, left + finish(plan) * unit, height + 3, "wu-mark"),
      label(left, height + 15, 0), label(left + finish(plan) * unit, height + 15, finish(plan)),
      label(left + (span * unit) / 2, height + 32, "time, in tiles of keys visited")),
    legend(["wu-s", "a program, with its number of tiles"], ["wu-pale", "one of the next head"], ["wu-empty", "idle"]),
    say("The kernel ends after ", strong(`${finish(plan)} steps`), ", with the SMs busy ", strong(`${whole(100 * busy)}%`),
      ` of the time. With the ${other} it would take ${finish(planOf(other))}.`),
    note("A model: each SM runs one program at a time, and every tile takes one step."),
  ];
}
