// Shows a server's first call without a reload. It asks only for a while after the person has last come to the page.

const PAUSE_MS = 3000;
const PATIENCE_MS = 5 * 60 * 1000;

const lines = document.querySelectorAll(".progress");
let lastSeen = Date.now();
for (const type of ["focus", "visibilitychange", "pointerdown", "keydown"]) addEventListener(type, () => (lastSeen = Date.now()));

while (lines.length > 0) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (document.hidden || Date.now() - lastSeen > PATIENCE_MS) continue;
  const response = await fetch(location.href, { redirect: "manual" }).catch(() => null);
  if (response?.type === "opaqueredirect") break;
  if (!response?.ok) continue;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const line of lines) {
    const latest = fresh.getElementById(line.id);
    // A screen reader announces every replacement.
    if (latest && latest.textContent !== line.textContent) line.replaceChildren(...latest.childNodes);
  }
}
