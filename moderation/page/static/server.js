// Requests, and the labels that wait while the server or Kafka is away. They outlive a reload.

const OUTBOX = "veristream-outbox";
const SECONDS = 70;

export class Refusal extends Error {}

export async function ask(path, body) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...sending, signal: AbortSignal.timeout(SECONDS * 1000) }).catch(() => {
    throw new Error("The server is not answering.");
  });
  if (response.ok) return response.json();
  const lasting = response.status < 500 && response.status !== 401;
  const own = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new (lasting ? Refusal : Error)(own ? await response.text() : "The server is not answering.");
}

export function waiting() {
  return JSON.parse(localStorage.getItem(OUTBOX) ?? "[]");
}

export function enqueue(labelling) {
  const id = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  localStorage.setItem(OUTBOX, JSON.stringify([...waiting(), { id, ...labelling }]));
  return id;
}

let sending = null;

// Sends what waits, in order, and calls `answered` with each labelling and its answer. Throws if the server is away.
export function flush(answered) {
  return sending ??= (async () => {
    for (let next; (next = waiting()[0]);) {
      const answer = await ask("/label", next).catch((error) => {
        if (!(error instanceof Refusal)) throw error;
        return { posts: {}, refused: Object.fromEntries(Object.keys(next.posts).map((id) => [id, error.message])) };
      });
      localStorage.setItem(OUTBOX, JSON.stringify(waiting().filter((one) => one.id !== next.id)));
      answered(next, answer);
    }
  })().finally(() => { sending = null; });
}
