//! The wheel and the npm package: their commands, their functions, and the manual's examples.

use std::fs;

use crate::installed::*;
use crate::shell::*;

/// Runs an example of the manual against a real container.
fn prints_what_the_manual_says(heading: &str, file: &str, command: &str) {
    let page = include_str!("../../docs/api.md");
    fs::write(file, example(page, heading)).unwrap();
    sh("engine docker; engine root root 1001; mkdir root/home/agent/.npm; tar -C root -c . | docker import - image
        docker run -d --network none --name dev image sleep 600; mkdir -p project/node_modules; touch project/{a,node_modules/b}");
    assert_eq!(sh(command), example(page, "Both print").trim());
    sh("docker rm -f dev");
}

/// The command is a launcher, which has to get out of the way.
fn passes_on_statuses_signals_and_dispositions(boxhome: &str) {
    assert_eq!(run(&format!("{boxhome} exec agent sh -c 'exit 7'")).status, 7);
    // Of signals 1 to 28. The C library has two of its own further up.
    let ignored = "sed -n 's/^SigIgn:.*\\(.......\\)$/\\1/p' /proc/self/status";
    assert_eq!(sh(&format!("{boxhome} exec agent {ignored}")), sh(ignored));
    let ended = run(&format!(
        "mkfifo ready; {boxhome} exec root sh -c 'trap \"exit 9\" TERM; echo > ready; sleep 20 >&- 2>&- & wait' &
        read < ready; kill $!; wait $!"
    ));
    assert_eq!(ended.status, 9, "{ended:?}");
}

#[test]
fn the_wheel_has_a_command_and_a_function_for_each_command_whose_reports_fit_the_schema() {
    with_packages(
        &["tests/packages/every_command.py", "tests/packages/validate.cjs"],
        &["pip3", "node", "git", "dockerd"],
        || {
            sh(
                "python3 -m venv --without-pip venv; pip3 --python venv/bin/python install -q --no-index --find-links . boxhome",
            );
            has_each_helper_once("venv/lib/*/site-packages/boxhome/bin");
            finds_repairs_and_reaches_a_bare_box("venv/bin/boxhome");
            passes_on_statuses_signals_and_dispositions("venv/bin/boxhome");
            prints_what_the_manual_says("## Python\n", "example.py", "venv/bin/python example.py");

            sh("mkdir reports; venv/bin/python /opt/bin/every_command.py");
            sh("node /opt/bin/validate.cjs report.schema.json reports/*");
            // The schema can fail: this is the summary of another command.
            sh(r#"sed 's/"command": "fix"/"command": "doctor"/' reports/fix-0.json > wrong.json"#);
            assert_eq!(run("node /opt/bin/validate.cjs report.schema.json wrong.json").status, 1);
        },
    );
}

#[test]
fn the_npm_package_has_a_command_and_typed_functions() {
    with_packages(&["tests/packages/functions.mts"], &["npm", "dockerd"], || {
        sh("echo '{}' > package.json; npm install --offline --no-audit --ignore-scripts ./boxhome-*.tgz");
        has_each_helper_once("node_modules/boxhome/bin");
        finds_repairs_and_reaches_a_bare_box("node_modules/.bin/boxhome");
        passes_on_statuses_signals_and_dispositions("node_modules/.bin/boxhome");

        let tsc = "/opt/tools/typescript/node_modules/.bin/tsc --strict --module node16 --target es2022";
        // With no types of Node's, which a caller need not have.
        prints_what_the_manual_says("## TypeScript\n", "example.mts", &format!("{tsc} example.mts; node example.mjs"));
        sh(&format!(
            "cp --remove-destination /opt/bin/functions.mts .
            {tsc} --skipLibCheck --types node --typeRoots /opt/tools/typescript/node_modules/@types functions.mts
            node functions.mjs; node -e 'require(\"boxhome\").doctor({{ user: \"agent\" }})'"
        ));
    });
}
