// One post's card. Nothing that the server says later changes its height, so no button moves under the pointer.

import { ask } from "./server.js";
import { DECISIONS, element, joined, link, percent, when } from "./words.js";

const MARKED = { fake: "Marked false", real: "Marked not false" };
const STANCES = { asserts: "asserts it", denies: "denies it", unclear: "may assert it" };
const query = (values) => new URLSearchParams(values);

export async function showStory(list, post) {
  list.replaceChildren("Reading…");
  try {
    const { entries, whole } = await ask(`/story?${query({ post })}`);
    list.replaceChildren(...entries.map((one) => element("li", "", element("span", "quiet", when(one.at)), " ", one.words)));
    if (!whole) list.append(element("li", "quiet", "There may be more: `veristream history` searches all of Kafka."));
    else if (!entries.length) list.append("Nothing is known of this post.");
  } catch (error) {
    list.replaceChildren(error.message);
  }
}

export function retryPictures() {
  for (const image of document.querySelectorAll(".failed img")) image.setAttribute("src", image.getAttribute("src"));
}

function picture(source, alt) {
  const image = Object.assign(new Image(), { loading: "lazy", alt, src: source });
  const button = element("button", "", image);
  image.onerror = () => button.classList.add("failed");
  image.onload = () => button.classList.remove("failed");
  button.ariaPressed = "false";
  button.onclick = () => {
    if (button.matches(".failed")) retryPictures();
    else button.ariaPressed = String(button.ariaPressed === "false");
  };
  return button;
}

async function showOriginal(holder, post) {
  try {
    const { post: kept, label, moderator, at } = await ask(`/original?${query({ post })}`);
    holder.replaceChildren(
      element("blockquote", "quoted", [kept.text, kept.body].filter(Boolean).join("\n")),
      element("div", "pictures", ...kept.images.map((one) => picture(`data:image/jpeg;base64,${one.base64}`, "The original's picture"))),
      element("p", "quiet", ...joined(`${MARKED[label]} by ${moderator ?? "a moderator"}`, when(at), post)),
    );
  } catch (error) {
    holder.replaceChildren(error.message);
  }
}

function citation(check) {
  const rated = `${check.publisher ?? "A fact-checker"}: ${check.rating ?? check.truth}`;
  return element("li", "", ...joined(element("b", "", rated), `“${check.claim}”`, `the post ${STANCES[check.stance]}`, link(check.url, "Read the fact-check")));
}

export class Card {
  // `decide` takes the card and the pressed button.
  constructor(data, inGroup, decide) {
    const { record, group } = data;
    const { post } = record;
    Object.assign(this, { id: record.post_id, group: group.id, shownHash: data.content_hash, holder: data.with });
    this.element = document.querySelector("#post").content.firstElementChild.cloneNode(true);
    this.element.dataset.post = this.id;
    const part = this.part = (selector) => this.element.querySelector(selector);
    const kind = data.kind ?? record.decision;

    part(".decision").append(DECISIONS[kind]);
    part(".decision").classList.add(kind);
    part(".figures").append(...joined(
      data.kind && kind !== "sample" && `${percent(Math.min(data.sureness, 0.99))} sure`,
      data.reach !== null && `reaches ${data.reach.toLocaleString()}`,
      when(post.created_at ?? record.received_at ?? record.scored_at),
    ));
    part(".text").append(post.text || (post.body.length < 600 ? post.body : ""));
    part(".quoted").append(post.quoted);
    part(".body").append(post.body);
    part(".article").hidden = !post.body || part(".text").textContent === post.body;
    part(".article").open = !post.text;
    part(".seen").append([
      record.picture_words && `Words in the picture: ${record.picture_words}`,
      ...post.images.map((image) => image.alt && `Picture's description: ${image.alt}`),
    ].filter(Boolean).join("\n"));
    part(".explanation").append(kind === "sample" ? "This post was allowed. It was drawn at random, to find out what is missed." : record.explanation || record.reasons.join(", ").replaceAll("_", " "));
    part(".checks").append(...record.fact_checks.map(citation));
    part(".original").hidden = !data.original;
    part(".original").ontoggle = (event) => event.target.open && showOriginal(part(".original div"), data.original);
    part(".history").ontoggle = (event) => event.target.open && showStory(part(".story"), this.id);
    const unread = [...record.degraded.map((code) => code.replaceAll("_", " ")), ...(record.post_cut ? ["too long to show whole"] : [])];
    if (unread.length) part(".unread").append(`Not everything was read: ${unread.join(", ")}.`);
    part(".about").append(...joined(link(post.url, "Open the post"), post.author?.id && `by ${post.author.id}`, post.lang, `id ${this.id}`));
    part(".pictures").append(...post.images.map((image, number) => picture(
      `/picture/${number}?${query({ post: this.id, content: record.content_hash })}`,
      `${image.video ? "Preview of video" : "Picture"} ${number + 1}`,
    )));
    if (group.open > 1 && !inGroup && data.state === "open") {
      const what = group.cause === "fact-check" ? "posts with this claim" : "copies";
      part(".members").append(`See all ${group.open.toLocaleString()} ${what} (${group.last_hour.toLocaleString()} in the last hour)`);
      part(".members").href = `#group=${group.id}`;
    }
    part(".together").hidden = data.together < 2;
    part(".together").append(`Undo all ${data.together.toLocaleString()} of its group`);
    for (const button of this.element.querySelectorAll("[data-label], [data-undo]")) {
      button.onclick = () => button.ariaDisabled !== "true" && decide(this, button);
    }
    this.update(data);
  }

  // A card that shows an older version than the server's can no longer be labelled.
  get current() {
    return this.status.state !== "closed" && this.status.content_hash === this.shownHash;
  }

  get open() {
    return this.current && this.status.state === "open" && !this.pending;
  }

  // `message` stays until the post changes again.
  update(status, gone = {}, message) {
    if (message !== undefined || status.version !== this.status?.version) this.message = message;
    this.status = status;
    const { label } = status;
    const decided = this.current && status.state === "decided";
    let words = this.holder ? `${this.holder} is working on this.` : "";
    if (!this.current) words = gone[status.gone] ?? "This post has changed. Refresh to see it.";
    else if (decided) words = `${MARKED[label.label]} by ${label.moderator ?? "a moderator"}, ${when(label.at)}. ${label.note ?? ""}`;
    this.part(".status").textContent = this.pending ? "Sending…" : this.message ?? words;
    this.element.classList.toggle("gone", !this.current);
    this.element.classList.toggle("refused", Boolean(this.message));
    for (const button of this.element.querySelectorAll("[data-label]")) {
      button.ariaDisabled = String(!this.open);
      button.ariaPressed = String(decided && label.label === button.dataset.label);
    }
    for (const button of this.element.querySelectorAll("[data-undo]")) button.ariaDisabled = String(!decided || Boolean(this.pending));
  }
}
