// Offers the console's tools to the browser's assistant (WebMCP). The server defines and answers them.
// Nothing here submits a form.

// The server refuses these too. Stopping them here keeps them out of a proxy's log.
const SECRET = /vk_[a-z]+_[0-9a-f]{16}|vk_rt_[\w-]{64}|eyJ[\w-]{8,}\.[\w-]{8,}\./i;
const MAX_ARGUMENTS = 4096;

async function call(name, input, signal) {
  const json = JSON.stringify(input ?? {});
  if (SECRET.test(json)) {
    return { error: "invalid_arguments", notice: "No tool takes a key or token. Search for a key's last four characters." };
  }
  const encoded = encodeURIComponent(json);
  if (encoded.length > MAX_ARGUMENTS) return { error: "invalid_arguments", notice: "The arguments are longer than 4 KiB." };

  const request = { headers: { "valetkey-arguments": encoded }, redirect: "manual", signal };
  const response = await fetch(`/webmcp/${name}`, request).catch(() => null);
  if (response?.type === "opaqueredirect") return { error: "signed_out", notice: "The person has to sign in again." };
  const answer = await response?.json().catch(() => null);
  if (!answer) return { error: "unavailable", notice: "The service cannot answer right now. Try again in a moment." };

  const { open, ...rest } = answer;
  if (open) show(new URL(open, location.origin));
  return rest;
}

function show(url) {
  const form = document.querySelector("form[data-fillable]");
  const isSame = (name) => form.elements.namedItem(name).value === url.searchParams.get(name);
  if (form && url.pathname === location.pathname && ["user", "resource"].every(isSame)) fill(form, url.searchParams);
  // Leaving the page at once would cut the answer off.
  else setTimeout(() => location.assign(url));
}

// What the person has typed into the other fields stays.
function fill(form, values) {
  for (const control of form.elements) {
    if (!values.has(control.name) && !values.has("emptied", control.name)) continue;
    if (["radio", "checkbox"].includes(control.type)) control.checked = values.has(control.name, control.value);
    else control.value = values.get(control.name) ?? "";
    control.closest("details")?.setAttribute("open", "");
  }
  form.querySelector("[name=level]:checked").dispatchEvent(new Event("change", { bubbles: true }));
  const notice = document.getElementById("filled");
  notice.hidden = false;
  notice.scrollIntoView({ block: "nearest" });
}

if (document.modelContext) {
  const response = await fetch("/webmcp", { redirect: "manual" });
  for (const tool of response.ok ? await response.json() : []) {
    const execute = (input, options) => call(tool.name, input, options?.signal);
    await document.modelContext.registerTool({ ...tool, execute });
  }
}
