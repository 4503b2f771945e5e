//! Neither `fix`, `init` nor a remedy gives the user something that root later runs or obeys.

use crate::shell::*;
use crate::trees::*;

/// `fix` must refuse the path, and `doctor` must offer no command for it. `prefix` may set variables.
#[track_caller]
fn is_kept_for_root(prefix: &str, path: &str) {
    let before = stamps(path);
    report(&format!("{prefix} {FIX} {path}"), 2).failed_with("refused", &["root runs or obeys"]);
    for finding in report(&format!("{prefix} {DOCTOR} {path}"), 1).findings() {
        Finding(finding).has_no_command();
        assert!(!finding["remedy"]["text"].as_str().unwrap().contains("boxhome fix"), "{finding:#}");
    }
    assert_eq!(stamps(path), before);
}

#[test]
fn roots_own_settings_and_the_systems_libraries_are_refused() {
    in_box(|| {
        sh("chmod 755 /root; touch /root/.bashrc
            mkdir -p /root/{.ssh,bin,project} /usr/local/{etc/tool,lib/node_modules,share/npm-global} /var/lib/dpkg");
        for path in ["/root/.bashrc", "/root/.ssh", "/root/bin", "/usr/local/etc/tool", "/usr/local/lib/node_modules"] {
            is_kept_for_root("", path);
        }
        is_kept_for_root("", "/var/lib/dpkg");
        for path in ["/root/project", "/usr/local/share/npm-global"] {
            is_found_and_cured(&format!("{DOCTOR} {path}"), "wrong-owner", path);
        }
    });
}

#[test]
fn what_root_reaches_through_path_a_symlink_or_the_library_path_is_refused() {
    in_box(|| {
        sh("mkdir -p /opt/{tool/{bin,cache},later,node/bin,libs/lib} /srv/{login,dotfiles,bound}
            mkdir -p /etc/{profile.d,ld.so.conf.d}; touch /opt/node/bin/node /srv/login/env.sh /srv/dotfiles/bashrc
            ln -s /opt/node/bin/node /opt/bin/node; ln -s /srv/login/env.sh /etc/profile.d/env.sh
            ln -s /srv/dotfiles/bashrc /root/.bashrc; mount --bind /etc/profile.d /srv/bound
            printf '# Libraries\\r\\n /opt/libs/lib \\r\\n' > /etc/ld.so.conf.d/libs.conf");
        // `doctor` looks as the user, so only `fix` sees the symlinks of a closed /root.
        report(&format!("{FIX} /srv/dotfiles"), 2).failed_with("refused", &["/root/.bashrc"]);
        sh("chmod 755 /root");
        let on_path = "PATH=$PATH:/opt/tool/bin:/opt/later/bin";
        for path in ["/opt/tool", "/opt/tool/bin", "/opt/later"] {
            is_kept_for_root(on_path, path);
        }
        for path in ["/opt/node", "/opt/node/bin/node", "/opt/libs", "/srv/login", "/srv/dotfiles", "/srv/bound"] {
            is_kept_for_root("", path);
        }
        is_found_and_cured(&format!("{on_path} {DOCTOR} /opt/tool/cache"), "wrong-owner", "/opt/tool/cache");
    });
}

#[test]
fn the_home_and_a_project_are_repaired_although_their_tools_are_on_path() {
    in_box(|| {
        sh("mkdir -p $H/.local/bin /srv/app/.venv/bin /srv/checkout/{.git,bin}");
        let on_path = "PATH=$PATH:$H/.local/bin:/srv/app/.venv/bin:/srv/checkout/bin";
        report(&format!("{on_path} {FIX} $H /srv/app /srv/checkout"), 0);
        assert_eq!(["~/.local/bin", "/srv/app/.venv/bin", "/srv/checkout/bin"].map(owner), [AGENT; 3]);
    });
}

#[test]
fn a_project_is_made_and_repaired_although_its_tools_are_on_path() {
    in_box_with(&["busybox"], || {
        cached_chroot();
        let tools = "/workspace/node_modules/.bin:/usr/src/app/.venv/bin";
        sh(&format!("mkdir src; touch src/f; sed -i s,PATH=,PATH={tools}:, /opt/bin/enter"));
        for project in ["/workspace", "/usr/src/app"] {
            for command in ["push .", "cp ."] {
                sh(&format!("rm -rf box{project}; cd src; boxhome {command} cmd:box:{project} --rsh enter"));
                assert_eq!(sh(&format!("stat -c %u box{project} box{project}/f | uniq")), BOX_AGENT.to_string());
            }
        }

        sh(
            "mkdir -p /srv/app/node_modules/{.bin,tool}; cd /srv/app/node_modules; touch tool/cli; ln -s ../tool/cli .bin/tool",
        );
        report(&format!("PATH=$PATH:/srv/app/node_modules/.bin {FIX} /srv/app"), 0);
        assert_eq!(owner("/srv/app/node_modules/tool/cli"), AGENT);
    });
}

#[test]
fn a_contract_or_a_variable_that_names_such_a_path_does_not_stop_the_rest_of_a_boot() {
    in_box(|| {
        sh(
            "mkdir -p /opt/tool/bin /usr/local/lib/empty $H/stray; echo 'writable = [\"/opt/tool\"]' > /etc/boxhome.toml",
        );
        let variables = "PATH=$PATH:/opt/tool/bin CODEX_HOME=/usr/local/lib/empty";
        sh(&format!("{variables} boxhome init --user agent -- true"));
        assert_eq!(["/opt/tool", "/opt/tool/bin", "/usr/local/lib/empty", "~/stray"].map(owner), [0, 0, 0, AGENT]);
        let done = report(&format!("{variables} {FIX}"), 1);
        done.finding("skipped-path", "/opt/tool").says(&["root runs or obeys /opt/tool/bin"]);
    });
}

#[test]
fn no_such_directory_is_made_for_the_user() {
    in_box(|| {
        sh("chmod 755 /root; mkdir -p /var/spool /opt/tool");
        for path in ["/root/.ssh", "/var/spool/cron", "/usr/local/sbin", "/opt/tool/bin"] {
            let found = report(&format!("PATH=$PATH:/opt/tool/bin {DOCTOR} {path}"), 1);
            Finding(&found.findings()[0]).has_no_command();
        }
        let booted = run("HOME=/var/spool/cron boxhome init --user 4321 -- true");
        assert!(booted.status == 0 && booted.err.contains("root runs or obeys"), "{booted:?}");
        sh("test ! -e /var/spool/cron");
    });
}

#[test]
fn no_remedy_opens_such_a_file_by_its_acl_or_its_flags() {
    in_box_with(&["setfacl", "chattr"], || {
        sh("mkdir -p /usr/local/etc; cd /usr/local/etc; touch masked; setfacl -m u:agent:rw masked; chmod g-w masked
            install -o agent /dev/null frozen; chattr +i frozen");
        for (path, code) in [("/usr/local/etc/masked", "acl-denies"), ("/usr/local/etc/frozen", "immutable")] {
            report(&format!("{DOCTOR} {path}"), 1).only_error(code, path).has_no_command().says(&["root runs"]);
        }
    });
}

#[test]
fn why_offers_no_command_for_a_tool_on_path() {
    in_box(|| {
        sh("mkdir -p /opt/tool/bin");
        let why = "PATH=$PATH:/opt/tool/bin boxhome why --json --user agent -- touch /opt/tool/bin/new";
        report(why, 1).only_error("wrong-owner", "/opt/tool/bin").has_no_command().says(&["not for agent to own"]);
    });
}
