#!/usr/bin/python3
"""`boxhome hook` with nothing to say, beside `/bin/true`. An agent waits for it after every tool call."""

import json

from harness import Contender, compare, is_wanted

EVENT = {
    "hook_event_name": "PostToolUse",
    "cwd": "/srv",
    "permission_mode": "default",
    "tool_name": "Bash",
    "tool_input": {"command": "npm test"},
    "tool_response": {"stdout": "ok 1 - the parser reads an empty file\n" * 100, "stderr": ""},
}


def is_silent(out: str) -> bool:
    return not out


def main() -> None:
    if is_wanted(work := "`hook`, nothing to say about 4 kB of output"):
        event = json.dumps(EVENT)
        ours = Contender("", ["boxhome", "hook", "claude"], is_silent, stdin=event)
        compare(work, ours, [Contender("`/bin/true`", ["/bin/true"], is_silent, stdin=event)], None, 1000)


if __name__ == "__main__":
    main()
