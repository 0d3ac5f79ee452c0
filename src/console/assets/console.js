// Conveniences only: every page works without this file.
"use strict";

// No header says where the reader is.
const zoneCookie = document.currentScript.dataset.zoneCookie;
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const secure = zoneCookie.startsWith("__Host-") ? "; Secure" : "";
if (zone) document.cookie = `${zoneCookie}=${zone}; Path=/; Max-Age=31536000; SameSite=Lax${secure}`;

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = false;
  const label = button.firstElementChild;
  const atRest = label.textContent;
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.textContent);
      label.textContent = button.dataset.copied;
    } catch {
      getSelection().selectAllChildren(source);
      label.textContent = button.dataset.selected;
    }
    setTimeout(() => (label.textContent = atRest), 2000);
  });
}

// The server works out what a choice allows, so that the rules live in one place.
for (const form of document.querySelectorAll("form[data-preview]")) {
  for (const element of form.querySelectorAll("[data-without-script]")) element.hidden = true;
  let latest = 0;
  const outdated = new Set();
  form.addEventListener("change", async ({ target }) => {
    if (!["radio", "checkbox", "textarea"].includes(target.type)) return;
    const request = ++latest;
    for (const part of form.querySelectorAll(`[data-live], [data-live-for="${target.name}"]`)) outdated.add(part);
    const body = new URLSearchParams([...new FormData(form), ["preview", "live"]]);
    const response = await fetch(form.action, { method: "POST", body, redirect: "manual" });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latest || !response.ok) return;
    for (const stale of outdated) {
      const replacement = fresh.getElementById(stale.id);
      if (replacement) stale.replaceChildren(...replacement.childNodes);
    }
    outdated.clear();
  });
}

// The server gives a second click the first one's answer. Not sending it also spares an application that the answer
// leads to from being called twice.
for (const form of document.querySelectorAll('form[method="post"]')) {
  let sent = false;
  addEventListener("pageshow", () => (sent = false));
  form.addEventListener("submit", (event) => {
    if (event.defaultPrevented || form.hasAttribute("target")) return;
    if (sent) return event.preventDefault();
    sent = true;
    setTimeout(() => (sent = false), 5000);
  });
}
