//! Which step and which line a finding cites, however the image was built.

use std::fs;

use serde_json::{Value, json};

use crate::images::*;
use crate::layers::*;
use crate::shell::*;

/// The base, then these records. Those with a script have a layer.
fn built(records: &[(&str, Option<&str>)], settings: Value) {
    let records = [&[("ADD base /", Some(BASE))], records].concat();
    let layers: Vec<_> = records.iter().filter_map(|(_, script)| script.map(layer)).collect();
    let history = records.iter().map(|(text, script)| json!({ "created_by": text, "empty_layer": script.is_none() }));
    write_parts(&parts_with_history(&layers, with_usual(settings), history.collect()));
}

fn line_in(text: &str) -> Value {
    fs::write("Containerfile", text).unwrap();
    audit("--containerfile Containerfile", 1).finding("wrong-owner", "/sandbox/go").0["step"]["line"].clone()
}

#[test]
fn a_containerfile_gives_the_line_however_it_was_saved() {
    in_box(|| {
        image(&[GO_AS_ROOT, "put later"]);
        let file =
            "FROM a AS other\nRUN step-2\n\nFROM base AS First\n# why\nrun \\\n  step-2\nFROM first\nRUN step-3\n";
        assert_eq!(line_in(file), 6);
        assert_eq!(line_in(&format!("\u{feff}{}", file.replace('\n', " \r\n"))), 6);
        assert!(
            run("boxhome audit image.tar -f Containerfile").out.contains("from: step 2, Containerfile:6: RUN step-2")
        );
        assert_eq!(line_in("# The fault is the base image's.\nFROM base\nRUN step-3\n"), 2);
        assert_eq!(line_in("FROM base\nRUN something else\n"), json!(null));
        sh("echo NONSENSE > Containerfile");
        audit("--containerfile Containerfile", 2).failed_with("usage", &["Containerfile", "line 1"]);
    });
}

#[test]
fn each_way_to_write_a_command_is_found_in_buildkits_record() {
    in_box(|| {
        for (written, recorded) in [
            ("RUN <<EOF\nset -e\n# the tool\ngo install .\nEOF", "RUN /bin/sh -c set -e\n# the tool\ngo install .\n"),
            ("RUN <<EOF\n#!/bin/bash\ngo install .\nEOF", "RUN /bin/sh -c #!/bin/bash\ngo install .\n"),
            ("RUN bash <<-'EOF'\n\tgo install .\n\tEOF", "RUN /bin/sh -c bash <<-'EOF'\n\tgo install .\n\tEOF"),
            ("RUN cat <<A > a && cat << B\nFROM é\nA\nb\nB", "RUN /bin/sh -c cat <<A > a && cat << B\nFROM é\nA\nb\nB"),
            ("RUN <<A cat && <<B cat\na\nA\nb\nB", "RUN /bin/sh -c <<A cat && <<B cat\na\nA\nb\nB"),
            ("RUN cat <<< $((1 << 2))", "RUN /bin/bash -c cat <<< $((1 << 2))"),
            ("RUN cd /src \\\n  # the tool\n  && go install .", "RUN |1 A=b /bin/sh -c cd /src   && go install ."),
            ("RUN --mount=type=cache,target=/c go install .", "RUN /bin/bash -o pipefail -c go install ."),
            (r#"RUN ["go", "install", "."]"#, "RUN go install ."),
            ("COPY --from=tools /go $HOME/go", "COPY /go /sandbox/go"),
        ] {
            built(&[("WORKDIR /src", None), (&format!("{recorded} # buildkit"), Some(GO_AS_ROOT))], json!({}));
            let file =
                format!("FROM go AS tools\nRUN cat <<END\nx\nEND\nFROM base\nWORKDIR /src\n{written}\nUSER sandbox\n");
            assert_eq!([line_in(&file), line_in(&file.replace('\n', "\r\n"))], [7, 7], "{written}");
        }
    });
}

#[test]
fn stages_on_stages_are_not_multiplied() {
    in_box(|| {
        image(&[GO_AS_ROOT]);
        let long = format!("RUN {}\n", "x".repeat(990)).repeat(990);
        let file = format!("FROM base AS a\nRUN step-2\n{long}{}", "FROM a\n".repeat(1000));
        fs::write("Containerfile", file).unwrap();
        let report = report("ulimit -d 200000; boxhome audit --json image.tar -f Containerfile", 1);
        assert_eq!(report.finding("wrong-owner", "/sandbox/go").0["step"]["line"], 2);
    });
}

#[test]
fn a_variable_is_blamed_on_the_step_that_set_it() {
    in_box(|| {
        let settings = json!({ "Env": ["HOME=/root", "PATH=/root/x:/other/go/bin:/bin"] });
        let records = ["ENV HOME=/root", "ENV PATH=/other/go/bin:/bin", "ENV PATH=/root/x:/other/go/bin:/bin"];
        built(&records.map(|record| (record, None)), settings);
        let report = audit("", 1);
        report.finding("home-mismatch", "/root").cites(2);
        report.finding("implicit-home", "/other/go/bin").cites(3);
    });
}

#[test]
fn a_volume_that_the_runtime_makes_is_cited_and_is_created_by_the_remedy() {
    in_box(|| {
        built(
            &[("VOLUME [/data /sandbox/go/pkg]", None)],
            json!({ "Volumes": { "/data": {}, "/sandbox/go/pkg": {} } }),
        );
        let report = audit("", 1);
        let found = report.only_error("wrong-owner", "/sandbox/go").cites(2).says(&["before `VOLUME`"]);
        assert_eq!(found.lines()[1], "RUN mkdir -p /sandbox/go/pkg && chown -hR 998:998 /sandbox/go");
    });
}

#[test]
fn a_step_whose_work_podman_put_in_a_later_layer_is_still_cited() {
    in_box_with(&["podman", "busybox"], || {
        image(&[
            r#"mkdir bin; cp /bin/busybox bin/sh; cp bin/sh bin/mkdir; put etc/boxhome.toml 'writable = ["/work"]'"#,
        ]);
        let file =
            "FROM localhost/image\nUSER root\nRUN mkdir /a\nWORKDIR /work\nRUN mkdir /sandbox/go\nUSER sandbox\n";
        fs::write("Containerfile", file).unwrap();
        sh("mount -t tmpfs engines /var/lib; engine podman; podman load -q -i image.tar; mkdir none");
        for layers in [true, false] {
            sh(&format!("podman build --network none --layers={layers} -t built -f Containerfile none"));
            let report = report("boxhome audit --json podman:built -f Containerfile", 1);
            let [work, go] = ["/work", "/sandbox/go"].map(|blocker| report.finding("wrong-owner", blocker));
            work.says(&["Containerfile:4: WORKDIR /work"]);
            let message = go.says(&["Containerfile:5: RUN mkdir /sandbox/go"]).0["message"].as_str().unwrap();
            assert_eq!(message.contains("or one from step 4 on"), !layers, "{message}");
        }
    });
}
