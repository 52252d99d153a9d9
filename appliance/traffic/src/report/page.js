// Draws the map and the table. Every name goes into a text node or a property, never into markup.

/**
 * @typedef {[cluster: string, namespace: string, name: string, whole: string]} Party
 * @typedef {"allowed" | "audited" | "denied"} Verdict
 * @typedef {{ ends: [number, number], port: string, verdict: Verdict, flows: number, open: number,
 *   bytes: number, first: number, last: number, why: string }} Line
 * @typedef {{ lines: Line[], parties: Party[], since: number | null, until: number | null,
 *   warnings: string[] }} Data
 * @typedef {{ path: string[], members: Set<number>, flows: number, isRest: boolean }} Group
 * @typedef {{ title: string, style: string, value: (line: Line) => string | number,
 *   show?: (value: number) => string }} Column
 */

/** A side of the map groups by namespace to stay within this many names. */
const MAX_GROUPS = 22;
/** With more clusters than this, too many namespaces are grouped by cluster. */
const MAX_CLUSTERS = 5;
const ROWS_PER_STEP = 100;
const SVG = "http://www.w3.org/2000/svg";
/** @type {Verdict[]} */
const VERDICTS = ["allowed", "audited", "denied"];

/** @param {string} id */
const find = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {Data} */
const data = JSON.parse(find("data").textContent);
const words = new Intl.Collator("en", { numeric: true });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number */
const count = (number) => number.toLocaleString("en");

/** @param {number} seconds */
const time = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

/** @param {number} bytes */
function size(bytes) {
  const power = Math.floor(Math.log10(Math.max(bytes, 1)) / 3);
  return power ? `${(bytes / 1000 ** power).toFixed(1)} ${"kMGTPE"[power - 1]}B` : `${bytes} B`;
}

/** @type {Column[]} */
const COLUMNS = [
  { title: "Source", style: "name", value: (line) => data.parties[line.ends[0]][3] },
  { title: "Destination", style: "name", value: (line) => data.parties[line.ends[1]][3] },
  { title: "Port", style: "", value: (line) => line.port },
  { title: "Verdict", style: "verdict", value: (line) => line.verdict },
  { title: "Flows", style: "number", value: (line) => line.flows, show: count },
  { title: "Open", style: "number", value: (line) => line.open, show: count },
  { title: "Bytes", style: "number", value: (line) => line.bytes, show: size },
  { title: "First (UTC)", style: "", value: (line) => line.first, show: time },
  { title: "Last (UTC)", style: "", value: (line) => line.last, show: time },
  { title: "Decided by", style: "rule", value: (line) => line.why },
];

const view = {
  /** The groups that have been chosen on each side of the map, the narrowest last. */
  chosen: /** @type {Group[][]} */ ([[], []]),
  column: COLUMNS[4],
  direction: -1,
  rows: ROWS_PER_STEP,
};

/**
 * @param {string} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string)[]} children
 */
function make(tag, properties, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return Object.assign(node, properties);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes) {
  const node = document.createElementNS(SVG, tag);
  Object.entries(attributes).forEach(([key, value]) => node.setAttribute(key, String(value)));
  return node;
}

/** @param {Line[]} lines */
const flowsOf = (lines) => lines.reduce((sum, line) => sum + line.flows, 0);

/** The lines that pass every filter but that of the verdict. */
function matching() {
  const [name, port, rule] = ["name", "port", "rule"].map((id) => find(id).value.trim().toLowerCase());
  const isNamed = data.parties.map((party) => party[3].toLowerCase().includes(name));
  const hasPort = (/** @type {string} */ text) =>
    /\d$/.test(port) ? text === port || text.endsWith(`/${port}`) : text.includes(port);
  return data.lines.filter((line) =>
    line.ends.some((party) => isNamed[party])
    && line.ends.every((party, side) => view.chosen[side].at(-1)?.members.has(party) ?? true)
    && hasPort(line.port)
    && line.why.toLowerCase().includes(rule));
}

/**
 * Groups one end of `lines` as finely as fits. What still does not fit shares a group in its cluster.
 * @param {Line[]} lines
 * @param {number} side
 */
