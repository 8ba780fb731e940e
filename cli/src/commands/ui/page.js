// Everything from the cluster goes into the page as text, through `element`, and never as markup.

const FIRST_ROWS = { units: 50, events: 25, work: 10, cards: 12 };
const EVENTS_KEPT = 2000;
const GOOD = new Set(["running", "finished", "loaded", "done", "open"]);
const BAD = new Set(["paused", "rolled-back"]);

let cluster = { machines: [], units: [], work: [], notes: [] };
let events = [];
let hostnames = new Map();
let failure = null;
let chosenState = null;
let chosenZoneKey = null;
const shown = new Map();

const byId = (id) => document.getElementById(id);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const host = (id) => (id ? hostnames.get(id) || id.slice(0, 8) : "");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function state(word, isBad = BAD.has(word)) {
  const className = isBad ? "bad" : GOOD.has(word) ? "good" : word === "inactive" ? "" : "busy";
  return element("span", { className }, word);
}

function groups(items, keyOf) {
  const all = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (all.get(key) ?? all.set(key, []).get(key)).push(item);
  }
  return new Map([...all].sort(([one], [other]) => one.localeCompare(other, "en", { numeric: true })));
}

// Keeps the items that have every word of the search somewhere.
function found(items, textsOf) {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return items;
  return items.filter((item) => {
    const text = textsOf(item).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

// Only the first few are drawn, so a large cluster costs the browser no more than a small one.
function page(key, first, items, draw) {
  if (items.length === 0) return [element("p", { className: "none" }, "None")];
  const limit = shown.get(key) ?? first;
  const onclick = () => {
    shown.set(key, limit * 4);
    render();
  };
  const rest = `Show more (${(items.length - limit).toLocaleString("en")} left)`;
  const more = items.length > limit ? [element("button", { className: "more", onclick }, rest)] : [];
  return [draw(items.slice(0, limit)), ...more];
}

function table(id, headings, items, cellsOf) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell ?? "")));
  const draw = (some) => element("table", {}, row("th", headings), ...some.map((item) => row("td", cellsOf(item))));
  byId(id).replaceChildren(...page(id, FIRST_ROWS[id], items, draw));
}

function card(machine, units) {
  const uses = machine.uses.map(({ name, share, reserved, offered }) => {
    const bar = element("div", {});
    bar.style.width = `${Math.min(share, 1) * 100}%`;
    const track = element("div", { className: "track" }, bar);
    return element("small", { className: "use" }, element("span", {}, name), track, element("span", {}, `${reserved} of ${offered}`));
  });
  const stuck = units.filter((unit) => unit.stuck).length;
  const title = Object.entries(machine.metadata).map((pair) => pair.join("=")).join("\n");
  return element("div", { className: "card", title },
    element("p", {},
      element("b", {}, host(machine.id)),
      machine.state === "open" ? "" : state(machine.state),
      stuck ? state(`${stuck} stuck`, true) : "",
      element("small", {}, count(units.length, "unit"))),
    element("small", {}, `${machine.id.slice(0, 8)} · ${machine.ip ?? "no address"}`),
    ...uses);
}

function renderMachines() {
  const keys = [...new Set(cluster.machines.flatMap((machine) => Object.keys(machine.metadata)))].sort();
  const key = [chosenZoneKey, "az", "zone", "region", keys[0]].find((key) => keys.includes(key));
  const select = byId("zone");
  // An open list would close if it were made again.
  if ([...select.options].map((option) => option.value).join("\n") !== keys.join("\n")) {
    select.replaceChildren(...keys.map((value) => element("option", { value }, value)));
  }
  select.value = key;
  select.parentElement.hidden = keys.length === 0;

  const unitsOn = groups(cluster.units, (unit) => unit.machine);
  const machines = found(cluster.machines, (m) => [m.id, m.hostname, m.ip, m.state, ...Object.entries(m.metadata).map((pair) => pair.join("="))]);
  const zoneOf = (machine) => (key ? (Object.hasOwn(machine.metadata, key) ? `${key}=${machine.metadata[key]}` : `no ${key}`) : "all");
  const draw = (some) => element("div", { className: "cards" }, ...some.map((machine) => card(machine, unitsOn.get(machine.id) ?? [])));
  const zones = [...groups(machines, zoneOf)].map(([zone, members]) =>
    element("div", {}, element("h3", {}, `${zone} · ${count(members.length, "machine")}`), ...page(`zone ${zone}`, FIRST_ROWS.cards, members, draw)));
  byId("machines").replaceChildren(...(zones.length ? zones : page("machines", 0, [])));
}

