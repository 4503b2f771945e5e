//! The archive for a prefix, with its man pages, completions and schemas.

use crate::installed::*;
use crate::shell::*;

#[test]
fn the_archive_installs_a_working_boxhome_with_its_manual_and_completions() {
    with_packages(&[], &["man", "zsh"], || {
        assert_eq!(sh("sha256sum --check SHA256SUMS | grep -c 'whl: OK'"), sh("ls *.whl | wc -l"));
        install_as_under("An archive");
        has_each_helper_once("/usr/local/bin");
        finds_repairs_and_reaches_a_bare_box("/usr/local/bin/boxhome");

        let page = |name: &str| sh(&format!("MANWIDTH=160 man -M /usr/local/share/man {name}"));
        assert!(page("boxhome").contains("boxhome-teleport(1)"));
        assert!(page("boxhome-daemon-enable").contains("--remote-control"));
        let fix = page("boxhome-fix");
        assert!(fix.contains("--from-owner") && fix.contains("--dry-run            show what would change\n"), "{fix}");

        let completed = sh("source /usr/local/share/bash-completion/completions/boxhome
            COMP_WORDS=(boxhome fix --fro) COMP_CWORD=2; _boxhome boxhome --fro fix; echo ${COMPREPLY[@]}");
        assert_eq!(completed, "--from-owner");
        let boxes = sh("source /usr/local/share/bash-completion/completions/boxhome
            PATH=/usr/local/bin:$PATH; mkdir work; cd work
            boxhome push -q . cmd:bare:work --rsh enter
            set +e; COMP_LINE='boxhome handback cmd:b' COMP_POINT=22
            COMP_WORDS=(boxhome handback cmd : b) COMP_CWORD=4; _boxhome_with_boxes boxhome b :; echo ${COMPREPLY[@]}");
        assert_eq!(boxes, "bare");
        sh("cd /usr/local/share; zsh -n zsh/site-functions/_boxhome; grep -q from-owner fish/*/boxhome.fish
            grep -q '^zstd-sys v' doc/boxhome/THIRD-PARTY-NOTICES");
    });
}

#[test]
fn the_contracts_schema_and_the_parser_agree() {
    with_packages(&["tests/packages/validate.cjs"], &["node"], || {
        install_as_under("An archive");
        let manual = example(include_str!("../../docs/contract.md"), "## boxhome.toml");
        let good = [manual, include_str!("../fixtures/contract-v1.toml"), "", "user = 1002"];
        let bad = [
            "writeable = []",
            "writable = '/a'",
            "profiles = [1]",
            "daemons = ['git']",
            "version = 2",
            "ignore = [{ path = '/a' }]",
            "ignore = [{ code = 'wrong' }]",
        ];
        let cases = [&good.map(|text| (text, true))[..], &bad.map(|text| (text, false))].concat();
        for (index, (text, is_good)) in cases.iter().enumerate() {
            let table: toml::Table = text.parse().unwrap();
            std::fs::write(format!("case-{index:02}.json"), serde_json::to_vec(&table).unwrap()).unwrap();
            std::fs::write("contract.toml", text).unwrap();
            let ran = run("/usr/local/bin/boxhome doctor --json --config contract.toml --user agent $H");
            assert_eq!(!ran.out.contains("\"bad-contract\""), *is_good, "{text}\n{ran:?}");
        }
        let verdicts = run("node /opt/bin/validate.cjs contract.schema.json case-*").out;
        let verdicts: Vec<_> = verdicts.lines().map(|line| line.ends_with(": valid")).collect();
        assert_eq!(verdicts, cases.iter().map(|case| case.1).collect::<Vec<_>>());
    });
}

#[test]
#[ignore = "scripts/release runs it"]
fn the_arm64_binary_works_under_qemu_and_reaches_a_box_of_the_other_architecture() {
    with_packages(&[], &["qemu-aarch64"], || {
        sh("tar -C /usr/local --strip-components=1 -xf boxhome-*-linux-aarch64.tar.gz; mkdir $H/.codex");
        // Without binfmt_misc it cannot start itself again, so the agent asks for its own check.
        let boxhome = "qemu-aarch64 /usr/local/bin/boxhome";
        let doctor = as_agent(&format!("{boxhome} doctor --json"));
        report(&doctor, 1).only_error("wrong-owner", "~/.codex");
        assert_eq!(report(&format!("{boxhome} fix --json --user agent"), 0).count("changed"), 1);
        report(&doctor, 0);
        assert_eq!(sh(&format!("{boxhome} exec agent id -u")), "1002");
        sh(&format!(
            "mkdir in; seq 99999 > in/f; {boxhome} pack in -o a.tar.zst; {boxhome} unpack a.tar.zst out; cmp {{in,out}}/f"
        ));
        reaches_a_bare_box(boxhome);
    });
}
