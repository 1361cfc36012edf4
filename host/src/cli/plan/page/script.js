// Shows the plan a page at a time, so that its size does not matter. Text only ever goes into text nodes.

/**
 * @typedef {{text: string, names: string[]}} Line
 * @typedef {{step: number, action: string, resources: Line, reasons: Line[], values: string[]}} Writes
 * @typedef {Record<typeof LISTS[number], Line[]> & {changes: Writes[], totals: string[]}} Outline
 * @typedef {{membership: string, why: {policy: string, reason: string}, held: ?string}} Verdict
 * @typedef {{name: string, services: string[], removed: boolean, rest: number}} Pool
 * @typedef {"members" | "joins" | "leaves" | "down"} NodeSets
 * @typedef {Pool & Record<NodeSets, number[]> & {listed: [number, number][]}} Cells
 * @typedef {Pool & Record<NodeSets, Set<number>> & {listed: Map<number, number>}} Column
 * @typedef {{nodes: [string, string][], pools: Cells[], verdicts: Verdict[]}} Grid
 */

const LISTS = /** @type {const} */ (["dangers", "problems", "preview", "waiting", "warnings", "pools", "policies"]);
const ROWS = 100;
const COLUMNS = 20;
const STATES = { member: "member", out: "out", joins: "+ joins", leaves: "− leaves", held: "! held", down: "↓ down" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {{cluster: string, time: string, outline: Outline, grid: Grid}} */
const { cluster, time, outline, grid } = JSON.parse(byId("data").textContent ?? "");

/** @type {Column[]} */
const columns = grid.pools.map((pool) => ({
  ...pool,
  members: new Set(pool.members),
  joins: new Set(pool.joins),
  leaves: new Set(pool.leaves),
  down: new Set(pool.down),
  listed: new Map(pool.listed),
}));

/**
 * @param {string} tag
 * @param {(Node | string)[]} children
 * @param {object} [properties]
 */
function make(tag, children, properties) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(child);
  return element;
}

/**
 * A line that names only some of what it is about opens to show all.
 * @param {Line} line
 */
function makeLine({ text, names }) {
  if (names.every((name) => text.includes(name))) return make("div", [text]);
  return make("details", [make("summary", [text]), make("small", [names.join(", ")])]);
}

/**
 * Whether any of the texts holds what a search box has in it.
 * @param {string} id
 * @returns {(texts: string[]) => boolean}
 */
function matcher(id) {
  const wanted = byId(id).value.trim().toLowerCase();
  return (texts) => texts.some((text) => text.toLowerCase().includes(wanted));
}

/**
 * @param {string} id
 * @param {Line[]} lines
 */
function showList(id, lines) {
  byId(id).hidden = lines.length === 0;
  const items = lines.map((line) => make("li", [makeLine(line)]));
  byId(id).append(make("ul", items));
}

/**
 * Draws one page of the items, and buttons for the others.
 * @template T
 * @param {string} id
 * @param {string} noun
 * @param {T[]} items
 * @param {number} size
 * @param {(page: T[]) => void} draw
 */
function paginate(id, noun, items, size, draw) {
  let start = 0;
  const label = make("span", []);
  const previous = make("button", ["‹"], { ariaLabel: `Previous ${noun}`, onclick: () => turn(-size) });
  const next = make("button", ["›"], { ariaLabel: `Next ${noun}`, onclick: () => turn(size) });
  /** @param {number} by */
  function turn(by) {
    start += by;
    const end = Math.min(start + size, items.length);
    label.textContent = items.length > size ? `${noun} ${start + 1}–${end} of ${items.length}` : `${noun}: ${end}`;
    previous.toggleAttribute("disabled", start === 0);
    next.toggleAttribute("disabled", end === items.length);
    draw(items.slice(start, end));
  }
  byId(id).replaceChildren(...(items.length > size ? [previous, next, label] : [label]));
  turn(0);
}

/**
 * @param {Column} column
 * @param {number} node
 */
const verdictOf = (column, node) => grid.verdicts[column.listed.get(node) ?? column.rest];

/**
 * @param {Column} column
 * @param {number} node
 * @returns {keyof typeof STATES}
 */
function stateOf(column, node) {
  if (column.joins.has(node)) return "joins";
  if (column.leaves.has(node)) return "leaves";
  if (column.down.has(node)) return "down";
  if (verdictOf(column, node).held) return "held";
  return column.members.has(node) ? "member" : "out";
}

/**
 * @param {Column} column
 * @param {number} node
 */
