// The notes API of the shared cases, on Express.

import express from "express";
import { invalidRequest } from "valetkey";
import { guard, refusals } from "valetkey/express";

const app = express();
let handled = 0;

function answer(handler, req, res, charge = req.caller.charge) {
  handled += 1;
  const { subject, action = null } = req.caller;
  const visible = [...Object.keys(req.headers), ...req.rawHeaders.map((name) => name.toLowerCase())];
  const credential_headers = ["authorization", "dpop", "x-api-key"].filter((name) => visible.includes(name));
  res.json({ handler, subject, action, charge: charge ?? null, body: req.body ?? null, credential_headers });
}

function price({ json }) {
  const scenes = json()?.scenes;
  if (!Number.isInteger(scenes) || scenes < 1) throw invalidRequest("scenes must be a whole number from 1.");
  return { cost: { items: [{ label: "Scenes", amount: 10 * scenes }] } };
}

app.use(guard({ public: ["/health"], prices: { render: { route: "POST /renders", price } } }));
app.use(express.json({ limit: "16mb", type: ["json", "+json"] }));

app.get("/health", (req, res) => res.json({ handled }));
app.get("/notes", (req, res) => answer("list_notes", req, res));
app.post("/notes", (req, res) => answer("add_note", req, res));
app.get("/notes/:id", (req, res) => answer("get_note", req, res));
app.delete("/notes/:id", (req, res) => answer("delete_note", req, res));
app.delete("/account", (req, res) => answer("delete_account", req, res));
app.post("/renders", async (req, res) => {
  const { caller, body } = req;
  let { charge } = caller;
  if (body.release) charge = await caller.release(charge.id);
  else if ("settle" in body) charge = await caller.settle(charge.id, body.settle);
  answer("render", req, res, charge);
});
app.use(refusals);

app.listen(Number(new URL(process.env.VALETKEY_RESOURCE_URI).port), "127.0.0.1");
