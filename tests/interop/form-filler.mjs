// A person without a browser, for tests that go through the sign-in and consent pages many times.

import assert from "node:assert/strict";
import { request } from "playwright-core";
import { PASSWORD, PATIENCE_MS, defer } from "./harness.mjs";

const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"' };

function attribute(tag, name) {
  const character = (_, number, word) => (number ? String.fromCodePoint(number) : ENTITIES[word]);
  return tag.match(new RegExp(`\\s${name}="([^"]*)"`))?.[1].replace(/&(?:#(\d+)|(\w+));/g, character);
}

/** The form that has a control of this name, with what a browser would send if nothing were touched. */
function formWith(html, name) {
  const form = html.match(/<form.*?<\/form>/gs)?.find((form) => form.includes(`name="${name}"`));
  if (!form) return undefined;
  const inputs = form.match(/<input[^>]*>/g).filter((tag) => /type="hidden"|\schecked/.test(tag));
  const fields = inputs.map((tag) => [attribute(tag, "name"), attribute(tag, "value")]);
  return { action: attribute(form, "action"), fields };
}

/** It has cookies of its own, and requests nothing outside the issuer. */
export async function formFiller(t, issuer, username) {
  const http = await request.newContext({ timeout: PATIENCE_MS });
  defer(t, () => http.dispose());

  /**
   * Opens a URL, or posts `fields` to it. Then signs in and allows, as far as it is asked to. `pages` names what was
   * filled in. It ends with a `callback`, or at a page with a `status`, `html` and its `links`.
   */
  async function allow(start, fields) {
    const pages = [];
    for (let url = new URL(start), step = 0; ; step++) {
      assert.equal(url.origin, issuer);
      assert(step < 12, `no end after ${pages.join(", ")}, at ${url}`);
      const headers = { "content-type": "application/x-www-form-urlencoded" };
      const post = fields && { method: "POST", headers, data: String(new URLSearchParams(fields)) };
      const response = await http.fetch(url.href, { maxRedirects: 0, ...post });
      const { location } = response.headers();
      if (location) {
        [url, fields] = [new URL(location, url), undefined];
        if (url.origin !== issuer) return { pages, callback: url };
        continue;
      }
      const html = await response.text();
      const [signIn, consent] = response.ok() ? [formWith(html, "password"), formWith(html, "decision")] : [];
      if (!signIn && !consent) {
        const links = [...html.matchAll(/<a\s[^>]*>/g)].map(([tag]) => new URL(attribute(tag, "href"), url));
        return { pages, status: response.status(), html, links };
      }
      pages.push(signIn ? "sign-in" : "consent");
      const typed = signIn ? { username, password: PASSWORD } : { decision: "allow" };
      const form = signIn ?? consent;
      [url, fields] = [new URL(form.action, url), [...form.fields, ...Object.entries(typed)]];
    }
  }
  return { allow };
}