function groupsOf(lines, side) {
  const atDepth = (/** @type {number} */ depth) => {
    /** @type {Map<string, Group>} */
    const groups = new Map();
    for (const { ends, flows } of lines) {
      const path = data.parties[ends[side]].slice(0, depth);
      const key = JSON.stringify(path);
      const group = groups.get(key) ?? { path, members: new Set(), flows: 0, isRest: false };
      group.members.add(ends[side]);
      group.flows += flows;
      groups.set(key, group);
    }
    return [...groups.values()];
  };
  const [clusters, namespaces, names] = [1, 2, 3].map(atDepth);
  const best = names.length <= MAX_GROUPS || namespaces.length === 1 ? names
    : namespaces.length <= MAX_GROUPS || clusters.length <= MAX_CLUSTERS ? namespaces : clusters;
  best.sort((one, other) => other.flows - one.flows);
  const quiet = best.length > MAX_GROUPS ? best.splice(MAX_GROUPS - Math.min(clusters.length, MAX_CLUSTERS)) : [];
  const rests = new Map(quiet.map((group) => [group.path.length > 1 ? group.path[0] : "", /** @type {Group[]} */ ([])]));
  quiet.forEach((group) => (rests.get(group.path[0]) ?? rests.get(""))?.push(group));
  for (const [cluster, rest] of rests) {
    best.push({
      path: [...(cluster ? [cluster] : []), `${count(rest.length)} quieter`],
      members: new Set(rest.flatMap((group) => [...group.members])),
      flows: rest.reduce((sum, group) => sum + group.flows, 0),
      isRest: true,
    });
  }
  // With two clusters, the opposite order on the right keeps the two directions from crossing.
  return best.sort((one, other) => words.compare(one.path[0], other.path[0]) * (side ? -1 : 1)
    || Number(one.isRest) - Number(other.isRest) || words.compare(one.path.join("/"), other.path.join("/")));
}

/**
 * Lists the groups of one side, and returns the button of each party.
 * @param {Line[]} lines
 * @param {number} side
 */
function drawSide(lines, side) {
  /** @type {Map<number, HTMLElement>} */
  const buttons = new Map();
  const groups = groupsOf(lines, side);
  find(["sources", "destinations"][side]).replaceChildren(...groups.map((group, at) => {
    const { path, members } = group;
    const above = path.slice(0, -1).map((part) => `${part}/`).join("");
    const inside = members.size > 1 ? `${count(members.size)} names · ` : "";
    const button = make("button",
      { type: "button", title: path.join("/"), className: groups[at - 1]?.path[0] === path[0] ? "" : "first" },
      make("span", { className: "label" }, make("span", { className: "quiet" }, above), path[path.length - 1]),
      make("span", { className: "size" }, `${inside}${compact.format(group.flows)} flows`));
    button.onclick = () => {
      if (groups.length > 1) {
        view.chosen[side].push(group);
        draw();
      }
    };
    members.forEach((party) => buttons.set(party, button));
    return button;
  }));
  return buttons;
}

/** @param {Line[]} lines */
function drawMap(lines) {
  const buttons = [0, 1].map((side) => drawSide(lines, side));
  const canvas = find("links");
  const { top, width, height } = canvas.getBoundingClientRect();
  /** @type {Map<HTMLElement, number>} */
  const middles = new Map();
  for (const button of new Set(buttons.flatMap((side) => [...side.values()]))) {
    const box = button.getBoundingClientRect();
    middles.set(button, box.top + box.height / 2 - top);
  }
  /** @type {Map<string, { ends: HTMLElement[], lines: Line[] }>} */
  const links = new Map();
  for (const line of lines) {
    const ends = line.ends.map((party, side) => /** @type {HTMLElement} */ (buttons[side].get(party)));
    const key = `${VERDICTS.indexOf(line.verdict)} ${ends.map((end) => middles.get(end))}`;
    const link = links.get(key) ?? { ends, lines: [] };
    link.lines.push(line);
    links.set(key, link);
  }
  const most = Math.max(1, ...[...links.values()].map((link) => flowsOf(link.lines)));
  // Denials are drawn last, and so on top.
  const drawn = [...links].sort(([one], [other]) => one.localeCompare(other)).map(([, link]) => {
    const { verdict } = link.lines[0];
    const [from, to] = link.ends.map((end) => (middles.get(end) ?? 0) + [0, -5, 5][VERDICTS.indexOf(verdict)]);
    const flows = flowsOf(link.lines);
    const path = shape("path", {
      "class": verdict,
      "d": `M0 ${from} C${width / 2} ${from} ${width / 2} ${to} ${width} ${to}`,
      "stroke-width": 1.2 + 7 * Math.sqrt(flows / most),
      // Among many links, the quiet ones fade.
      "opacity": (verdict === "allowed" ? 0.4 : 0.8) * Math.min(1, 40 / links.size + Math.sqrt(flows / most)),
    });
    const ports = [...new Set(link.lines.map((line) => line.port))];
    const listed = ports.slice(0, 6).join(", ") + (ports.length > 6 ? ` and ${ports.length - 6} more` : "");
    path.appendChild(shape("title", {})).append(
      `${link.ends[0].title} to ${link.ends[1].title}: ${count(flows)} ${verdict} on ${listed}`);
    return { path, ends: link.ends };
  });
  canvas.classList.remove("focused");
  canvas.replaceChildren(shape("line", { x1: width / 2, x2: width / 2, y2: height }));
  drawn.forEach(({ path }) => canvas.append(path));
  for (const button of middles.keys()) {
    button.onmouseenter = button.onfocus = () => {
      canvas.classList.add("focused");
      drawn.forEach(({ path, ends }) => path.classList.toggle("lit", ends.includes(button)));
    };
    button.onmouseleave = button.onblur = () => canvas.classList.remove("focused");
  }
}

