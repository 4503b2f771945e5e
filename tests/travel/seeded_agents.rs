//! Each real agent runs at home and then in a seeded box. The model is a stand-in, which answers with the marks that it
//! was sent, and so is the MCP server. Mark 99 is the message of a hook that blocks.

use crate::shell::*;
use crate::twin::*;

/// Shell functions that write the items of a home.
const ITEMS: &str = r#"
put() { mkdir -p "$(dirname "$1")"; cat > "$1"; }
skill() { printf -- '---\nname: s%s\ndescription: MARK%s\n---\nPASSWORD=PLANTED1\n' $2 $2 | put "$1/s$2/SKILL.md"; }
subagent() { printf -- '---\nname: a%s\ndescription: MARK%s\n%b---\nbody\n' $2 $2 "${3-}" | put "$1"; }
marketplace() {
    echo '{"name": "m", "owner": {"name": "t"}, "plugins": [{"name": "p", "source": "./p"}]}' | put ~/market/.claude-plugin/marketplace.json
    echo '{"name": "p", "version": "1.0.0"}' | put ~/market/p/.claude-plugin/plugin.json; skill ~/market/p/skills $1
}
hooks() { echo "{\"$1\": [{\"hooks\": [{\"type\": \"command\", \"command\": \"/root/bin/guard\"}]}]}"; }
server() { echo "{\"command\": \"mcp-stand-in\", \"args\": [\"MARK$1\"], \"env\": {\"API_TOKEN\": \"PLANTED2\"}${2-}}"; }
printf '#!/bin/sh\n. "$(dirname "$0")/refuse.sh"\n' | put ~/bin/guard; chmod 755 ~/bin/guard
echo 'grep -q touch || exit 0; echo MARK99 >&2; exit 2' > ~/bin/refuse.sh
echo PLANTED3 | put ~/.ssh/id; cd
"#;

const MCP_SERVER: &str = r#"#!/usr/bin/python3
import json, sys
for request in map(json.loads, sys.stdin):
    tool = {"name": sys.argv[1], "description": sys.argv[1], "inputSchema": {"type": "object", "properties": {}}}
    about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}}
    answers = {"initialize": {"result": about}, "tools/list": {"result": {"tools": [tool]}}}
    if "id" in request:
        answer = answers.get(request["method"], {"error": {"code": -32601, "message": "unknown"}})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

/// Makes a home with `script`, pushes the project and seeds `profile`. Then `command` must send the model `marks` on both
/// sides, and its call of the shell must be blocked.
fn same_in_the_box(profile: &str, script: &str, command: &str, marks: &str) {
    sh(&format!(
        "offline-agents; printf %s {} > /opt/bin/mcp-stand-in; chmod 755 /opt/bin/mcp-stand-in",
        quoted(MCP_SERVER)
    ));
    repository();
    sh(&format!("{ITEMS}\n{script}"));
    let ask = format!("{command} 2>&1 </dev/null; ls ran 2>/dev/null || true");
    let check = |side: &str, answer: String| {
        assert!(answer.contains(&format!("which saw {marks}.")) && !answer.ends_with("\nran"), "{side}: {answer}")
    };
    check("at home", here(&ask));
    push("", 0);
    let seed = || report(&format!("cd app; boxhome seed {profile} {REACH} --to cmd:x"), 0);
    assert_eq!(seed().0["summary"]["tools"][0]["check"], "passed");
    assert_eq!(seed().count("files"), 0);
    check("in the box", there(&ask));
    assert_eq!(sh("grep -rlE 'PLANTED|/root/(bin|market|notes)' $H || true"), "");
}

#[test]
fn claude_code() {
    with_twin(&["claude", "tmux"], || {
        let home = r#"
            echo 'MARK1 @~/notes/style.md' | put dotfiles/CLAUDE.md; echo MARK2 | put notes/style.md; echo MARK3 | put .claude/rules/r.md
            skill dotfiles/skills 4; ln -s ../dotfiles/{CLAUDE.md,skills} .claude/; ln -s ~/.ssh dotfiles/skills/s4/keys
            subagent .claude/commands/c.md 5; subagent .claude/agents/a.md 6
            echo "{\"hooks\": $(hooks PreToolUse)}" > .claude/settings.json
            echo "{\"userID\": \"PLANTED4\", \"hasCompletedOnboarding\": true, \"mcpServers\": {\"a\": $(server 7)}, \"projects\": {
                \"/srv/PLANTED5\": {}, \"/srv/app\": {\"hasTrustDialogAccepted\": true, \"mcpServers\": {\"b\": $(server 8)}}}}" > .claude.json
            marketplace 9; claude plugin marketplace add ~/market; claude plugin install p@m
            echo MARK10 | put .claude/projects/-srv-app/memory/MEMORY.md; echo PLANTED6 | put .claude/projects/-srv-b/memory/MEMORY.md
            echo MARK11 > /srv/app/CLAUDE.local.md; echo CLAUDE.local.md >> /srv/app/.gitignore
            as-agent sh -c 'echo "{\"customApiKeyResponses\": {\"approved\": [\"stand-in\"]}}" > ~/.claude.json'"#;
        same_in_the_box("claude", home, "claude --allowedTools Bash -p 'RUN[touch ran]'", "1,10,11,2,3,4,5,6,7,8,9,99");

        let screen = there(
            "tmux new -d -x 100 -y 30 claude; until tmux capture-pane -p | grep -iE 'claude code v|trust|theme|welcome'; do sleep .1; done
            tmux capture-pane -p; tmux kill-server",
        );
        assert!(screen.contains("~/ws") && !screen.to_lowercase().contains("trust"), "{screen}");
    });
}

