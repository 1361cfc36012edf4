// Shows the plan a page at a time, so that its size does not matter. Text only ever goes into text nodes.

/**
 * @typedef {{service?: string, node?: string}} About
 * @typedef {About & {reason: string}} Reason
 * @typedef {{step: number, action: string, kind: string, name: string, id?: string, reasons: Reason[]}} Write
 * @typedef {{name: string, services: string[], membersNow: number, membersAfter: number}} Pool
 * @typedef {{name: string, adds: string[], removes: string[], held: number}} Effect
 * @typedef {{name: string, mode: string, error: ?string, pools: Effect[], placements: Reason[]}} Policy
 * @typedef {{membership: string, why: {policy: string, reason: string}, held: ?string}} Verdict
 * @typedef {{members: number[], unable: number[], listed: [number, number][], rest: number}} Cells
 * @typedef {Pool & {members: Set<number>, unable: Set<number>, listed: Map<number, number>, rest: number}} Column
 * @typedef {object} Report
 * @property {string} cluster
 * @property {string} time
 * @property {Write[]} changes
 * @property {Pool[]} pools
 * @property {Policy[]} policies
 * @property {(Reason & {message: string})[]} warnings
 * @property {Reason[]} waiting
 * @property {string[]} problems
 */

const ROWS = 100;
const COLUMNS = 20;
const STATES = { member: "member", out: "out", joins: "+ joins", leaves: "− leaves", held: "! held" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {{report: Report, total: string, grid: {nodes: [string, string][], pools: Cells[], verdicts: Verdict[]}}} */
const { report, total, grid } = JSON.parse(byId("data").textContent ?? "");

/** @type {Column[]} */
const columns = grid.pools.map(({ members, unable, listed, rest }, index) => ({
  ...report.pools[index],
  members: new Set(members),
  unable: new Set(unable),
  listed: new Map(listed),
  rest,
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

/** @param {About} about */
const subject = ({ service, node }) => (service ? `service ${service}: ` : node ? `node ${node}: ` : "");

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
 * @param {string[]} lines
 */
function showList(id, lines) {
  byId(id).hidden = lines.length === 0;
  const items = lines.map((line) => make("li", [line]));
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
  const { membership, held } = verdictOf(column, node);
  if (held) return "held";
  if (column.members.has(node)) return membership === "leave" ? "leaves" : "member";
  return membership === "join" && !column.unable.has(node) ? "joins" : "out";
}

/**
 * @param {Column} column
 * @param {number} node
 */
function cell(column, node) {
  const state = stateOf(column, node);
  const { why, held } = verdictOf(column, node);
  const rail = held ? ` It stays ${column.members.has(node) ? "in" : "out"}, held by a guard rail: ${held}` : "";
  const lack = column.unable.has(node) ? " But it has no machine or address to join with." : "";
  const title = `${grid.nodes[node][0]} in ${column.name}. Policy ${why.policy}: ${why.reason}.${rail}${lack}`;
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
  const headings = shown.map(({ name, services, membersNow, membersAfter }) => {
    const users = services.length === 1 ? services[0] : `${services.length} Services`;
    const counts = make("small", [`${membersNow} → ${membersAfter} members`]);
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

/** @param {Write} write */
const reasonsOf = ({ id, reasons }) => reasons.map((reason) => (id ? subject(reason) : "") + reason.reason);

function filterChanges() {
  const matches = matcher("change-filter");
  const changes = report.changes.filter((write) => matches([`${write.kind} ${write.name}`, ...reasonsOf(write)]));
  paginate("change-pager", "Changes", changes, ROWS, (page) => {
    const headings = ["Step", "Action", "Resource", "Why"].map((name) => make("th", [name]));
    const rows = page.map((write) =>
      make("tr", [
        make("td", [String(write.step)]),
        make("td", [write.action], { className: write.action }),
        make("td", [`${write.kind} ${write.name}`], { title: write.id ?? "" }),
        make("td", [reasonsOf(write).join("\n")], { className: "reasons" }),
      ]),
    );
    byId("change-list").replaceChildren(make("tr", headings), ...rows);
  });
}

/** @param {Policy} policy */
function describePolicy({ name, mode, error, pools, placements }) {
  /** @param {(effect: Effect) => number} count */
  const sum = (count) => pools.reduce((before, effect) => before + count(effect), 0);
  const effects = [
    `members added: ${sum((effect) => effect.adds.length)}`,
    `removed: ${sum((effect) => effect.removes.length)}`,
    `held: ${sum((effect) => effect.held)}`,
    `Services moved: ${placements.length}`,
  ];
  return `${name} (${mode}): ${error ?? effects.join(", ")}`;
}

document.title = byId("title").textContent = `Plan for ${report.cluster}`;
byId("total").textContent = `${total} As of ${report.time.slice(0, 19).replace("T", " ")} UTC.`;
showList("problems", report.problems);
showList(
  "waiting",
  report.waiting.map((held) => subject(held) + held.reason),
);
showList(
  "warnings",
  report.warnings.map((warning) => subject(warning) + warning.message),
);
showList("policies", report.policies.slice(1).map(describePolicy));

// Among many nodes, those that change are what the reader came for.
const changesAny = [...grid.nodes.keys()].some((node) =>
  columns.some((pool) => !["member", "out"].includes(stateOf(pool, node))),
);
if (grid.nodes.length > ROWS && changesAny) byId("state-filter").value = "joins leaves held";
for (const id of ["node-filter", "pool-filter", "state-filter"]) byId(id).addEventListener("input", filterGrid);
filterGrid();

byId("changes").hidden = report.changes.length === 0;
byId("change-filter").addEventListener("input", filterChanges);
filterChanges();
