// Runs the binary. The functions that call this are generated from its flag table.

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import type { ErrorCode, Report } from "./reports";

const PLATFORMS: Record<string, string> = {
  "linux-x64": "linux-x86_64",
  "linux-arm64": "linux-aarch64",
  "darwin-arm64": "macos-arm64",
};

/** How the binary is started. */
export interface ProcessOptions {
  /** Its working directory. */
  cwd?: string | undefined;
  /** Variables to add to its environment. */
  environ?: Record<string, string> | undefined;
  /** Its standard input, for an operand of `-`. */
  input?: Uint8Array | string | undefined;
  /** Ends it with SIGTERM. */
  signal?: AbortSignal | undefined;
}

/** A command could not do its work. What it finds is no error: that is in the report, with `ok` false. */
export class BoxhomeError extends Error {
  override readonly name = "BoxhomeError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** Whether the same call may succeed if it is simply made again. */
    readonly retryable: boolean = false,
    /** What was done before the failure, if boxhome got as far as a report. */
    readonly report?: Report,
  ) {
    super(message);
  }
}

/** The binary of this package for this machine. */
export function binary(): string {
  const platform = `${process.platform}-${process.arch}`;
  const path = join(__dirname, "..", "bin", `boxhome-${PLATFORMS[platform]}`);
  if (!existsSync(path)) {
    throw new BoxhomeError("refused", `this package has no boxhome for ${platform}; build one with \`cargo install\``);
  }
  return path;
}

export function words(value: unknown): string[] {
  return value === undefined || value === null ? [] : [value].flat().map(String);
}

/** Each value is joined to its flag, so that it may start with a dash. A misspelt option is boxhome's to refuse. */
export function flags(options: object): string[] {
  return Object.entries(options).flatMap(([key, value]) => {
    const flag = `--${key.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}`;
    return typeof value === "boolean" ? (value ? [flag] : []) : words(value).map((word) => `${flag}=${word}`);
  });
}

/** For a list whose absence widens the request, so that `fix({ box: [] })` does not repair this machine. */
export function some(name: string, value: unknown): string[] {
  if (Array.isArray(value) && value.length === 0) {
    throw new BoxhomeError("usage", `\`${name}\` is empty; name at least one, or leave it out`);
  }
  return words(value);
}

/** Returns the options of a call, with its leading parameters added under `names`. */
export function named<O>(names: string[], given: unknown[]): O {
  const operands = given.filter((value) => typeof value === "string").map((value, index) => [names[index], value]);
  return { ...(given[operands.length] as object | undefined), ...Object.fromEntries(operands) } as O;
}

/** For a command that reads `--` as the start of another. */
export function paths(value: unknown): string[] {
  return some("paths", value).map((path) => (path.startsWith("-") ? `./${path}` : path));
}

/** For `exec`, which like gosu knows no `--`. */
export function user(value: unknown): string[] {
  if (String(value).startsWith("-")) {
    throw new BoxhomeError("usage", `${JSON.stringify(value)} is no user; give NAME|UID[:GROUP]`);
  }
  return words(value);
}

export async function report<R>(command: string[], rest: string[], options: ProcessOptions): Promise<R> {
  const ran = await start([...command, "--json", ...rest], options, "pipe");
  return parse(ran.output, ran);
}

/** The report and the exit status of one that runs a program, which keeps the standard streams. */
export async function around<R>(command: string[], rest: string[], options: ProcessOptions): Promise<[R, number]> {
  const directory = await mkdtemp(join(tmpdir(), "boxhome-"));
  try {
    const file = join(directory, "report.json");
    const ran = await start([...command, "--quiet", `--report=${file}`, ...rest], options, "inherit");
    return [parse(await readFile(file, "utf8").catch(() => ""), ran), ran.status];
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

export async function status(command: string[], rest: string[], options: ProcessOptions): Promise<number> {
  return (await start([...command, ...rest], options, "inherit")).status;
}

/** @internal As a shell gives it. Its declaration would make every caller need the types of Node. */
export function statusOf(code: number | null, signal: NodeJS.Signals | null): number {
  return signal === null ? (code ?? 1) : 128 + constants.signals[signal];
}

interface Ran {
  status: number;
  output: string;
  errors: string;
}

function start(argv: string[], options: ProcessOptions, streams: "pipe" | "inherit"): Promise<Ran> {
  const { cwd, environ, input, signal } = options;
  return new Promise((resolve, reject) => {
    const stdin = input === undefined ? streams : "pipe";
    const env = { ...process.env, ...environ };
    const child = spawn(binary(), argv, { cwd, env, signal, stdio: [stdin, streams, streams] });
    const heard = { output: "", errors: "" };
    child.stdout?.setEncoding("utf8").on("data", (text: string) => {
      heard.output += text;
    });
    child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      heard.errors += text;
    });
    // If boxhome stops reading, its report says why.
    child.stdin?.on("error", () => {}).end(input);
    child.on("error", reject).on("close", (code, ending) => resolve({ status: statusOf(code, ending), ...heard }));
  });
}

function parse<R>(document: string, ran: Ran): R {
  let found: Report;
  try {
    found = JSON.parse(document);
  } catch {
    throw new BoxhomeError("io", `boxhome ended with status ${ran.status} and no report. ${ran.errors}`.trim());
  }
  if (found.error) {
    throw new BoxhomeError(found.error.code, found.error.message, found.error.retryable, found);
  }
  return found as R;
}
