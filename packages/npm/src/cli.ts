#!/usr/bin/env node

// The `boxhome` command. Node cannot become the binary, so it passes on signals and the exit status.

import { spawn } from "node:child_process";
import { isatty } from "node:tty";
import { binary, statusOf } from "./run";

function fail(error: unknown): void {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 2;
}

try {
  // The handlers come first, or an early signal would end this process and leave the child running.
  for (const signal of ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"] as const) {
    // A terminal sends these two to the child itself.
    const isHeard = isatty(0) && (signal === "SIGINT" || signal === "SIGQUIT");
    process.on(signal, () => isHeard || child.kill(signal));
  }
  const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
  child.on("error", fail).on("exit", (code, signal) => process.exit(statusOf(code, signal)));
} catch (error) {
  fail(error);
}
