function controls({ source, builds }, s) {
  const names = Object.keys(builds);
  const used = new Set(Object.values(builds).flatMap(({ levels }) => Object.values(levels).flat().map(([, line]) => line)));
  const lines = range(source.length).filter((line) => used.has(line) || line === s.line);
  return [
    names.length > 1 && choice("build", "Compiled for", names),
    choice("level", "Level", Object.keys(builds[s.build].levels)),
    choice("all", "Show", [false, true], (all) => (all ? "everything" : "this line")),
    menu("line", "Source line", lines, (line) => `${source[line][0]}: ${source[line][1].trim()}`),
  ].filter(Boolean);
}

// "HMMA" from "@P0 HMMA.16816.F32 R4, ...", and "tt.dot" from "%s = tt.dot %q, ...".
function operation(text, level) {
  const word = text.trim().replace(/^@\S+\s+|^%[^=]*=\s*/, "").split(/[\s(;]/)[0].replaceAll('"', "");
  return level === "TTGIR" ? word : word.split(".")[0];
}

function draw({ data, s, set, width }) {
  const { summary, levels } = data.builds[s.build];
  const row = (line, marked, ...content) =>
    h("div", { class: marked && line === s.line && "wu-chosen", onclick: () => line >= 0 && set({ line }) }, content);
  const pane = (title, rows) => [
    h("div", { class: "wu-title" }, title),
    h("div", { class: "wu-pane", tabindex: 0, role: "group", "aria-label": title }, rows),
  ];
  const mine = (level) => levels[level].filter(([text, line]) => line === s.line && /^[a-z]/i.test(operation(text, level)));
  const code = (level) => pane(`${level}: ${whole(mine(level).length)} from this line`,
    (s.all ? levels[level] : mine(level)).map(([text, line]) => row(line, s.all, s.all ? text : text.trim())));

  const sizes = data.source.map(() => 0);
  levels[s.level].forEach(([, line]) => line >= 0 && sizes[line]++);
  const counts = {};
  mine(s.level).forEach(([text]) => (counts[operation(text, s.level)] = (counts[operation(text, s.level)] ?? 0) + 1));
  const commonest = Object.entries(counts).sort((a, b) => b[1] - a[1]).slice(0, 6);

  return [
    say(`Line ${data.source[s.line][0]} became `, commonest.length
      ? commonest.map(([name, count], index) => [index ? ", " : "", `${count} `, strong(name)])
      : `no ${s.level} of its own`, Object.keys(counts).length > 6 ? " and more." : "."),
    pane(`Source, with each line's rows of ${s.level} in the margin`,
      data.source.map(([, text], line) => row(line, true, h("em", {}, sizes[line] ? String(sizes[line]) : " "), text))),
    s.level === "SASS" && halfOf(width) < width ? columns(width, code("PTX"), code("SASS")) : code(s.level),
    note(`${summary}.`),
  ];
}
