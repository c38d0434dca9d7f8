// The list of cards. It changes only when asked to, or while nobody is using it.

import { Card, retryPictures } from "./card.js";
import { ask, enqueue, flush, waiting } from "./server.js";
import { showQuality } from "./tools.js";
import { counted, element } from "./words.js";

const POLL_MS = 1500;
const IDLE_MS = 10 * 60_000; // after which this tab's posts go to others
const MOST_POSTS = 2000; // in one request
const find = (selector) => document.querySelector(selector);
const [feed, filters, panel, notice] = ["#feed", "#filters", "#group", "#notice"].map(find);
const cards = new Map(); // by post id
let [tab, group, next, listed, loads, labelled] = ["open", null, null, null, 0, 0];
let [state, groupRequest, lastUsed] = [{ gone: {} }, null, Date.now()];

function complain(error) {
  const count = waiting().length;
  const kept = count ? ` ${counted(count, "decision")} will be sent when it is back.` : " Trying again…";
  notice.firstElementChild.textContent = error.message + kept;
  notice.hidden = false;
}

async function load(after = null) {
  const [mine, counts] = [++loads, summary()];
  const query = group === null ? Object.fromEntries(new FormData(filters)) : { group };
  listed = after ? listed : null;
  const page = await ask("/queue", { ...query, view: tab === "decided" ? "decided" : "open", after });
  if (mine !== loads) return;
  if (!after) {
    cards.clear();
    feed.replaceChildren();
    listed = counts;
  }
  for (const data of page.cards.filter((one) => !cards.has(one.record.post_id))) {
    const card = new Card(data, group !== null, decideOne);
    card.pending = waiting().some((one) => card.id in one.posts);
    card.update(data);
    cards.set(card.id, card);
    feed.append(card.element);
  }
  next = page.next;
  find("#more").hidden = !next;
  find("#empty").hidden = cards.size > 0;
  drawGroup();
}

const summary = () => JSON.stringify([state.counts, state.with_others]);
const openCards = () => [...cards.values()].filter((card) => card.open).slice(0, MOST_POSTS);

function drawGroup() {
  const count = openCards().length;
  panel.querySelector("h2").textContent = `A group: ${counted(cards.size, "post")} below${next ? ", and more to show" : ""}`;
  for (const button of panel.querySelectorAll("[data-label]")) {
    button.textContent = `All shown are ${button.dataset.label === "fake" ? "false" : "not false"}`;
    button.ariaDisabled = String(!count);
  }
  panel.querySelector("[data-undo]").ariaDisabled = String(!groupRequest);
}

function send(chosen, labelling) {
  const posts = Object.fromEntries(chosen.map((card) => [card.id, card.status.version]));
  const id = enqueue({ label: null, ...labelling, posts });
  for (const card of chosen) {
    card.pending = true;
    card.update(card.status, state.gone);
  }
  flush(answered).catch(complain);
  return id;
}

function decideOne(card, button) {
  const note = card.part(".note").value;
  if (button.matches(".together")) send([card], { undo: card.status.label.id.split("-")[0], note });
  else send([card], { label: button.dataset.label ?? null, note });
}

function answered(labelling, { posts, refused }) {
  labelled += 1;
  for (const id of new Set([...Object.keys(labelling.posts), ...Object.keys(posts)])) {
    const card = cards.get(id);
    if (!card) continue;
    card.pending = false;
    card.update(posts[id] ?? card.status, state.gone, refused[id] ? `Not saved. ${refused[id]}` : null);
  }
  const reasons = Object.values(refused);
  if (labelling.id === groupRequest || labelling.undo) {
    const done = `${counted(Object.keys(posts).length - reasons.length, "post")} ${labelling.undo ? "open again" : "decided"}.`;
    panel.querySelector(".status").textContent = done + (reasons.length ? ` ${reasons.length} not saved: see below.` : "");
  }
  const unseen = Object.keys(refused).filter((id) => !cards.has(id));
  if (unseen.length) alert(`Your label on ${unseen.slice(0, 5).join(", ")} was not saved. ${refused[unseen[0]]}`);
  drawGroup();
}

