// The Quality and Look up tabs.

import { showStory } from "./card.js";
import { ask } from "./server.js";
import { DECISIONS, element, percent } from "./words.js";

function figure(found, format = percent) {
  if (!found) return element("td", "quiet", "no labels");
  const range = `${format(found.low)} to ${format(found.high)}, from ${found.labelled.toLocaleString()}`;
  return element("td", "", element("b", "", format(found.share)), element("div", "quiet", range));
}

export async function showQuality() {
  const days = await ask("/quality");
  document.querySelector("#quality tbody").replaceChildren(...days.map((day) => element(
    "tr", "", element("th", "", day.day ?? "All"), figure(day.flag), figure(day.review),
    element("td", "", day.allowed.toLocaleString()), figure(day.sample),
    figure(day.sample, (share) => Math.round(share * day.allowed).toLocaleString()),
  )));
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

document.querySelector("#lookup").onsubmit = (event) => {
  event.preventDefault();
  showStory(event.target.querySelector(".story"), event.target.elements.post.value.trim());
};

document.querySelector("#try").onsubmit = async (event) => {
  event.preventDefault();
  const form = event.target;
  const [file] = form.elements.picture.files;
  const [answer, button] = [form.querySelector("#answer"), form.querySelector("button")];
  answer.textContent = "Scoring…";
  button.disabled = true;
  try {
    const result = await ask("/try", { text: form.elements.text.value, image: file ? await base64(file) : null });
    if (!result.decision) throw new Error(`Not scored: ${result.detail}`);
    answer.replaceChildren(element("span", `decision ${result.decision}`, DECISIONS[result.decision]), " ", result.explanation);
  } catch (error) {
    answer.textContent = error.message;
  }
  button.disabled = false;
};
