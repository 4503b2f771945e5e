//! What healthy programs are refused all the time.

use crate::shell::*;
use crate::tracing::*;

#[test]
fn searches_probes_and_other_ways_are_shown_only_with_all() {
    in_box_with(&["git"], || {
        sh("cd $H; mkdir -m 700 /srv/closed; mkdir -p /srv/{lib,cache} ro; touch /srv/lib/{module.py,true} bound
            mount -t tmpfs -o ro t ro; chown agent bound; mount --bind bound bound");
        agent(
            "git init -q repo; cd repo; touch a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm a",
        );
        sh("mount --bind -o ro $H/repo/.git $H/repo/.git");
        for script in [
            "PATH=/root/bin:/srv/lib:$PATH; env true; sh -c /bin/true; cat /dev/null".into(),
            "LD_LIBRARY_PATH=/srv/closed /bin/true".into(),
            "cat /proc/1/environ || true; echo > /sys/kernel/x || true".into(),
            "test -w /etc || true; /usr/bin/test -w /usr || true".into(),
            "mkdir /srv/app 2> /dev/null || { mkdir app; rmdir app; }".into(),
            "cp -a /etc/passwd copy; mv copy /tmp".into(),
            "git clone -q repo /tmp/clone-$$; rm -r /tmp/clone-$$ < /dev/null".into(),
            "touch repo/a; git -C repo status".into(),
            "mkdir -p shut; chmod 555 shut; touch shut/x || { chmod 755 shut; touch shut/x; }; rm -r shut".into(),
            "PYTHONPATH=/srv/lib python3 -c 'import module'".into(),
            python("tried(open, '/srv/cache/state', 'w') or open('state', 'w')"),
            python("open('new', 'w'); tried(os.rename, 'new', 'bound'); open('bound', 'w')"),
            python("for top in ('/tmp/a', '/home/agent/a'): os.makedirs(top); os.removedirs(top)"),
            "cp /bin/bash own-sh; ./own-sh -c 'cp -f /bin/true own-sh; true'".into(),
            python("tried(open, '/etc/shadow'); tried(os.listdir, '/root')"),
        ] {
            let found = is_quiet(&script);
            assert!(found.count("harmless") > 0 && found.count("harmless") == found.count("refusals"), "{script}");
            let all = reported(&as_agent(&format!("{WHY} --all -- bash -ec {}", quoted(&script))), 0);
            assert!(all.errors().is_empty() && !all.all().is_empty(), "{script}\n{:#}", all.0);
        }
        is_quiet(&python("tried(os.unlink, 'ro/missing')"));
    });
}

#[test]
fn a_failure_of_another_kind_is_not_blamed_on_a_probe() {
    in_box(|| {
        for script in [
            "test -e /root/x; echo 'no such option' >&2; exit 3".into(),
            python(
                "os.access('/usr', os.W_OK); [os.stat('/') for _ in range(100)]; print('no', file=os.sys.stderr); exit(3)",
            ),
        ] {
            assert_eq!(why(&script, 3).all(), [""; 0], "{script}");
        }
        let missing = reported(&as_agent(&format!("PATH=/root/bin:$PATH {WHY} -- no-such-program")), 127);
        assert_eq!(missing.all(), [""; 0]);
    });
}

#[test]
fn a_silent_loss_is_an_error_at_home_and_a_warning_in_the_system() {
    in_box(|| {
        sh("mkdir $H/state");
        let script = python("tried(open, 'state/log', 'w'); tried(os.mkdir, '/etc/tool')");
        let found = why(&script, 0);
        found.only_error("wrong-owner", "~/state");
        found.finding("wrong-owner", "/etc").has("severity", "warning");
        let failed = report(&as_agent(&format!("boxhome why --json --fail-on error -- {script}")), 1);
        assert_eq!(failed.count("status"), 0);
        report(&as_agent("boxhome why --json --fail-on warning -- true"), 0);
    });
}
