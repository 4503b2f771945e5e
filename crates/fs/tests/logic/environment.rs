//! How variables and relative paths become absolute paths.

use boxhome_fs::Environment;

use crate::abs;

fn environment(entries: &[&str]) -> Environment {
    Environment::from_entries(entries.iter().map(|entry| entry.as_bytes())).with_cwd(abs("/work/repo"))
}

#[test]
fn a_variable_names_a_path_only_where_its_tool_would_use_one() {
    for (entry, expected) in [
        ("CACHE=/a=b", Some("/a=b")),
        ("CACHE=../cache", Some("/work/cache")),
        ("GOPATH=/first:/second", Some("/first")),
        ("XDG_CACHE_HOME=relative", None),
        ("GOCACHE=off", None),
        ("HISTFILE=/dev/null", None),
        ("CACHE=", None),
    ] {
        let (name, _) = entry.split_once('=').unwrap();
        assert_eq!(environment(&[entry]).path(name), expected.map(abs), "{entry}");
    }
}

#[test]
fn the_search_path_has_no_duplicates_and_an_empty_entry_is_the_working_directory() {
    let search_path = environment(&["PATH=/bin::/bin/:tools"]).search_path();
    assert_eq!(search_path, ["/bin", "/work/repo", "/work/repo/tools"].map(abs));
}

#[test]
fn a_path_in_a_box_starts_at_the_home() {
    let in_box = Environment::default().relative_to_home(Some(abs("/home/agent")));
    for (path, expected) in [
        ("~", Some("/home/agent")),
        ("~/a", Some("/home/agent/a")),
        ("a", Some("/home/agent/a")),
        ("~b/a", None),
        ("", None),
    ] {
        assert_eq!(in_box.absolute(path.as_ref()).ok(), expected.map(abs), "{path}");
    }
    assert!(Environment::default().relative_to_home(None).absolute("a".as_ref()).is_err());
}

#[test]
fn variables_choose_the_configuration_that_git_reads() {
    let settings = |entries| environment(entries).git_settings(Some(&abs("/h")));
    assert_eq!(settings(&[]).files, ["/etc/gitconfig", "/h/.config/git/config", "/h/.gitconfig"].map(abs));
    assert_eq!(settings(&["GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/g"]).files, [abs("/g")]);
    let pairs = [
        "GIT_CONFIG_COUNT=2",
        "GIT_CONFIG_KEY_0=user.name",
        "GIT_CONFIG_VALUE_0=name",
        "GIT_CONFIG_KEY_1=Safe.Directory",
        "GIT_CONFIG_VALUE_1=/counted",
        "GIT_CONFIG_KEY_2=safe.directory",
        "GIT_CONFIG_VALUE_2=/past-the-count",
    ];
    assert_eq!(settings(&pairs).from_environment, [b"/counted"]);
}