function renderUnits() {
  const units = found(cluster.units, (unit) => [unit.name, unit.state, unit.detail, unit.stack, unit.machine, host(unit.machine)]);
  const byState = groups(units, (unit) => unit.state);
  if (!byState.has(chosenState)) chosenState = null;
  byId("states").replaceChildren(...[...byState].map(([word, members]) => {
    const onclick = () => {
      chosenState = chosenState === word ? null : word;
      render();
    };
    const label = state(word, members.some((unit) => unit.stuck));
    return element("button", { onclick, ariaPressed: String(chosenState === word) }, `${members.length.toLocaleString("en")} `, label);
  }));
  table("units", ["Unit", "Machine", "Stack", "State", "Reason"], byState.get(chosenState) ?? units,
    (unit) => [unit.name, host(unit.machine), unit.stack, state(unit.state, unit.stuck), unit.detail]);
}

function renderEvents() {
  const some = found(events, (event) => [event.actor, event.unit, event.machine, host(event.machine), event.text]);
  table("events", ["Time", "By", "Unit", "Machine", "What"], some,
    (event) => [event.time.replace("T", " "), event.actor, event.unit, host(event.machine), event.text]);
}

function render() {
  const units = new Set(cluster.units.map((unit) => unit.name)).size;
  byId("summary").textContent = `${count(cluster.machines.length, "machine")} · ${count(units, "unit")}`;
  byId("link").replaceChildren(failure ? state("out of date", true) : element("span", { className: "good" }, "live"));
  document.body.classList.toggle("stale", failure !== null);
  byId("notes").replaceChildren(...[failure, ...cluster.notes].filter(Boolean).slice(0, 10).map((note) => element("p", {}, note)));
  renderMachines();
  table("work", ["Name", "What", "State", "Progress", "Detail"], found(cluster.work, Object.values),
    (work) => [work.name, work.what, state(work.state), work.progress, work.detail]);
  renderUnits();
  renderEvents();
}

function takeIn(message) {
  if (message.error) {
    failure = message.error;
    return render();
  }
  if (message.events) {
    events = [...message.events.reverse(), ...events].slice(0, EVENTS_KEPT);
    return renderEvents();
  }
  ({ cluster } = message);
  failure = null;
  hostnames = new Map(cluster.machines.map((machine) => [machine.id, machine.hostname]));
  // What needs a look comes first.
  const names = new Intl.Collator("en", { numeric: true });
  const rank = (unit) => (unit.stuck ? 0 : GOOD.has(unit.state) ? 2 : unit.state === "inactive" ? 3 : 1);
  cluster.units.sort((one, other) => rank(one) - rank(other) || names.compare(one.name, other.name));
  cluster.work.sort((one, other) => other.open - one.open);
  render();
}

const feed = new EventSource("feed");
feed.onopen = () => (events = []);
feed.onmessage = (message) => takeIn(JSON.parse(message.data));
feed.onerror = () => takeIn({ error: failure ?? "fleetctl ui cannot be reached; trying again" });

byId("search").oninput = () => {
  shown.clear();
  render();
};
byId("zone").onchange = (change) => {
  chosenZoneKey = change.target.value;
  render();
};
document.onkeydown = (press) => {
  if (press.key === "/" && press.target !== byId("search")) {
    press.preventDefault();
    byId("search").focus();
  }
};