/** @param {Line[]} lines */
function drawTable(lines) {
  const { column, direction } = view;
  const sorted = [...lines].sort((one, other) => {
    const [a, b] = [column.value(one), column.value(other)];
    return direction * (typeof a === "number" ? a - Number(b) : words.compare(a, String(b)));
  });
  const shown = sorted.slice(0, view.rows);
  find("rows").replaceChildren(...shown.map((line) => make("tr", { className: line.verdict },
    ...COLUMNS.map(({ style, value, show }) => {
      const text = show?.(Number(value(line))) ?? String(value(line));
      return make("td", { className: style, title: text }, text);
    }))));
  COLUMNS.forEach((it, at) => {
    find("headings").children[at].ariaSort = it !== column ? null : direction > 0 ? "ascending" : "descending";
  });
  find("count").textContent = lines.length > 0 ? `${count(shown.length)} of ${count(lines.length)} rows` : "No traffic matches.";
  find("more").hidden = shown.length === lines.length;
}

function draw(rows = ROWS_PER_STEP) {
  view.rows = rows;
  const all = matching();
  for (const verdict of VERDICTS) {
    find(`${verdict}-flows`).textContent = count(flowsOf(all.filter((line) => line.verdict === verdict)));
  }
  find("chosen").replaceChildren(...view.chosen.flatMap((groups, side) => groups.map((group, at) => {
    const onclick = () => {
      groups.length = at;
      draw();
    };
    return make("button", { type: "button", onclick }, `${["From", "To"][side]} ${group.path.join("/")} ×`);
  })));
  const wanted = new Set(VERDICTS.filter((verdict) => find(verdict).checked));
  const lines = all.filter((line) => wanted.has(line.verdict));
  drawTable(lines);
  drawMap(lines);
}

const period = data.since && data.until ? `${time(data.since)} to ${time(data.until)} UTC · ` : "";
find("period").textContent = `${period}${count(data.parties.length)} workloads, Services and hosts`;
find("warnings").append(...data.warnings.map((warning) => make("li", {}, warning)));
find("verdicts").append(...VERDICTS.map((verdict) => make("label", { className: verdict },
  make("input", { id: verdict, type: "checkbox", checked: true }), make("b", { id: `${verdict}-flows` }), ` ${verdict}`)));
find("headings").append(...COLUMNS.map((column) => {
  const onclick = () => {
    view.direction = view.column === column ? -view.direction : column.show ? -1 : 1;
    view.column = column;
    draw();
  };
  return make("th", { scope: "col", className: column.style }, make("button", { type: "button", onclick }, column.title));
}));
find("more").onclick = () => draw(view.rows + ROWS_PER_STEP);
find("filters").onsubmit = (event) => event.preventDefault();
find("clear").onclick = () => {
  ["name", "port", "rule"].forEach((id) => { find(id).value = ""; });
  VERDICTS.forEach((verdict) => { find(verdict).checked = true; });
  view.chosen = [[], []];
  draw();
};
document.addEventListener("input", () => draw());
window.addEventListener("resize", () => draw(view.rows));
draw();