function cell(column, node) {
  const state = stateOf(column, node);
  const { membership, why, held } = verdictOf(column, node);
  const stays = `It stays ${column.members.has(node) ? "in" : "out"}`;
  let outcome = "";
  if (column.removed) outcome = " The pool is removed.";
  else if (state === "held") outcome = ` ${stays}, held by a guard rail: ${held}`;
  else if ((state === "out" && membership === "join") || (state === "member" && membership === "leave")) {
    outcome = ` ${stays} all the same; see what waits, and the warnings.`;
  }
  const title = `${grid.nodes[node][0]} in ${column.name}. Policy ${why.policy}: ${why.reason}.${outcome}`;
  const button = make("button", [STATES[state]], { className: `cell ${state}`, title });
  button.addEventListener("click", () => {
    document.querySelector(".chosen")?.classList.remove("chosen");
    button.classList.add("chosen");
    byId("detail").textContent = title;
  });
  return make("td", [button]);
}

/**
 * @param {Column[]} shown
 * @param {number[]} nodes
 */
function drawGrid(shown, nodes) {
  const headings = shown.map(({ name, services, removed, members, joins, leaves }) => {
    const users = services.length === 1 ? services[0] : `${services.length} Services`;
    const after = members.size + joins.size - leaves.size;
    const counts = make("small", [removed ? "removed" : `${members.size} → ${after} members`]);
    return make("th", [name, make("small", [users]), counts], { scope: "col", title: services.join("\n") });
  });
  const rows = nodes.map((node) => {
    const [name, vmSet] = grid.nodes[node];
    const cells = shown.map((column) => cell(column, node));
    return make("tr", [make("th", [name], { scope: "row", className: "row-name" }), make("td", [vmSet]), ...cells]);
  });
  const head = make("tr", [make("th", ["Node"]), make("th", ["VM set"]), ...headings]);
  byId("grid").replaceChildren(make("thead", [head]), make("tbody", rows));
  byId("grid").parentElement?.scrollTo({ top: 0 });
}

function filterGrid() {
  const [matchesNode, matchesPool] = [matcher("node-filter"), matcher("pool-filter")];
  const states = byId("state-filter").value;
  const pools = columns.filter(({ name, services }) => matchesPool([name, ...services]));
  const nodes = [...grid.nodes.keys()].filter(
    (node) => matchesNode(grid.nodes[node]) && (!states || pools.some((pool) => states.includes(stateOf(pool, node)))),
  );
  const page = { pools: pools.slice(0, COLUMNS), nodes: nodes.slice(0, ROWS) };
  paginate("pool-pager", "Pools", pools, COLUMNS, (shown) => {
    page.pools = shown;
    drawGrid(page.pools, page.nodes);
  });
  paginate("node-pager", "Nodes", nodes, ROWS, (shown) => {
    page.nodes = shown;
    drawGrid(page.pools, page.nodes);
  });
}

/** @param {Writes} writes */
function changeRow({ step, action, resources, reasons, values }) {
  const changed = values.map((value) => make("code", [value.replace(" -> ", " → ")]));
  return make("tr", [
    make("td", [String(step)]),
    make("td", [action], { className: action }),
    make("td", [makeLine(resources)]),
    make("td", [make("div", [...reasons.map(makeLine), ...changed])], { className: "reasons" }),
  ]);
}

function filterChanges() {
  const matches = matcher("change-filter");
  const changes = outline.changes.filter(
    ({ resources, reasons, values }) =>
      matches(values) || [resources, ...reasons].some(({ text, names }) => matches([text]) || matches(names)),
  );
  paginate("change-pager", "Changes", changes, ROWS, (page) => {
    const headings = ["Step", "Action", "Resource", "Reasons and values"].map((name) => make("th", [name]));
    byId("change-list").replaceChildren(make("tr", headings), ...page.map(changeRow));
  });
}

document.title = byId("title").textContent = `Plan for ${cluster}`;
byId("time").textContent = `As of ${time.slice(0, 19).replace("T", " ")} UTC`;
byId("totals").textContent = [...outline.totals].reverse().join(" ");
for (const id of LISTS) showList(id, outline[id]);

// Among many nodes, those that change are what the reader came for.
const changesAny = [...grid.nodes.keys()].some((node) =>
  columns.some((pool) => !["member", "out"].includes(stateOf(pool, node))),
);
if (grid.nodes.length > ROWS && changesAny) byId("state-filter").value = "joins leaves down held";
for (const id of ["node-filter", "pool-filter", "state-filter"]) byId(id).addEventListener("input", filterGrid);
filterGrid();

byId("changes").hidden = outline.changes.length === 0;
byId("change-filter").addEventListener("input", filterChanges);
filterChanges();
