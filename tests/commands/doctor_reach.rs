//! Tools that the user cannot run. Each is also run, to show that it really fails.

use crate::shell::*;

const CHECK: &str = "as-agent env PATH=/usr/local/bin:$PATH boxhome doctor --json";

#[test]
fn a_tool_is_followed_through_symlinks_scripts_and_its_loader() {
    in_box(|| {
        assert_eq!(report(CHECK, 0).all(), [""; 0]);
        sh(r#"cd /usr/local/bin; script() { printf '%b\n' "$2" > $1; chmod +x $1; }
            mkdir -m 700 /srv/closed; cp /bin/true /root/tool; cp /bin/sh /srv/closed/sh
            ln -s /root/tool linked; script via-env '#!/usr/bin/env -S A=b linked -x'
            script closed '#!/srv/closed/sh'; script gone '#!/opt/gone/python'; script nested '#!/usr/local/bin/gone'
            script lost '#!/usr/bin/env lost-runtime'; script windows '#!/bin/sh\r'; ln -s /opt/nothing dangling
            sed 's|/ld-linux|/no-linux|' /bin/true > foreign; chmod +x foreign
            script fine '#!/usr/bin/env sh'; ln -s /root/tool true"#);
        for tool in ["linked", "via-env", "closed", "gone", "nested", "lost", "windows", "foreign"] {
            assert_ne!(run(&format!("as-agent env PATH=/usr/local/bin:$PATH {tool}")).status, 0, "{tool}");
        }
        let found = report(CHECK, 1);
        assert_eq!((found.errors().len(), found.all().len()), (6, 7), "{:?}", found.all());
        let tool = |blocker| found.finding("unreachable-tool", blocker);
        tool("/root").has("path", "/usr/local/bin/linked").says(&["/root/tool", "1 other program"]);
        tool("/srv/closed").has("path", "/usr/local/bin/closed");
        tool("/opt/gone/python").says(&["does not exist", "1 other program"]);
        tool("/usr/local/bin/lost").says(&["lost-runtime", "PATH"]);
        tool("/usr/local/bin/windows").says(&["ends in CR"]);
        tool("/opt/nothing").has("severity", "warning");
        assert!(found.errors().iter().any(|error| error.contains("/no-linux")));
    });
}

#[test]
fn a_symlink_among_the_distributions_programs_is_followed_if_it_leaves_them() {
    in_box(|| {
        sh("mkdir -p /etc/bin /etc/alternatives; cd /etc/bin; ln -s /etc/alternatives/{chosen,absent} .
            ln -s /root/chosen /etc/alternatives; ln -s ../../root/climbs .; ln -s /usr/lib/uninstalled .");
        let found = report(&format!("PATH=$PATH:/etc/bin {DOCTOR}"), 1);
        assert_eq!(found.all(), ["unreachable-tool /root"]);
        found.finding("unreachable-tool", "/root").says(&["/etc/bin/chosen, or 1 other program"]);
    });
}

#[test]
fn recorded_paths_are_followed() {
    in_box(|| {
        sh("mkdir -p /root/py/bin /root/browsers /srv/app/.venv/bin; cp /bin/true /root/py/bin/python3; cd /srv/app/.venv
            ln -s /root/py/bin/python3 bin/python; echo 'home = /root/py/bin' > pyvenv.cfg; chown -hR agent: /srv/app");
        let in_project = format!("cd /srv/app; {CHECK}");
        report(&in_project, 1).only_error("unreachable-tool", "/root").says(&["virtual environment"]);
        agent("cp --remove-destination /bin/true /srv/app/.venv/bin/python");
        report(&in_project, 1).only_error("unreachable-tool", "/root").says(&["pyvenv.cfg needs /root/py/bin"]);
        // The host's own virtual environment is an error only where it is in use.
        agent("ln -sf /opt/homebrew/python3 /srv/app/.venv/bin/python");
        assert_eq!(report(&in_project, 0).all(), ["unreachable-tool /opt/homebrew/python3"]);
        report(&format!("VIRTUAL_ENV=/srv/app/.venv {CHECK}"), 1)
            .only_error("unreachable-tool", "/opt/homebrew/python3");

        report(&format!("PLAYWRIGHT_BROWSERS_PATH=/root/browsers {CHECK}"), 1).only_error("unreachable-tool", "/root");
        assert_eq!(report(&format!("PATH=$PATH:/root/.local/bin; {CHECK}"), 0).all(), ["unreachable-tool /root"]);

        let plugins_in = |home: &str| {
            let list = format!(r#"{{"plugins": {{"a@m": [{{"installPath": "{home}/.claude/plugins/cache/a"}}]}}}}"#);
            agent(&format!("mkdir -p .claude/plugins/cache/a; echo '{list}' > .claude/plugins/installed_plugins.json"));
        };
        plugins_in(HOME);
        assert_eq!(report(&format!("TMPDIR=$H {CHECK}"), 0).all(), [""; 0]);
        plugins_in("/root");
        report(CHECK, 1).only_error("unreachable-tool", "/root").says(&["plugin"]);
        plugins_in("/Users/dev");
        report(CHECK, 0).finding("home-mismatch", "/Users/dev").has_no_command().says(&["another home, /Users/dev"]);
    });
}
