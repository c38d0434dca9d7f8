// Building elements. Posts come from strangers, so their text is only ever set as text.

export const DECISIONS = { flag: "Flagged", review: "In review", allow: "Allowed", sample: "Spot check" };

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function link(url, words) {
  if (!/^https?:\/\//i.test(url ?? "")) return null;
  return Object.assign(element("a", "", words), { href: url, target: "_blank", rel: "noopener noreferrer" });
}

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const percent = (share) => share.toLocaleString([], { style: "percent", maximumSignificantDigits: 2 });
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).flatMap((part, index) => index ? [" · ", part] : [part]);
