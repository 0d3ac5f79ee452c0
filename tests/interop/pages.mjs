// What the console's tests share. Set SCREENSHOTS to a folder to keep pictures of each page that they inspect.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { join } from "node:path";
import axe from "axe-core";

const CHECKED = [
  { colorScheme: "dark", width: 390 },
  { colorScheme: "light", width: 1280 },
];
const ONLY_PICTURED = [
  { colorScheme: "light", width: 390 },
  { colorScheme: "dark", width: 1280 },
];

/** Returns a check of whatever the tab shows: axe-core, the content policy, script errors and overflow. */
export function watch(page, prefix = "") {
  const faults = [];
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("response", (response) => {
    if (response.status() === 404 && !response.request().isNavigationRequest()) faults.push(`${response.url()} is missing`);
  });

  async function look(name, { colorScheme, width }) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    if (!process.env.SCREENSHOTS) return;
    const path = join(process.env.SCREENSHOTS, `${prefix}${name}-${width}-${colorScheme}.png`);
    await page.screenshot({ path, fullPage: true, caret: "initial" });
  }

  return async (name) => {
    await page.waitForLoadState();
    if (process.env.SCREENSHOTS) for (const each of ONLY_PICTURED) await look(name, each);
    await page.evaluate(axe.source);
    for (const each of CHECKED) {
      await look(name, each);
      const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"], preload: false }));
      const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
      assert.deepEqual([...found, ...faults.splice(0)], [], `${name}, ${each.colorScheme}`);
      assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} overflows ${each.width}`);
    }
  };
}

/** Tabs through the page, and returns each control that is not reached, shows no focus, or is hidden when it has it. */
export async function keyboardFaults(page) {
  const stops = await page.evaluate(() => {
    const all = document.querySelectorAll("a[href], button, input, select, textarea, summary");
    const isOffered = (control) => !control.disabled && control.checkVisibility({ visibilityProperty: true });
    // Arrow keys move within a group of radio buttons.
    const key = (control) => (control.type === "radio" ? control.name : control);
    const unreached = new Map([...all].filter(isOffered).map((control) => [key(control), control]));
    const faults = [];
    const describe = (control) => control.outerHTML.slice(0, 160);
    addEventListener("keyup", () => {
      const control = document.activeElement;
      if (!unreached.delete(key(control))) return;
      if (getComputedStyle(control).outlineStyle === "none") faults.push(`no focus shows on ${describe(control)}`);
      const isAt = (x, y) => control.contains(document.elementFromPoint(x, y));
      const isSeen = ({ x, y, width, height }) => [0.1, 0.5, 0.9].some((part) => isAt(x + width * part, y + height * part));
      if (![...control.getClientRects()].some(isSeen)) faults.push(`something hides ${describe(control)}`);
    });
    window.keyboardFaults = () => [...faults, ...[...unreached.values()].map((it) => `no key reaches ${describe(it)}`)];
    // From the top, wherever the page has put the focus.
    document.body.prepend(Object.assign(document.createElement("span"), { tabIndex: -1 }));
    document.body.firstChild.focus();
    return unreached.size;
  });
  // A region that scrolls is a stop too.
  for (let pressed = 0; pressed < stops + 5; pressed++) await page.keyboard.press("Tab");
  return page.evaluate(() => window.keyboardFaults());
}

/** Presses a button or follows a link, and waits for the page that it leads to. */
export async function go(page, name) {
  const options = { name, exact: true };
  const target = page.getByRole("button", options).or(page.getByRole("link", options)).first();
  await Promise.all([page.waitForEvent("load"), target.click()]);
}

/** RFC 6238, written apart from the service's library. */
export function totp(base32, stepsAhead = 0) {
  const bits = [...base32].map((letter) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567".indexOf(letter).toString(2).padStart(5, "0"));
  const seed = Buffer.from(bits.join("").match(/.{8}/g).map((byte) => parseInt(byte, 2)));
  const counter = Buffer.alloc(8);
  counter.writeBigUInt64BE(BigInt(Math.floor(Date.now() / 30_000) + stepsAhead));
  const mac = createHmac("sha1", seed).update(counter).digest();
  return String((mac.readUInt32BE(mac[19] & 15) & 0x7fffffff) % 1e6).padStart(6, "0");
}
