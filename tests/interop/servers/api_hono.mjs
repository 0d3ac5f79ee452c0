// The notes API of the shared cases, on Hono.

import { serve } from "@hono/node-server";
import { Hono } from "hono";
import { invalidRequest } from "valetkey";
import { guard } from "valetkey/hono";

const app = new Hono();
let handled = 0;

async function answer(handler, c, charge = c.var.caller.charge) {
  handled += 1;
  const { subject, action = null } = c.var.caller;
  const body = await c.req.json().catch(() => null);
  const credential_headers = ["authorization", "dpop", "x-api-key"].filter((name) => c.req.header(name) !== undefined);
  return c.json({ handler, subject, action, charge: charge ?? null, body, credential_headers });
}

function price({ json }) {
  const scenes = json()?.scenes;
  if (!Number.isInteger(scenes) || scenes < 1) throw invalidRequest("scenes must be a whole number from 1.");
  return { cost: { items: [{ label: "Scenes", amount: 10 * scenes }] } };
}

app.use(guard({ public: ["/health"], prices: { render: { route: "POST /renders", price } } }));

app.get("/health", (c) => c.json({ handled }));
app.get("/notes", (c) => answer("list_notes", c));
app.post("/notes", (c) => answer("add_note", c));
app.get("/notes/:id", (c) => answer("get_note", c));
app.delete("/notes/:id", (c) => answer("delete_note", c));
app.delete("/account", (c) => answer("delete_account", c));
app.post("/renders", async (c) => {
  const [{ caller }, body] = [c.var, await c.req.json()];
  let { charge } = caller;
  if (body.release) charge = await caller.release(charge.id);
  else if ("settle" in body) charge = await caller.settle(charge.id, body.settle);
  return answer("render", c, charge);
});

serve({ fetch: app.fetch, hostname: "127.0.0.1", port: Number(new URL(process.env.VALETKEY_RESOURCE_URI).port) });