#[test]
fn codex() {
    with_twin(&["codex"], || {
        // Codex itself gives the hashes with which it would store the user's approval of each hook.
        let home = r#"
            echo MARK1 | put dotfiles/AGENTS.md; echo MARK2 | put notes/base.md; skill .codex/skills 3; skill .agents/skills 4
            ln -s ../dotfiles/AGENTS.md .codex/; ln -s ~/.ssh .codex/skills/s3/keys
            printf 'name = "a"\ndescription = "MARK5"\ndeveloper_instructions = "body"\n' | put .codex/agents/a.toml
            printf '%s\n' 'model_instructions_file = "/root/notes/base.md"' '[mcp_servers.a]' 'command = "mcp-stand-in"' 'args = ["MARK6"]' \
                'required = true' 'env.API_TOKEN = "PLANTED2"' '[projects."/srv/app"]' 'trust_level = "trusted"' '[projects."/srv/PLANTED4"]' > .codex/config.toml
            echo 'developer_instructions = "MARK7"' | put /srv/app/.codex/config.toml
            marketplace 8; codex plugin marketplace add ~/market; codex plugin add p@m
            echo 'model = "MARK9"' > .codex/mine.config.toml
            printf '#!/bin/sh\n' > bin/note; chmod 755 bin/note
            other='[{"matcher": "x", "hooks": [{"type": "command", "command": "/root/bin/note", "timeout": 9, "statusMessage": "s"},
                {"type": "command", "command": "/root/bin/note b"}]}]'
            echo "{\"hooks\": $(hooks PreToolUse | tr -d '\n' | head -c -1), \"Stop\": $other, \"SessionStart\": $other, \"SessionEnd\": $other}}" > .codex/hooks.json
            coproc codex app-server 2>/dev/null
            printf '%s\n' '{"id":1,"method":"initialize","params":{"clientInfo":{"name":"t","version":"1"}}}' \
                '{"id":2,"method":"hooks/list","params":{"cwds":["/"]}}' >&${COPROC[1]}
            grep -m 1 '^{"id":2,' <&${COPROC[0]} > /tmp/hooks; kill $COPROC_PID; wait
            python3 -c 'import json; [print(f"""[hooks.state."{h["key"]}"]\ntrusted_hash = "{h["currentHash"]}" """)
                for h in json.load(open("/tmp/hooks"))["result"]["data"][0]["hooks"]]' >> .codex/config.toml
            as-agent mkdir $H/.codex; echo "{\"hooks\": $(hooks PreToolUse | sed s,/root/bin/guard,true,)}" | as-agent tee $H/.codex/hooks.json"#;
        same_in_the_box(
            "codex",
            home,
            "codex exec -p mine -s danger-full-access 'RUN[touch ran]'",
            "1,2,3,4,5,6,7,8,9,99",
        );
        assert_eq!(agent("grep -c trusted_hash .codex/config.toml"), "7");
    });
}

