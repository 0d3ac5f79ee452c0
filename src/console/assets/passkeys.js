// Asks the browser for a passkey when a button with `data-passkey` sends its form, and sends the answer along.
"use strict";

// A challenge lasts ten minutes, and a person may take five of them.
const RENEW_AFTER = 4 * 60 * 1000;
let challengedAt = Date.now();
let answered = null;
let pending = null;

const toBytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toText = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const withIds = (credentials = []) => credentials.map((it) => ({ ...it, id: toBytes(it.id) }));

async function ask(options, signal) {
  const publicKey = { ...options, challenge: toBytes(options.challenge) };
  let credential;
  if (options.user) {
    publicKey.user = { ...options.user, id: toBytes(options.user.id) };
    publicKey.excludeCredentials = withIds(options.excludeCredentials);
    credential = await navigator.credentials.create({ publicKey, signal });
  } else {
    publicKey.allowCredentials = withIds(options.allowCredentials);
    credential = await navigator.credentials.get({ publicKey, signal });
  }
  const response = {};
  for (const name of ["clientDataJSON", "attestationObject", "authenticatorData", "signature", "userHandle"]) {
    if (credential.response[name]) response[name] = toText(credential.response[name]);
  }
  return JSON.stringify({ id: credential.id, rawId: toText(credential.rawId), type: credential.type, response });
}

// For a page that has been open for long. If this fails, the server says that the challenge has expired.
// Returns false if the page now needs a sign-in, to which the form leads without troubling the device.
async function renew(button) {
  if (!button.dataset.renew || Date.now() - challengedAt < RENEW_AFTER) return true;
  const response = await fetch(button.dataset.renew, { redirect: "manual" }).catch(() => null);
  if (response?.type === "opaqueredirect") return false;
  const newer = new DOMParser().parseFromString((await response?.text()) ?? "", "text/html").querySelector("[data-passkey]");
  if (!newer) return true;
  button.dataset.passkey = newer.dataset.passkey;
  button.form.elements.passkey_challenge.value = newer.form.elements.passkey_challenge.value;
  challengedAt = Date.now();
  return true;
}

function say(which) {
  for (const note of document.querySelectorAll("[data-passkey-note]")) note.hidden = note.dataset.passkeyNote !== which;
}

function obstacle(button) {
  if (location.origin !== button.dataset.origin) return "elsewhere";
  return window.PublicKeyCredential ? null : "unsupported";
}

for (const button of document.querySelectorAll("[data-passkey]")) say(obstacle(button));

// In the capturing phase, so that the guard against double clicks sees only the submission that is sent.
document.addEventListener("submit", async (event) => {
  const button = event.submitter;
  if (!button?.dataset.passkey || button === answered) return;
  event.preventDefault();
  say(obstacle(button));
  if (obstacle(button)) return;
  pending?.abort();
  const { signal } = (pending = new AbortController());
  try {
    const isCurrent = await renew(button);
    button.form.elements.passkey_answer.value = isCurrent ? await ask(JSON.parse(button.dataset.passkey), signal) : "";
  } catch (error) {
    if (!signal.aborted) say(error.name === "InvalidStateError" ? "known" : "cancelled");
    return;
  }
  answered = button;
  button.form.requestSubmit(button);
  answered = null;
}, { capture: true });
