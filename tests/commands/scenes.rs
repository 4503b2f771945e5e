//! One piece of work for each command, with what must hold while it is unfinished and once it is done.

use crate::shell::*;

pub struct Scene {
    /// Makes the state before, in /home and /etc.
    pub prepare: &'static str,
    pub command: &'static str,
    /// What holds whenever and however the command ends.
    pub is_safe: &'static str,
    pub is_done: &'static str,
}

/// Makes ./src, and the functions that the scenes use. `codex` is a stand-in that fails.
pub fn set_stage() {
    sh(r#"mkdir -p src/{d,new/deep}; seq 9 > src/a; seq 99 > src/d/b; seq 60000 > src/d/large; touch src/new/deep/f
        ln -s a src/link; ln src/d/b src/new/same; chmod 775 src/new; find src -exec touch -h -d 2020-02-03 {} +
        mkdir accounts; cp /etc/{passwd,group,shadow} accounts; tar -C src -cf src.tar .; ln -s /bin/false /opt/bin/codex
        cat > /run/exports <<'SCRIPT'
H=/home/agent OWN=/home/agent/.local/state/boxhome SETTINGS=/home/agent/.codex/app-server-daemon/settings.json
none() { local found; found=$(find "$@"); test -z "$found"; }
shape() { find "$1" -mindepth 1 ! -type l -printf '%P %y %m %Ts\n' | sort; }
old_copy() { mkdir -p $H/w/d; echo old | tee $H/w/{a,d/b,d/large,extra,link} > /dev/null; chown agent $H/w/{a,d/*}; }
is_old_or_new() { for f in a d/b d/large; do [ "$(< $H/w/$f)" = old ] || cmp /srv/src/$f $H/w/$f; done; }
is_copy() { diff -rq --no-dereference -x "${3-}" /srv/src "$1"; none "$1" ! -user $2; test "$(shape /srv/src)" = "$(shape "$1" | grep -v ^extra)"; }
has_settings() { mkdir -p $OWN ${SETTINGS%/*}; echo "$1" > $SETTINGS; chown -R agent $H; }
consents() { printf 'version = 1\nenabled = true\nremote_control = true\n' > $OWN/codex.toml; chown agent $OWN/*; }
SCRIPT"#);
}

pub const DOCTOR_PROBES: Scene = Scene {
    prepare: "install -d -o agent $H/db; echo data > $H/db/f; chown agent $H/db/f",
    command: "boxhome doctor --user agent --sqlite $H/db",
    is_safe: "test $(< $H/db/f) = data; none $H ! -user agent",
    is_done: "true",
};

pub const FIX_HOME: Scene = Scene {
    prepare: r#"mkdir -p $H/{a/b,.ssh,policy}; cd $H; touch a/{f,b/g} .ssh/config policy/rules /home/key rootless
        chmod 666 .ssh/config; ln a/f a/b/twin; ln /home/key a/key; chown 100500 rootless
        echo agent:100000:65536 > /etc/subuid; echo 'protected = ["~/policy"]' > /etc/boxhome.toml"#,
    command: "boxhome fix --user agent",
    is_safe: "none /home/key $H/policy ! -user root; none $H/rootless ! -uid 100500",
    is_done: "none $H/{a,.ssh} ! -user agent ! -name key; none $H/.ssh/config -perm /077",
};

pub const CP_OVER_OLD: Scene = Scene {
    prepare: "old_copy",
    command: "boxhome cp --user agent --delete /srv/src/. $H/w",
    is_safe: "is_old_or_new; test -e $H/w/extra || cmp /srv/src/d/large $H/w/d/large",
    is_done: "is_copy $H/w agent",
};

pub const CP_WHERE_ONLY_ROOT_CAN: Scene = Scene {
    prepare: "mkdir /home/roots; echo old > /home/roots/a",
    command: "boxhome cp --user agent /srv/src/a /srv/src/new/deep /home/roots",
    is_safe: "[ \"$(< /home/roots/a)\" = old ] || cmp /srv/src/a /home/roots/a; none /home/roots -maxdepth 0 ! -user root",
    is_done: "cd /home/roots; cmp /srv/src/a a; test \"$(find . -mindepth 1 -printf '%P %u\\n' | sort | xargs)\" = 'a agent deep agent deep/f agent'",
};

pub const UNPACK_OVER_OLD: Scene = Scene {
    prepare: "old_copy",
    command: "boxhome unpack --user agent /srv/src.tar $H/w",
    is_safe: "is_old_or_new; test -e $H/w/extra",
    is_done: "chown agent $H/w/extra; is_copy $H/w agent extra",
};

pub const PACK_OVER_OLD: Scene = Scene {
    prepare: "mkdir /home/out; echo old > /home/out/a.tar",
    command: "boxhome pack /srv/src -o /home/out/a.tar",
    is_safe: "grep -qx old /home/out/a.tar || tar -C /srv/src -df /home/out/a.tar",
    is_done: "test $(tar -tf /home/out/a.tar | wc -l) = 9; none /home/out -mindepth 1 ! -name a.tar",
};

pub const INIT_NEW_IDS: Scene = Scene {
    prepare: "mkdir $H/a; touch $H/a/f $H/rootless; chown -R 1002:1002 $H; chown 100500 $H/rootless; echo agent:100000:65536 > /etc/subuid",
    command: "boxhome init --user agent --uid 1500 --gid 1600 -- touch /tmp/ran",
    is_safe: "grep -qE '^agent:x:(1002:1002|1500:1600)::' /etc/passwd; grep -qxE 'agent:x:(1002|1600):' /etc/group
        grep -q ^node: /etc/passwd; none $H/rootless ! -uid 100500; none /tmp -name ran ! -uid 1500",
    is_done: "grep -q ^agent:x:1500:1600: /etc/passwd; grep -q :1600: /etc/group; none $H/a ! -uid 1500 -o ! -gid 1600; test -e /tmp/ran",
};

pub const INIT_NEW_ACCOUNT: Scene = Scene {
    prepare: "echo 'user4321:$6$stale:1::::::' >> /etc/shadow",
    command: "env HOME=/home/far/away boxhome init --user 4321 --no-repair -- true",
    is_safe: "grep -q ^node: /etc/passwd; grep -q ^node: /etc/shadow
        if grep -q ^user4321:x /etc/passwd; then grep -q '^user4321:[*]' /etc/shadow; fi",
    is_done: "grep -q ^user4321: /etc/passwd; grep -q :4321: /etc/group; none /home -name '.boxhome*'
        test \"$(find /home/far -printf '%U %m\\n' | xargs)\" = '0 755 4321 755'",
};

pub const EXEC_BY_UID: Scene = Scene {
    prepare: "true",
    command: "boxhome exec 1002 touch /tmp/ran",
    is_safe: "none /tmp -name ran '(' ! -uid 1002 -o ! -gid 1002 ')'",
    is_done: "test -e /tmp/ran",
};

pub const DAEMON_ENABLE: Scene = Scene {
    prepare: r#"has_settings '{"other":7}'"#,
    command: "boxhome daemon enable codex --user agent --no-start --remote-control",
    is_safe: "grep -q other $SETTINGS; none $H ! -user agent; if grep -q true $SETTINGS; then test -e $OWN/codex.toml; fi",
    is_done: "grep -q 'remote_control = true' $OWN/codex.toml; grep -q 'Enabled\": true' $SETTINGS; none $H -name '.boxhome*'",
};

pub const DAEMON_DISABLE: Scene = Scene {
    prepare: r#"has_settings '{"other":7,"remoteControlEnabled":true}'; consents"#,
    command: "boxhome daemon disable codex --user agent",
    is_safe: "grep -q other $SETTINGS; none $H ! -user agent",
    is_done: "none $OWN -name codex.toml -o -name codex.withdrawn; grep -q 'Enabled\": false' $SETTINGS",
};

pub const DAEMON_RESTORE: Scene = Scene {
    prepare: r#"has_settings '{"other":7,"updater":{"autoUpdateEnabled":true}}'; consents"#,
    command: "boxhome daemon restore codex --user agent",
    is_safe: "grep -q other $SETTINGS; test -e $OWN/codex.toml",
    is_done: "grep -q 'daemon start. failed' $OWN/codex.failure; grep -q 'autoUpdateEnabled\": true' $SETTINGS",
};

pub const ALL: [Scene; 12] = [
    DOCTOR_PROBES,
    FIX_HOME,
    CP_OVER_OLD,
    CP_WHERE_ONLY_ROOT_CAN,
    UNPACK_OVER_OLD,
    PACK_OVER_OLD,
    INIT_NEW_IDS,
    INIT_NEW_ACCOUNT,
    EXEC_BY_UID,
    DAEMON_ENABLE,
    DAEMON_DISABLE,
    DAEMON_RESTORE,
];

impl Scene {
    /// The start of a script that leaves /home and /etc as the scene finds them, and tells what went wrong.
    pub fn opening(&self) -> String {
        format!(
            "set -eE -o pipefail; trap 'echo \"FAILED: $BASH_COMMAND\"; cat /tmp/said' ERR
            rm -rf /home/* /tmp/ran /etc/{{boxhome*,subuid}}; cp /srv/accounts/* /etc; install -d -o 1002 -g 1002 $H
            ({})",
            self.prepare
        )
    }

    /// Runs the command after `prefix`, and demands that it finishes. The stand-in for Codex never starts.
    pub fn finishing(&self, prefix: &str) -> String {
        let status = u8::from(self.command == DAEMON_RESTORE.command);
        let Self { command, is_safe, is_done, .. } = self;
        format!(
            "status=0; {prefix} {command} &> /tmp/said || status=$?; test $status = {status}; ({is_safe}); ({is_done})"
        )
    }
}
