// Conveniences only: a box that ticks every row, and ticks that last from one page of credentials to the next.
"use strict";

const TICKED = "ticked credentials";

// Null if the browser keeps nothing.
function readTicks() {
  try {
    return new Set(JSON.parse(sessionStorage.getItem(TICKED)));
  } catch {
    return null;
  }
}

const counted = (pattern, count) => pattern.replace("{n}", count.toLocaleString(document.documentElement.lang));

function keepTicks(form, ticked) {
  const rows = [...document.querySelectorAll("tr[data-id]")];
  const boxOf = (row) => row.querySelector('input[name="id"][type="checkbox"]');
  const [revoke, untick, note] = ["button", "[data-untick]", "[data-elsewhere]"].map((part) => form.querySelector(part));
  const carried = form.appendChild(Object.assign(document.createElement("span"), { hidden: true }));
  const field = (name, value) => Object.assign(document.createElement("input"), { type: "hidden", name, value });

  function update() {
    for (const row of rows) {
      if (boxOf(row)?.checked) ticked.add(row.dataset.id);
      else ticked.delete(row.dataset.id);
    }
    sessionStorage.setItem(TICKED, JSON.stringify([...ticked]));
    const elsewhere = [...ticked].filter((id) => !rows.some((row) => row.dataset.id === id));
    carried.replaceChildren(...elsewhere.map((id) => field("id", id)));
    // What is out of sight is shown before it is revoked.
    if (elsewhere.length > 0) carried.append(field("confirmed", "no"));
    revoke.textContent = ticked.size > 0 ? counted(revoke.dataset.some, ticked.size) : revoke.dataset.none;
    note.textContent = elsewhere.length > 0 ? counted(note.dataset.elsewhere, elsewhere.length) : "";
    untick.hidden = ticked.size === 0;
  }

  function restore() {
    ticked = readTicks();
    for (const box of rows.map(boxOf)) if (box) box.checked = ticked.has(box.value);
    document.dispatchEvent(new Event("change"));
  }

  document.addEventListener("change", update);
  untick.addEventListener("click", () => {
    sessionStorage.removeItem(TICKED);
    restore();
  });
  // Also on going back, when the browser shows the page as it was left.
  addEventListener("pageshow", restore);
}

const selection = document.getElementById("selection");
if (selection?.querySelector("[data-untick]") && readTicks()) keepTicks(selection, readTicks());

// What is being revoked needs its tick no longer.
for (const form of document.querySelectorAll('form[action="/admin/credentials/revoke"]')) {
  form.addEventListener("submit", () => {
    const [fields, ticked] = [new FormData(form), readTicks()];
    const [ids, confirmed] = [fields.getAll("id"), fields.get("confirmed")];
    if (!ticked || !(confirmed === "yes" || (confirmed === null && ids.length === 1))) return;
    sessionStorage.setItem(TICKED, JSON.stringify([...ticked].filter((id) => !ids.includes(id))));
  });
}

for (const all of document.querySelectorAll("[data-ticks]")) {
  const boxes = [...document.querySelectorAll(`input[type="checkbox"][name="${all.dataset.ticks}"]`)];
  const reflect = () => {
    all.checked = boxes.every((box) => box.checked);
    all.indeterminate = !all.checked && boxes.some((box) => box.checked);
  };
  all.hidden = boxes.length === 0;
  all.addEventListener("change", () => boxes.forEach((box) => (box.checked = all.checked)));
  document.addEventListener("change", reflect);
  reflect();
}
