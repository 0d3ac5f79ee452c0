// The built TypeScript package for the Node tests. `packages.py` builds it, so that both suites share one build.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { HERE, python } from "./harness.mjs";

let installed;

/** A folder outside the checkout, from which a program imports `valetkey` and the tests' other packages. */
export function installedPackage() {
  if (!process.env.INTEROP_PACKAGES) {
    const own = (process.env.INTEROP_PACKAGES = mkdtempSync(join(tmpdir(), "valetkey-packages-")));
    process.on("exit", () => rmSync(own, { recursive: true, force: true }));
  }
  return (installed ??= execFileSync(python(), [join(HERE, "packages.py"), "typescript"], { encoding: "utf8" }).trim());
}

/** Imports an entry such as `valetkey/express` from that folder. */
export function loadFromPackage(name) {
  return import(pathToFileURL(createRequire(join(installedPackage(), "node_modules/")).resolve(name)));
}
