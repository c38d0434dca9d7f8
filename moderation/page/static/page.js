// Posts come from strangers, so their text is only ever set with textContent.

const COUNTERS = {
  scored: "scored", flag: "flagged", review: "in review", labelled: "labelled",
  degraded: "degraded", dead_letters: "dead letters",
};
const feed = document.querySelector("#feed");
const held = document.querySelector("#held");
const cards = new Map(); // by post id
let latest = [];
let revision = "";

function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function summary(verdict) {
  const words = (code) => code.replaceAll("_", " ");
  return [
    element("span", `decision ${verdict.decision}`, verdict.decision),
    ...(verdict.score === null ? [] : [element("b", "score", verdict.score.toFixed(2))]),
    ...verdict.reasons.map((code) => element("span", "code", words(code))),
    ...verdict.degraded.map((code) => element("span", "code degraded", words(code))),
  ];
}

function picture(verdict, number) {
  const button = element("button", "", "");
  const image = Object.assign(new Image(), { loading: "lazy", alt: `Picture ${number + 1}` });
  image.src = `/picture/${encodeURIComponent(verdict.verdict_id)}/${number}`;
  image.onerror = () => button.replaceWith(element("span", "quiet", "Picture unavailable"));
  button.ariaPressed = "false";
  button.onclick = () => { button.ariaPressed = String(button.ariaPressed === "false"); };
  button.append(image);
  return button;
}

function card(verdict) {
  const article = document.querySelector("#post").content.firstElementChild.cloneNode(true);
  const part = (selector) => article.querySelector(selector);
  const { text, body, quoted, images, author } = verdict.post;
  const label = verdict.reasons.find((code) => code.startsWith("labelled_"))?.slice("labelled_".length) ?? "";
  const signals = Object.entries(verdict.signals).map(([name, value]) =>
    `${name.replaceAll("_", " ")} ${typeof value === "number" ? +value.toFixed(2) : value}`);

  article.dataset.post = verdict.post_id;
  article.dataset.verdict = verdict.verdict_id;
  part(".verdict").append(...summary(verdict));
  part(".text").textContent = text;
  part(".body").textContent = body;
  part(".quoted").textContent = quoted;
  part(".quoted").hidden = !quoted;
  part(".explanation").textContent = verdict.explanation;
  part("details").hidden = !body;
  part(".about").textContent = [verdict.post_id, author?.id && `by ${author.id}`, ...signals].filter(Boolean).join(" · ");
  part(".pictures").append(...images.map((_, number) => picture(verdict, number)));
  for (const button of article.querySelectorAll("[data-label]")) {
    button.hidden = button.dataset.label === label;
    button.onclick = async () => {
      part(".status").textContent = "Sending…";
      try {
        await post("/label", { verdict_id: verdict.verdict_id, label: button.dataset.label || null });
        part(".status").textContent = "Sent. Waiting for a worker…";
      } catch (error) {
        part(".status").textContent = error.message;
      }
    };
  }
  return article;
}

// Under the pointer no card moves, or a click meant for one post would label another.
function draw(frozen = cards.size > 0 && feed.matches(":hover")) {
  let waiting = 0;
  let previous = null;
  for (const verdict of latest) {
    let shown = cards.get(verdict.post_id);
    if (!shown && frozen) {
      waiting += 1;
      continue;
    }
    if (shown?.dataset.verdict !== verdict.verdict_id) {
      const fresh = card(verdict);
      if (shown) shown.replaceWith(fresh);
      else if (previous) previous.after(fresh);
      else feed.prepend(fresh);
      cards.set(verdict.post_id, shown = fresh);
    }
    previous = shown;
  }
  const current = new Set(latest.map((verdict) => verdict.post_id));
  for (const [id, shown] of cards) {
    if (!frozen && !current.has(id)) {
      shown.remove();
      cards.delete(id);
    }
  }
  held.hidden = !waiting;
  held.textContent = `Show ${waiting} new`;
  document.querySelector("#empty").hidden = cards.size > 0;
}

async function refresh() {
  const counters = document.querySelector("#counters");
  try {
    const state = await (await fetch(`/state?revision=${revision}`)).json();
    counters.replaceChildren(...Object.entries(COUNTERS).flatMap(([key, name], index) =>
      [index ? " · " : "", element("b", "", (state.counts[key] ?? 0).toLocaleString()), `\u00a0${name}`]));
    revision = state.revision;
    latest = state.feed ?? latest;
    draw();
  } catch {
    counters.textContent = "Not connected. Trying again…";
  }
  setTimeout(refresh, 700);
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

document.querySelector("#try").onsubmit = async (event) => {
  event.preventDefault();
  const form = event.target;
  const [file] = form.elements.picture.files;
  const [answer, button] = [form.querySelector("#answer"), form.querySelector("button")];
  answer.textContent = "Scoring…";
  button.disabled = true;
  try {
    const result = await post("/try", { text: form.elements.text.value, image: file ? await base64(file) : null });
    answer.replaceChildren(...(result.decision ? summary(result) : [`Not scored: ${result.detail}`]));
  } catch (error) {
    answer.textContent = error.message;
  }
  button.disabled = false;
};

held.onclick = () => draw(false);
refresh();
