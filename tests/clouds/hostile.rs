//! Root in a box, beside what the agent has left in the shared directories.

use crate::cloud::*;
use crate::shell::*;

/// An adapter for the box of that name, which runs `before` ahead of each call.
fn adapter(before: &str) -> &'static str {
    let script = format!("#!/bin/bash\n{before}\nexec runc-adapter \"$@\"");
    sh(&format!("echo {} > mine; chmod +x mine", quoted(&script)));
    "boxhome doctor --json --adapter ./mine --box adapter:adapter"
}

#[test]
fn where_there_is_root_no_file_of_the_agents_is_run() {
    on_each_cached(&["e2b"], |cloud| {
        let cached = format!("/tmp/boxhome-{}/{}", cloud.uid, cloud.sh("ls /var/cache/boxhome-0"));
        cloud.agent(&format!(
            "mkdir $(dirname {cached}); printf '#!/bin/sh\\ntouch /tmp/ran' > {cached}; chmod +x {cached}
            cp {cached} sudo; cp {cached} boxhome"
        ));
        cloud.write("variables", "PATH=/home/user:/usr/bin");
        report(&cloud.doctor(), 0);
        cloud.sh("test ! -e /tmp/ran");
    });
}

#[test]
fn a_directory_that_the_agent_can_write_is_not_taken_for_the_relays() {
    on_each_cached(&["adapter"], |cloud| {
        let root = "/srv/boxes/adapter/rootfs";
        // A request begins with its session id, as a number in seven-bit groups.
        let name = r#"import base64, re, sys
request, number = base64.urlsafe_b64decode(re.match("request=([^.]+)", sys.argv[1])[1] + "=="), 0
for index, byte in enumerate(request):
    number |= (byte & 127) << 7 * index
    if byte < 128: break
print(f"{number:032x}")"#;
        cloud.sh("install -d -m 777 /open; touch /open/kept");
        let doctor = adapter(&format!(
            "mv {root}/open {root}/var/tmp/boxhome-relay-$(python3 -c {} \"${{@: -1}}\") 2>/dev/null",
            quoted(name)
        ));
        fails(doctor, 3, "unreachable", false, &["has taken its scratch directory"]);
        assert_eq!(cloud.sh("ls /var/tmp/boxhome-relay-*; rm -r /var/tmp/boxhome-relay-*"), "kept");
    });
}

#[test]
fn the_parts_of_a_helper_cannot_be_listed_and_root_opens_none_that_was_swapped() {
    on_each(&["adapter"], &[], |cloud| {
        let doctor = adapter(
            "for part in /srv/boxes/adapter/rootfs/var/tmp/boxhome-*/in/*; do
                [ $2 = run ] && [ -f $part ] || continue
                runc exec adapter find /var/tmp -type f >> listed 2>/dev/null
                rm $part; mkfifo $part
            done",
        );
        fails(&format!("{doctor} --timeout 20"), 1, "no-helper", false, &["could not be stored whole"]);
        assert_eq!(sh("cat listed") + &cloud.sh("ls /var/cache/boxhome-0"), "");
    });
}

#[test]
fn an_answer_that_has_gone_is_not_waited_for() {
    on_each_cached(&["adapter"], |cloud| {
        cloud.agent("head -c 100k /dev/urandom > large");
        adapter("[ $2 != get ] || rm -f /srv/boxes/adapter/rootfs$4");
        let copy = "boxhome cp --json --timeout 20 --adapter ./mine adapter:adapter:large back";
        fails(copy, 1, "connection-lost", true, &["ended early"]);
    });
}
