// Calls the installed npm package, in the box of bindings.rs. Its functions are generated alike, so this takes one of each form.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import * as boxhome from "boxhome";

const cwd = "/home/agent";
mkdirSync(`${cwd}/--dry-run`);
const found = await boxhome.doctor({ paths: "--dry-run", user: 1002, cwd });
assert.deepEqual([found.ok, found.findings[0].code], [false, "wrong-owner"]);
assert.equal((await boxhome.fix({ paths: ["--dry-run"], user: "agent", dryRun: true, cwd })).summary.dry_run, true);
assert.equal((await boxhome.fix({ paths: "--dry-run", user: "agent", dryRun: false, cwd })).summary.changed, 1);
assert.equal(statSync(`${cwd}/--dry-run`).uid, 1002);

const fleet = await boxhome.doctor({ box: ["cmd:bare", "cmd:missing"], rsh: "enter", jobs: 2 });
assert.deepEqual(fleet.summary, { boxes: 2, failed: 1 });

await assert.rejects(boxhome.doctor({ user: "nobody-here" }), (error: unknown) => {
  return error instanceof boxhome.BoxhomeError && error.code === "unknown-user" && error.report?.ok === false;
});
await assert.rejects(boxhome.fix({ box: [], user: "agent" }), { code: "usage" });
await assert.rejects(boxhome.fix({ paths: [], user: "agent" }), { code: "usage" });
await assert.rejects(boxhome.exec("--version", ["id"]), { code: "usage" });
// @ts-expect-error: a caller without types is told too.
await assert.rejects(boxhome.fix({ dryrun: true, user: "agent" }), { code: "usage", message: /--dry-run/ });

writeFileSync("--delete", "text");
assert.equal((await boxhome.cp("--delete", "-n", { chmod: "-r" })).summary.bytes, 4);
assert.equal(statSync("-n").mode & 0o444, 0);
await boxhome.pack("project", { output: "-a.tgz" });
assert.equal((await boxhome.unpack("-", "-out", { input: readFileSync("-a.tgz") })).summary.files, 2);

const reach = { rsh: "enter", user: "agent" };
assert.equal((await boxhome.push("project", "cmd:bare:pushed", reach)).summary.files, 2);
assert.equal((await boxhome.pull({ cwd: "project" })).box, "cmd:bare");
assert.equal((await boxhome.status({ box: "cmd:bare", exitCode: true, cwd: "project" })).ok, true);

const watched = await boxhome.why(["sh", "-c", "echo noise; exit $N"], { user: "agent", environ: { N: "5" } });
assert.equal(watched.summary.status, 5);
assert.equal(await boxhome.exec("agent", ["sh", "-c", "exit $(($(id -u) - 1000))"]), 2);
assert.equal(await boxhome.init(["sh", "-c", "kill $$"], { user: "agent" }), 143);
assert.equal((await boxhome.daemonStatus("codex", { user: "agent" })).summary.socket, "absent");
await assert.rejects(boxhome.exec("agent", ["sleep", "20"], { signal: AbortSignal.timeout(50) }), {
  name: "AbortError",
});
