// A function for each boxhome command. Each runs the binary of this package, and resolves to its JSON report.

export * from "./commands";
export type * from "./reports";
export { BoxhomeError, binary, type ProcessOptions } from "./run";