function drawState() {
  const { flag, review, sample, decided } = state.counts;
  const figures = { open: flag + review + sample, flagged: flag, "in review": review, "spot checks": sample, decided };
  find("#counters").replaceChildren(...Object.entries(figures).flatMap(([name, count], index) =>
    [index ? " · " : "", element("b", "", count.toLocaleString()), `\u00a0${name}`]));
  find("#who").textContent = state.loading ? "Reading the topics…" : state.moderator ?? "";
  const others = tab === "open" && state.with_others ? " Other moderators have the rest: a search shows theirs too." : "";
  find("#empty").textContent = `Nothing here.${others}`;
}

function inUse() {
  const touched = feed.querySelector("details[open]:not(.article), [aria-pressed=true], .refused") || [...feed.querySelectorAll(".note")].some((one) => one.value);
  return cards.size > 0 && (group !== null || scrollY > 0 || touched || feed.matches(":hover, :focus-within"));
}

async function refresh() {
  try {
    await flush(answered);
    const [shown, before] = [[...cards.values()].slice(-MOST_POSTS), labelled];
    const working = !document.hidden && Date.now() < lastUsed + IDLE_MS;
    const groups = working && !filters.elements.search.value ? shown.filter((card) => card.open).map((card) => card.group) : [];
    state = await ask("/state", { posts: shown.map((card) => card.id), groups });
    for (const card of before === labelled ? shown : []) { // or this answer is older than a label's
      card.pending &&= waiting().some((one) => card.id in one.posts); // another tab may have sent it
      card.update(state.posts[card.id], state.gone);
    }
    drawState();
    drawGroup();
    if (!notice.hidden) retryPictures();
    notice.hidden = true;
    const changed = summary() !== listed || shown.some((card) => !card.current);
    if (!find("#queue").hidden && (listed === null || (changed && working && !inUse()))) await load();
  } catch (error) {
    complain(error);
  }
}

async function route() {
  const [name, number] = location.hash.slice(1).split("=");
  [tab, group, groupRequest] = [name || "open", name === "group" ? Number(number) : null, null];
  for (const one of document.querySelectorAll("nav a")) one.ariaCurrent = one.hash === `#${tab}` ? "page" : null;
  find("#quality").hidden = tab !== "quality";
  find("#tools").hidden = tab !== "tools";
  find("#queue").hidden = tab === "quality" || tab === "tools";
  [filters.hidden, panel.hidden] = [group !== null, group === null];
  panel.querySelector(".status").textContent = "";
  cards.clear();
  feed.replaceChildren();
  if (tab === "quality") await showQuality();
  else if (tab !== "tools") await load();
}

function onKey(event) {
  if (event.target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const here = event.target.closest("article");
  const press = (selector) => !event.repeat && here?.querySelectorAll(selector).forEach((button) => button.click());
  const actions = {
    j: () => (here ? here.nextElementSibling ?? find("#more") : feed.firstElementChild)?.focus(),
    k: () => (here ? here.previousElementSibling : feed.lastElementChild)?.focus(),
    f: () => press("[data-label=fake]"),
    n: () => press("[data-label=real]"),
    u: () => press("[data-undo]:not(.together)"),
    p: () => press(".pictures button"),
    "/": () => filters.elements.search.focus(),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

for (const button of panel.querySelectorAll("button")) {
  button.onclick = () => {
    if (button.ariaDisabled === "true") return;
    const note = panel.querySelector(".note").value;
    if (button.dataset.label) groupRequest = send(openCards(), { label: button.dataset.label, note });
    else {
      send([], { undo: groupRequest, note });
      groupRequest = null;
    }
    drawGroup();
  };
}
filters.onsubmit = filters.onchange = (event) => {
  event.preventDefault();
  if (event.type === "submit" || event.target.matches("select")) load().catch(complain);
};
find("#more").onclick = async () => {
  const last = feed.lastElementChild;
  await load(next).catch(complain);
  last.nextElementSibling?.focus();
};
notice.querySelector("button").onclick = refresh;
addEventListener("keydown", onKey);
addEventListener("hashchange", () => route().catch(complain));
for (const name of ["keydown", "pointermove", "pointerdown", "scroll"]) addEventListener(name, () => { lastUsed = Date.now(); });

await route().catch(complain);
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
