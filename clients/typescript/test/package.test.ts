// A new project outside the checkout installs the tarball and runs the README's example.

import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { PACKAGE, run, useServer } from "./support.js";

const server = useServer();

test("the README's example runs from the tarball, as an ES module and as CommonJS", async () => {
  const cwd = join(server.directory, "project");
  await mkdir(cwd);
  // Without scripts, because building again would rewrite the files that other tests are running.
  const pack = ["pack", "--silent", "--ignore-scripts", "--pack-destination", cwd];
  const tarball = (await run("npm", pack, { cwd: PACKAGE })).stdout.trim();
  await writeFile(join(cwd, "package.json"), "{}");
  const quietly = ["--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"];
  await run("npm", ["install", ...quietly, `./${tarball}`, "@types/node@20"], { cwd });

  const readme = await readFile(join(cwd, "node_modules/lockyard/README.md"), "utf8");
  const example = /```ts\n(.*?)```/s.exec(readme)?.[1];
  assert.ok(example);
  const sources = ["example.mts", "example.cts"];
  for (const source of sources) await writeFile(join(cwd, source), example);
  const tsc = join(PACKAGE, "node_modules/.bin/tsc");
  await run(tsc, ["--strict", "--target", "es2022", "--module", "node16", ...sources], { cwd });

  for (const program of ["example.mjs", "example.cjs"]) {
    const env = { ...process.env, LOCKYARD_SERVER: server.address };
    const { stdout, stderr } = await run(process.execPath, [program], { cwd, env });
    assert.match(stdout, /^writing with token \d+\nbusy, with 1 holder\ntesting on pixel-3\n$/);
    assert.equal(stderr, "");
  }
});
