//! People run remedies unread, so the agent must not be able to steer one.

use crate::shell::*;

/// Runs every remedy command of a failing check.
fn follow_blindly(check: &str) {
    let found = report(check, 1);
    for finding in found.findings().iter().filter(|finding| !finding["remedy"]["command"].is_null()) {
        run(&Finding(finding).command());
    }
}

#[test]
fn no_remedy_chowns_where_a_symlink_a_variable_or_a_pointer_leads() {
    in_box(|| {
        sh("mkdir -p /srv/secret/sub; touch /srv/secret/HEAD");
        let moved = report(&format!("CODEX_HOME=/srv/secret {DOCTOR} --profile codex"), 1);
        moved.only_error("wrong-owner", "/srv/secret").has_no_command().says(&["CODEX_HOME"]);
        agent("ln -s /srv/secret .codex; mkdir w; echo 'gitdir: /srv/secret' > w/.git");
        for operand in ["", "$H/.codex", "--sqlite $H/.codex", "$H/w"] {
            report(&format!("{DOCTOR} {operand}"), 1).only_error("wrong-owner", "/srv/secret").has_no_command();
        }
    });
}

#[test]
fn the_remedy_for_a_volume_takes_only_what_fix_would() {
    in_box(|| {
        sh("mkdir /srv/v $H/.codex; install -m 666 -o node /dev/null /srv/v/hosts; mount --bind /srv/v $H/.codex");
        is_found_and_cured(DOCTOR, "wrong-owner", "~/.codex");
        assert_eq!(owner("/srv/v/hosts"), NODE);
        sh("chmod 644 /srv/v/hosts");
        report(DOCTOR, 1).only_error("wrong-owner", "~/.codex/hosts").has_no_command().says(&["--from-owner 1000"]);
        report(&format!("{DOCTOR} $H/.codex"), 1).only_error("wrong-owner", "~/.codex/hosts").has_no_command();
    });
}

#[test]
fn no_remedy_chowns_a_mount_that_the_user_could_have_moved() {
    in_box(|| {
        agent("mkdir -p .config/opencode");
        sh("mkdir /srv/host; touch /srv/host/f; mount --bind /srv/host $H/.config/opencode");
        report(DOCTOR, 1).only_error("wrong-owner", "~/.config/opencode").has_no_command();
    });
}

#[test]
fn many_findings_are_not_folded_into_a_remedy_above_their_trees() {
    in_box(|| {
        sh("cd /srv; install -d -o agent app/{a,b} db; touch app/secret app/{a,b}/{1..12}
            printf 'writable = [\"/srv/app/a\", \"/srv/app/b\"]\\nsqlite = [\"/srv/db\"]' > /etc/boxhome.toml");
        agent("for n in {1..12}; do for at in a b; do ln -s /srv/app/$at/$n /srv/db/$n$at.db; done; done");
        follow_blindly(DOCTOR);
        assert_eq!(["/srv/app", "/srv/app/secret", "/srv/app/a/1"].map(owner), [0, 0, AGENT]);
    });
}

#[test]
fn a_git_pointer_aims_no_command_at_a_flag_or_a_mount() {
    in_box_with(&["chattr"], || {
        sh(
            "mkdir -p /srv/audit /srv/host/secret $H/data; chattr +a /srv/audit; chmod 777 /srv/host; mount --bind /srv/host $H/data",
        );
        agent("mkdir p g; touch g/HEAD; echo 'gitdir: ../g' > p/.git");
        for (target, code) in [("/srv/audit", "immutable"), ("/home/agent/data/secret", "wrong-owner")] {
            agent(&format!("echo {target} > g/commondir"));
            report(&format!("{DOCTOR} $H/p"), 1).only_error(code, target).has_no_command();
        }
    });
}

#[test]
fn an_unprintable_name_does_not_widen_a_remedy_to_the_hosts_files() {
    in_box(|| {
        sh("mkdir /srv/ws; mount -t tmpfs -o mode=777 t /srv/ws; install -m 666 -o node /dev/null /srv/ws/hosts
            echo 'writable = [\"/srv/ws\"]' > /etc/boxhome.toml");
        agent(r"mkdir -m 0 /srv/ws/$'\x01'");
        follow_blindly(&format!("{DOCTOR} --fail-on warning"));
        assert_eq!(owner("/srv/ws/hosts"), NODE);
    });
}

#[test]
fn a_remedy_skips_what_the_check_excluded_or_the_contract_protects() {
    in_box(|| {
        sh("mkdir -p $H/.cache/{keep,also,policy}; echo 'protected = [\"~/.cache/policy\"]' > /srv/c.toml");
        follow_blindly(&format!("{DOCTOR} --profile go --exclude .cache/keep --exclude /.cache/also/"));
        assert_eq!(["~/.cache", "~/.cache/keep", "~/.cache/also"].map(owner), [AGENT, 0, 0]);
        sh("chown root $H $H/.cache/policy");
        follow_blindly(&format!("{DOCTOR} --config /srv/c.toml"));
        assert_eq!(["~", "~/.cache/policy"].map(owner), [AGENT, 0]);
    });
}

#[test]
fn sudo_is_not_put_before_a_boxhome_that_the_user_can_change() {
    in_box(|| {
        sh("mkdir $H/.codex");
        let check = as_agent("cp /opt/bin/boxhome .; ./boxhome doctor --json");
        report(&check, 1).only_error("wrong-owner", "~/.codex").has_no_command().says(&["/usr/local/bin"]);
        sh("cp /opt/bin/boxhome /usr/local/bin");
        assert!(
            report(&check, 1).only_error("wrong-owner", "~/.codex").command().starts_with("'sudo' 'boxhome' 'fix'")
        );
    });
}

#[test]
fn no_remedy_takes_the_files_of_the_hosts_user_from_deep_in_a_mount() {
    in_box(|| {
        sh("mkdir -p /srv/host/{src,build} /run/workspace; touch /srv/host/build/notes
            chown node /srv/host /srv/host/{src,build/notes}; mount --bind /srv/host /run/workspace");
        let found = report(&format!("{DOCTOR} /run/workspace/src"), 1);
        found.only_error("wrong-owner", "/run/workspace/src").has_no_command().says(&["host's user"]);
        follow_blindly(&format!("{DOCTOR} /run/workspace/build"));
        assert_eq!(["/srv/host/build", "/srv/host/build/notes"].map(owner), [AGENT, NODE]);
    });
}
