// Draws the matrix. Every name goes into a text node or a property, and never into markup.

/**
 * @typedef {{ name: string, cluster: string | null }} Group
 * @typedef {{ ports: string[], except: string[] }} Ports
 * @typedef {Ports & { rule: number, requests?: string[] }} Decision
 * @typedef {{ access: "all" | "some" | "none", decisions: Decision[] }} Outcome
 * @typedef {{ kind: string, action: string, origin: string | null, name: string | null,
 *   stage: string, tier: string | null }} Rule
 * @typedef {Ports & { by: string, sources: Group[], destinations: Group[], cells: number[][],
 *   outcomes: Outcome[], rules: Rule[], rules_omitted: boolean, stand_ins: boolean }} Matrix
 */

/** More rows or columns than this make the page slow, and nobody can read them. */
const MAX_SHOWN = 120;
const SIGNS = { all: "✓", some: "~", none: "×" };
const WORDS = { all: "All allowed", some: "Some ports, pods or requests allowed", none: "None allowed" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Matrix} */
const matrix = JSON.parse(byId("data").textContent);

/**
 * @param {string} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string)[]} children
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {Ports} set */
function spell({ ports, except }) {
  return ports.join(", ") + (except.length > 0 ? ` except ${except.join(", ")}` : "");
}

/** @param {number} row @param {number} column */
function cellAt(row, column) {
  const [source, destination] = [matrix.sources[row], matrix.destinations[column]];
  const isLocal = source.cluster !== null && source.cluster === destination.cluster;
  const title = `${source.name} → ${destination.name}`;
  return { title, isLocal, ...matrix.outcomes[matrix.cells[row][column]] };
}

/** @param {Decision} decision */
function describe(decision) {
  const { kind, action, origin, name, stage, tier } = matrix.rules[decision.rule];
  let rule = name === null ? `${origin}` : `${origin}, rule ${name}`;
  if (kind === "isolation") rule = `Isolation by ${origin}`;
  if (kind === "default") rule = "No rule decides, so the default applies";
  const isSilent = kind === "default" && action === "allow";
  return element("li", {},
    element("span", { className: action === "allow" ? "all" : "none" }, action),
    element("code", {}, spell(decision)),
    ...(decision.requests ?? []).map((requests) => element("p", {}, "Only ", element("code", {}, requests))),
    element("p", {}, rule),
    element("p", { className: "quiet" }, isSilent ? "" : [stage, tier].filter(Boolean).join(" · ")));
}

/** @param {number} row @param {number} column */
function button(row, column) {
  const { title, isLocal, access, decisions } = cellAt(row, column);
  const words = decisions.length > 0 || matrix.rules_omitted ? WORDS[access] : "The two share no address family";
  const className = isLocal ? `${access} local` : access;
  const made = element("button", { className, title, ariaLabel: `${title}: ${words}` }, SIGNS[access]);
  made.onclick = () => {
    document.querySelector(".chosen")?.classList.remove("chosen");
    made.classList.add("chosen");
    byId("detail").replaceChildren(
      element("h2", {}, title),
      element("p", {}, `${words}.`),
      element("p", { className: "quiet" }, isLocal ? "This would not cross the border." : ""),
      matrix.rules_omitted
        ? element("p", {}, "This matrix is too large to hold its rules. Make it again with --from or --to.")
        : element("ul", {}, ...decisions.map(describe)));
  };
  return made;
}

/**
 * The groups that the filter in the field `id` lets through. A gap sets each cluster apart.
 * @param {Group[]} groups
 * @param {string} id
 */
function filtered(groups, id) {
  const words = /** @type {HTMLInputElement} */ (byId(id)).value.toLowerCase().split(/\s+/);
  return groups
    .map((group, index) => ({ ...group, index }))
    .filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)))
    .map((group, at, all) => {
      const className = at > 0 && all[at - 1].cluster !== group.cluster ? "first" : "";
      return { ...group, className };
    });
}

function draw() {
  const matching = [filtered(matrix.sources, "from"), filtered(matrix.destinations, "to")];
  const [rows, columns] = matching.map((groups) => groups.slice(0, MAX_SHOWN));
  const isCut = matching.some((groups) => groups.length > MAX_SHOWN);
  byId("summary").textContent =
    `By ${matrix.by}. Ports: ${spell(matrix)}. Showing ${rows.length} of ${matrix.sources.length} ` +
    `sources and ${columns.length} of ${matrix.destinations.length} destinations.` +
    (isCut ? " Filter to see the others." : "");
  const head = columns.map(({ name, className }) =>
    element("th", { scope: "col", className, title: name }, element("div", {}, name)));
  const body = rows.map((row) =>
    element("tr", { className: row.className },
      element("th", { scope: "row", title: row.name }, element("div", {}, row.name)),
      ...columns.map(({ className, index }) => element("td", { className }, button(row.index, index)))));
  byId("grid").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", {}, "from ↓  to →"), ...head)),
    element("tbody", {}, ...body));
}

byId("stand-ins").hidden = !matrix.stand_ins;
byId("from").oninput = draw;
byId("to").oninput = draw;
draw();