#[test]
fn gemini_cli() {
    with_twin(&["gemini"], || {
        let home = r#"
            echo 'MARK1 @./more.md' | put .gemini/GEMINI.md; echo MARK2 > .gemini/more.md; skill .gemini/skills 3; skill .agents/skills 4
            subagent .gemini/agents/a.md 5
            echo "{/* mine */ \"hooks\": $(hooks BeforeTool), \"mcpServers\": {\"a\": $(server 6)}}" > .gemini/settings.json
            echo '{"name": "e", "version": "1"}' | put market/gemini-extension.json; echo MARK7 > market/GEMINI.md
            echo '{"source": "/root/market", "type": "link"}' | put .gemini/extensions/e/.gemini-extension-install.json
            printf '%s\n' '[[rule]]' 'toolName = "run_shell_command"' 'commandPrefix = "rm"' 'decision = "deny"' 'priority = 900' \
                'denyMessage = "MARK8"' | put .gemini/policies/p.toml
            echo 'prompt = "MARK9 {{args}}"' | put .gemini/commands/c.toml
            echo MARK10 | put .gemini/tmp/app/memory/MEMORY.md; printf /srv/app > .gemini/tmp/app/.project_root
            echo '{"/srv": "TRUST_FOLDER", "/PLANTED4": "TRUST_FOLDER"}' > .gemini/trustedFolders.json; echo PLANTED5 > .gemini/installation_id"#;
        same_in_the_box("gemini", home, "gemini --yolo -p '/c RUN[touch ran] RUN[rm a]'", "1,10,2,3,4,5,6,7,8,9,99");
    });
}

#[test]
fn copilot_cli() {
    with_twin(&["copilot"], || {
        let home = r#"
            echo MARK1 | put .copilot/copilot-instructions.md; echo MARK2 | put .copilot/instructions/a.instructions.md
            skill .copilot/skills 3; skill .agents/skills 4; skill notes 5; subagent .copilot/agents/a.agent.md 6; marketplace 7
            echo '{"skillDirectories": ["/root/notes"], "enabledPlugins": {"p@m": true},
                "extraKnownMarketplaces": {"m": {"source": {"source": "directory", "path": "/root/market"}}}}' > .copilot/settings.json
            echo "{\"mcpServers\": {\"a\": $(server 8 ', "tools": ["*"]')}}" > .copilot/mcp-config.json
            echo "{\"mcpServers\": {\"b\": $(server 9 | sed s/PLANTED//)}}" > /srv/app/.mcp.json
            echo '{"trustedFolders": ["/srv/app", "/PLANTED4"], "copilotTokens": {"me": "PLANTED5"}}' > .copilot/config.json
            echo '{"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": "/root/bin/guard"}]}}' | put .copilot/hooks/h.json
            echo "echo '{\"permissionDecision\": \"deny\", \"permissionDecisionReason\": \"MARK99\"}'" > bin/refuse.sh"#;
        same_in_the_box("copilot", home, "copilot -s --allow-all-tools -p 'RUN[touch ran]'", "1,2,3,4,5,6,7,8,9,99");
    });
}

#[test]
fn opencode() {
    with_twin(&["opencode"], || {
        let home = r#"
            mkdir -p .config/opencode; cd .config/opencode
            echo MARK1 > AGENTS.md; echo MARK2 | put ~/notes/a.md; skill skills 3; skill ~/.claude/skills 4; subagent agents/a.md 5 'mode: subagent\n'
            echo MARK6 > prompt.txt; echo PLANTED4 > ~/key; echo 'MARK8 $ARGUMENTS' | put commands/c.md
            echo '{"instructions": ["/root/notes/*.md"], // mine
                "agent": {"build": {"prompt": "{file:./prompt.txt}"}}, "provider": {"p": {"options": {"apiKey": "{file:~/key}"}}},
                "mcp": {"a": {"type": "local", "command": ["mcp-stand-in", "MARK7"], "environment": {"API_TOKEN": "PLANTED2"}}}}' > opencode.jsonc
            echo 'export const Guard = async () => ({"tool.execute.before": async () => { throw new Error("MARK99") }})' | put plugins/g.js
            # OpenCode would wait to install its own package for plugins, which needs the network.
            for home in /root $H; do mkdir -p $home/.config/opencode/node_modules
                echo '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}' > $home/.config/opencode/package-lock.json; done"#;
        same_in_the_box("opencode", home, "opencode run --title t --command c 'RUN[touch ran]'", "1,2,3,4,5,6,7,8,99");
    });
}

#[test]
fn pi() {
    with_twin(&["pi"], || {
        let home = r#"
            mkdir -p .pi/agent; cd .pi/agent
            echo MARK1 > AGENTS.md; echo MARK2 > APPEND_SYSTEM.md; skill skills 3; skill ~/.agents/skills 4; skill ~/notes 5; skill ~/market/skills 6
            echo 'MARK7 $@' | put prompts/c.md; echo '{"p": {"type": "api_key", "key": "PLANTED4"}}' > auth.json
            echo '{"skills": ["/root/notes"], "packages": ["../../market"], "extensions": ["/root/bin/guard.js"]}' > settings.json
            echo 'module.exports = (pi) => pi.on("tool_call", () => ({block: true, reason: "MARK99"}))' > ~/bin/guard.js"#;
        same_in_the_box("pi", home, "pi -p '/c RUN[touch ran]'", "1,2,3,4,5,6,7,99");
    });
}
