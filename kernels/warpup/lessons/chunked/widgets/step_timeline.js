const controls = ({ policies, budgets }) => [
  choice("policy", "Batching", policies),
  slider("budget", "Token budget", budgets, whole),
];

// Between its arrival and its last token, the spans in which a request is in no step.
function waits(steps, request, arrival, prompt) {
  const spans = [];
  let free = arrival;
  for (const [begin, finish, chunks] of steps) {
    const chunk = chunks.find(([owner]) => owner === request);
    if (!chunk) continue;
    if (begin > free) spans.push([free, begin, chunk[1] >= prompt]);
    free = finish;
  }
  return spans;
}

function draw({ data, s, width }) {
  const runOf = (policy) => data.runs[`${policy} ${s.budget}`];
  const { steps, latencies, longest } = runOf(s.policy);
  const span = Math.max(...data.policies.map((policy) => runOf(policy).steps.at(-1)[1]));
  const [left, right, lane] = [52, width - 12, 22];
  const x = (time) => left + ((right - left) * time) / span;
  const during = (begin, finish, y, height, name) =>
    box(x(begin), y, x(finish) - x(begin) - Math.min(1, (x(finish) - x(begin)) / 3), height, name);
  const tokensOf = (chunks) => sum(chunks.map(([, start, end]) => end - start));
  const isPrompt = ([request, start]) => start < data.requests[request][1];

  const top = lane * data.requests.length + 42;
  const bottom = top + 84;
  const most = Math.max(s.budget, ...steps.map(([, , chunks]) => tokensOf(chunks)));
  const y = (tokens) => bottom - ((bottom - top) * Math.log(2 * tokens)) / Math.log(2 * Math.max(most, 8192));
  const power = 10 ** Math.floor(Math.log10(span));
  const tick = [0.2, 0.5, 1, 2, 5].map((factor) => factor * power).find((size) => x(size) - left >= 44) ?? 10 * power;

  const row = (cell, texts) => h("tr", {}, texts.map((text) => h(cell, {}, text)));
  return [
    picture(width, bottom + 36, "Each request's steps, and the tokens in each step, with time running to the right",
      label(0, 11, "Requests, by the length of their prompts", "start"),
      data.requests.map(([arrival, prompt], request) => [
        label(left - 8, 33 + request * lane, whole(prompt), "end"),
        waits(steps, request, arrival, prompt).map(([begin, finish, streaming]) =>
          during(begin, finish, 27 + request * lane, 4, streaming ? "wu-bad" : "wu-grey")),
      ]),
      steps.map(([begin, finish, chunks]) => [
        chunks.map((chunk) => during(begin, finish, 21 + chunk[0] * lane, 16, isPrompt(chunk) ? "wu-s" : "wu-q")),
        during(begin, finish, y(tokensOf(chunks)), bottom - y(tokensOf(chunks)), chunks.some(isPrompt) ? "wu-s" : "wu-q"),
      ]),
      label(0, top - 8, "Tokens in the step (log scale)", "start"),
      [1, 16, 256, 4096].map((tokens) => label(left - 8, y(tokens) + 4, whole(tokens), "end")),
      rule(left, y(s.budget), right, y(s.budget), "wu-dashed"),
      label(right, y(s.budget) - 4, "budget", "end"),
      rule(left, bottom, right, bottom),
      range(Math.floor(span / tick) + 1).map((index) => label(x(index * tick), bottom + 15, whole(index * tick))),
      label((left + right) / 2, bottom + 32, "modelled time in ms")),
    legend(["wu-s", "prefill"], ["wu-q", "decode"], ["wu-grey", "waiting to start"], ["wu-bad", "left out in mid-stream"]),
    say("The longest time between two tokens is ", strong(`${longest}\u00a0ms`), ", and the median request waits ",
      strong(`${latencies[0]}\u00a0ms`), " for its first. ",
      s.policy === "static" ? "Static batching ignores the budget."
        : s.policy !== "stall-free" && "Prompts run whole, so the budget only limits how many start together."),
    h("div", { class: "wu-table", tabindex: 0, style: "margin-top:8px" }, h("table", {},
      row("th", ["ms", "TTFT P50", "TTFT P99", "TBT P50", "TBT P99"]),
      data.policies.map((policy) =>
        row("td", [policy, ...runOf(policy).latencies].map((text) => (policy === s.policy ? strong(text) : text)))))),
    note(data.label),
  ];
}
