//! One remedy for all that root has left in a tree.

use crate::shell::*;

/// Runs the remedy of the first finding once, after which the script must work.
fn one_remedy_cures(script: &str) -> String {
    let why = format!("cd /srv/app; boxhome why --user agent --report /tmp/why.json -- sh -ec {}", quoted(script));
    assert_ne!(run(&why).status, 0);
    let found = Report(serde_json::from_str(&sh("cat /tmp/why.json")).unwrap());
    let command = Finding(&found.findings()[0]).command();
    sh(&command);
    sh(&why);
    command
}

#[test]
fn one_remedy_cures_a_volume_of_dependencies_or_roots_git_objects() {
    in_box(|| {
        sh("mkdir -p /srv/app/{node_modules,.git/{hooks,objects}} /srv/volume/{a,b}; touch /srv/app/.git/config
            chown -R agent: /srv/app; mount --bind /srv/volume /srv/app/node_modules");
        let install = "touch node_modules/a/x; touch node_modules/b/x";
        assert!(one_remedy_cures(install).ends_with("'/srv/app/node_modules'"));
        sh("chown -R root /srv/volume/*");
        assert!(one_remedy_cures(install).ends_with("'/srv/app/node_modules'"));

        sh("cd /srv/app/.git; mkdir objects/{aa,bb} logs; install -d -o node objects/cc");
        one_remedy_cures("touch .git/objects/aa/x; touch .git/objects/bb/x; touch .git/logs/x");
        assert_eq!(owner("/srv/app/.git/objects/cc"), NODE);
        // A hook of root's may be a guard, so it stays root's.
        sh("cd /srv/app/.git; mkdir objects/{dd,ee}; touch hooks/pre-push");
        one_remedy_cures("touch .git/objects/dd/x; touch .git/objects/ee/x");
        assert_eq!(owner("/srv/app/.git/hooks/pre-push"), 0);
    });
}
