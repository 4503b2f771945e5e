use boxhome_diagnose::contract::profile::SettingsFormat;
use boxhome_fs::RelPath;

use super::*;
use crate::seed::document::{ConfigValue, dotted};

/// One file in a box, which a test seeds and edits in turn.
struct BoxFile {
    profile: &'static Profile,
    format: Option<SettingsFormat>,
    is_credential: bool,
    has_credentials: bool,
    text: Option<String>,
    record: Option<SeedRecord>,
    /// The modification time of the box's file. The host's is always 0.
    modified: i64,
}

impl BoxFile {
    fn new(profile: &str, format: Option<SettingsFormat>, text: Option<&str>) -> Self {
        let profile = Profile::named(profile).unwrap();
        let text = text.map(String::from);
        Self { profile, format, is_credential: false, has_credentials: false, text, record: None, modified: 0 }
    }

    fn login(profile: &str, text: &str, modified: i64) -> Self {
        let mut file = Self { modified, ..Self::new(profile, Some(SettingsFormat::Json), Some(text)) };
        (file.is_credential, file.has_credentials) = (true, true);
        file
    }

    fn decide(&self, host: &str) -> Result<SeedDecision, SeedRefusal> {
        let content = match self.format {
            Some(format) => SeedContent::Settings(format, host.as_bytes().to_vec().into()),
            None => SeedContent::File { digest: manifest::digest(host.as_bytes()), size: host.len() as u64 },
        };
        let stamp = Stamp { mode: 0o600, mtime: 0 };
        let item =
            SeedItem { setting: 0, path: RelPath::default(), stamp, is_private: false, is_guard: false, content };
        let file =
            |text: String| ExistingEntry::File { bytes: text.into(), stamp: Stamp { mtime: self.modified, ..stamp } };
        let Self { profile, is_credential, has_credentials, .. } = *self;
        let planner = ItemPlanner { item: &item, last: self.record.as_ref(), profile, is_credential, has_credentials };
        planner.decide(&self.text.clone().map_or(ExistingEntry::Nothing, file))
    }

    /// Seeds the file, checks that a second seed would change nothing, and lists what was replaced and kept.
    #[track_caller]
    fn seed(&mut self, host: &str) -> String {
        let decision = self.decide(host).unwrap();
        let mut events = Vec::new();
        if let Some(write) = decision.write {
            self.text = Some(write.bytes.map_or(host.into(), |bytes| String::from_utf8(bytes).unwrap()));
            events.extend(write.replaced.iter().map(|key| format!("replaced({})", dotted(key))));
        }
        events.extend(decision.kept.iter().map(|(reason, key)| format!("{reason:?}({})", dotted(key))));
        self.record = decision.record.or(self.record.take());
        let again = self.decide(host).unwrap();
        assert!(again.write.is_none(), "{host:?} gave {:?}, and then {again:?}", self.text);
        events.join(" ")
    }

    fn edit(&mut self, old: &str, new: &str) {
        assert!(self.text().contains(old), "{}", self.text());
        self.text = Some(self.text().replace(old, new));
    }

    fn text(&self) -> &str {
        self.text.as_deref().unwrap()
    }

    fn json(&self) -> String {
        serde_json::from_str::<serde_json::Value>(self.text()).unwrap().to_string()
    }
}

#[test]
fn toml_keeps_both_sides_keys_and_comments() {
    let current = "# box\nmodel = \"box\" # why\nenv = { A = \"1\" }\n\n[[hooks.Stop]]\nid = 1\n[[hooks.Stop.hooks]]\nrun = \"a\"\n";
    let host = "model = \"host\"\n# host\neffort = 2\n[env]\nB = \"2\"\n\n# server\n[servers.x]\nurl = \"u\"\n\
        [[hooks.Stop]]\nid = 2\n[[hooks.Stop.hooks]]\nrun = \"b\"\n";
    let mut file = BoxFile::new("codex", Some(SettingsFormat::Toml), Some(current));
    assert_eq!(file.seed(host), "replaced(model)");
    let expected = "model = 'host'\neffort = 2\nenv = { A = '1', B = '2' }\nservers.x.url = 'u'\n\
        hooks.Stop = [{ id = 1, hooks = [{ run = 'a' }] }, { id = 2, hooks = [{ run = 'b' }] }]";
    assert_eq!(file.text().parse::<toml::Table>().unwrap(), expected.parse().unwrap());
    for comment in ["# box\n", "\"host\" # why\n", "# host\neffort", "# server\n[servers.x]"] {
        assert!(file.text().contains(comment), "{comment} in {}", file.text());
    }
}

#[test]
fn json_keeps_both_sides_comments_and_the_boxs_line_endings() {
    let mut file =
        BoxFile::new("opencode", Some(SettingsFormat::Json), Some("\u{feff}{\r\n  // box\r\n  \"a\": 1,\r\n}\r\n"));
    assert_eq!(file.seed("{\n  // host\n  \"b\": { /* in */ \"c\": 2 }\n}\n"), "");
    let merged = "\u{feff}{\n  // box\n  \"a\": 1,\n  // host\n  \"b\": { /* in */ \"c\": 2 },\n}\n";
    assert_eq!(file.text(), merged.replace('\n', "\r\n"));
}

#[test]
fn git_config_is_merged_by_key_and_keeps_its_order() {
    let current = "# box\n[User]\n\tName = Box ; why\n[safe]\n\tdirectory = /a\n[includeIf \"gitdir:/w/\"]\n\tpath = w";
    let host = "[user]\n  name = Host\n  # mail\n  email = e\n[safe]\ndirectory = /b\n[pull]\nrebase\n\
        [includeIf \"gitdir:/w/\"]\npath = w\n[alias]\nz = 1\na = 2\n";
    let mut file = BoxFile::new("git", Some(SettingsFormat::Git), Some(current));
    assert_eq!(file.seed(host), "replaced(user.name)");
    let merged = "# box\n[User]\n\tname = Host ; why\n  # mail\n\temail = e\n[safe]\n\tdirectory = /a\n\tdirectory = /b\n\
        [pull]\nrebase\n[includeIf \"gitdir:/w/\"]\n\tpath = w\n[alias]\nz = 1\na = 2\n";
    assert_eq!(file.text(), merged);
}

#[test]
fn the_other_line_formats_are_merged() {
    let cases = [
        ("npm", SettingsFormat::Assignments, "a=1\nca[]=x", "ca[]=y\nb = 2\n", "a=1\nca[]=x\nca[]=y\nb = 2\n"),
        ("python", SettingsFormat::Ini, "[g]\na = 1\n[i]\n", "[g]\n  b =\n    2\n", "[g]\na = 1\nb =\n  2\n[i]\n"),
        ("git", SettingsFormat::Lines, "*.o\n", "z*\n!z.c\n*.o\n", "*.o\nz*\n!z.c\n"),
    ];
    for (profile, format, current, host, merged) in cases {
        let mut file = BoxFile::new(profile, Some(format), Some(current));
        assert_eq!((&file.seed(host)[..], file.text()), ("", merged));
    }
}

#[test]
fn the_boxs_later_edits_stay_and_the_rest_follows_the_host() {
    let mut file = BoxFile::new("claude", Some(SettingsFormat::Json), None);
    file.seed(r#"{"a":1,"b":1,"c":1,"d":1,"e":1}"#);
    file.edit(r#""a":1,"b":1,"c":1,"#, r#""a":2,"b":2,"#);
    assert_eq!(file.seed(r#"{"a":1,"b":3,"c":1,"d":3}"#), "replaced(e) Edited(b)");
    assert_eq!(file.json(), r#"{"a":2,"b":2,"d":3}"#);
}

#[test]
fn a_file_that_the_box_has_not_touched_is_the_hosts_byte_for_byte() {
    let mut file = BoxFile::new("codex", Some(SettingsFormat::Toml), None);
    file.seed("a = 1\n");
    assert_eq!((&file.seed("# new\nb = 1\na = 2\n")[..], file.text()), ("", "# new\nb = 1\na = 2\n"));
}

#[test]
fn rules_of_both_sides_stay_and_the_host_takes_back_only_its_own() {
    let rules = |deny: &str| format!(r#"{{"permissions":{{"deny":[{deny}]}}}}"#);
    let mut file = BoxFile::new("claude", Some(SettingsFormat::Json), Some(&rules(r#""box","both""#)));
    assert_eq!(file.seed(&rules(r#""both","x","y","z""#)), "");
    file.edit(r#""z""#, r#""later""#);
    file.seed(&rules(r#""y","z""#));
    assert_eq!(file.json(), rules(r#""box","both","y","later""#));
    file.seed("{}");
    assert_eq!(file.json(), rules(r#""box","both","later""#));
}

#[test]
fn no_server_is_left_half_of_one_side_and_half_of_the_other() {
    let mut file = BoxFile::new(
        "opencode",
        Some(SettingsFormat::Json),
        Some(r#"{"a":{"command":["x"]},"b":{"command":["x","1"]}}"#),
    );
    let events = file.seed(r#"{"a":{"url":"u"},"b":{"command":["y"]},"c":{"url":"u"}}"#);
    assert_eq!(events, "replaced(a) replaced(b.command)");
    file.edit(r#""c": {"#, r#""c": {"enabled":false,"#);
    file.seed(r#"{"b":{"command":["y"]}}"#);
    assert_eq!(file.json(), r#"{"b":{"command":["y"]},"c":{"enabled":false,"url":"u"}}"#);
}

#[test]
fn a_seed_without_credentials_leaves_the_secrets_that_the_box_has() {
    let mut file = BoxFile::new("codex", Some(SettingsFormat::Toml), None);
    file.seed("token = 'abc'\nargs = ['--token', 'abc']\n");
    assert_eq!(file.seed("args = ['--token', 'REDACTED']\nb = 1\n"), "Secret(args)");
    assert_eq!(file.text(), "token = 'abc'\nargs = ['--token', 'abc']\nb = 1\n");

    let mut script = BoxFile::new("codex", None, None);
    script.seed("PASSWORD=hunter2 one");
    assert_eq!((&script.seed("PASSWORD=REDACTED one")[..], script.text()), ("", "PASSWORD=hunter2 one"));
    assert_eq!(script.seed("PASSWORD=REDACTED two"), "replaced()");
}

#[test]
fn a_file_without_keys_is_replaced_only_with_a_copy_and_never_after_an_edit() {
    let mut file = BoxFile::new("codex", None, Some("box"));
    assert_eq!(file.seed("one"), "replaced()");
    assert_eq!((&file.seed("two")[..], file.text()), ("", "two"));
    file.edit("two", "edited");
    assert_eq!(file.seed("two"), "");
    assert_eq!((&file.seed("three")[..], file.text()), ("Edited()", "edited"));
}

#[test]
fn a_newer_login_is_never_replaced() {
    let codex = |date: &str, token: &str| format!(r#"{{"last_refresh":"{date}Z","tokens":{{"{token}":"t"}}}}"#);
    let (old, new) = (codex("2026-01-01T00:00:00", "a"), codex("2026-01-01T00:00:00.5", "b"));
    let mut file = BoxFile::login("codex", &new, -1);
    assert_eq!((&file.seed(&old)[..], file.text()), ("NewerLogin()", &new[..]));
    let mut file = BoxFile::login("codex", &old, 1);
    assert_eq!((&file.seed(&new)[..], file.text()), ("replaced()", &new[..]));

    let mut file = BoxFile::login("opencode", r#"{"a":{"expires":1000},"b":{"expires":999},"c":{"key":"box"}}"#, 1);
    file.seed(r#"{"a":{"expires":999},"b":{"expires":1000},"c":{"key":"host"},"d":{"key":"host"}}"#);
    assert_eq!(file.json(), r#"{"a":{"expires":1000},"b":{"expires":1000},"c":{"key":"box"},"d":{"key":"host"}}"#);
    assert!(matches!(file.decide("{\"a\":"), Err(SeedRefusal::HostSyntax(_))));
}

#[test]
fn a_file_of_the_boxs_that_does_not_parse_is_not_overwritten() {
    let file = BoxFile::new("codex", Some(SettingsFormat::Toml), Some("a = 1\nb =\n"));
    assert!(matches!(file.decide("a = 2"), Err(SeedRefusal::BoxSyntax(SyntaxError { line: 2, .. }))));
}

/// Joins a few of the `|`-separated lines, in a random order.
fn random_file(lines: &str, random: &mut fastrand::Rng) -> String {
    let mut lines: Vec<_> = lines.split('|').collect();
    random.shuffle(&mut lines);
    lines[..random.usize(..6)].join(if random.bool() { "\n" } else { "\r\n" })
}

/// Returns every scalar below `value`, with its key.
fn leaves(value: &ConfigValue, key: &str) -> Vec<(String, ConfigValue)> {
    match value {
        ConfigValue::Table(table) => {
            table.iter().flat_map(|(name, value)| leaves(value, &format!("{key}.{name}"))).collect()
        }
        ConfigValue::Array(elements) | ConfigValue::Repeated(elements) => {
            elements.iter().flat_map(|one| leaves(one, key)).collect()
        }
        leaf => vec![(key.into(), leaf.clone())],
    }
}

#[test]
fn any_two_valid_files_merge_and_any_valid_file_can_be_redacted() {
    let formats = [
        (
            "codex",
            SettingsFormat::Toml,
            "[a]|[a.b]|[[hooks.x]]|[[hooks.x.y]]|[hooks]|# c|a.b.c = 1|a = { b = { d = 2 } }|b = 3|c = [4]|x = [{ z = 5 }]|x = [6]|token = 't'|a = 7 # c",
        ),
        (
            "git",
            SettingsFormat::Git,
            "[a]|[A] b = 1|[a \"s\"] # c|[safe]|directory = 2|directory = 3|\tb|b = \"4\\\n\" ;c|# c||token = t|c =|[include]|c = x://u:p@h",
        ),
        ("python", SettingsFormat::Ini, "[a]|[b]|c = 1|c: 2|  d = 3|d =\n   4|# c||password = p|  e = x://u:p@h"),
        ("npm", SettingsFormat::Assignments, "[a]|b|b=1|c[]=2|c[] = 3|; c||_auth=p|d=\"x://u:p@h\""),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (profile, format, lines) in formats {
        let mut merged = 0;
        while merged < 500 {
            let [host, current] = [(); 2].map(|()| random_file(lines, &mut random));
            let parse = |text: &[u8]| ConfigDocument::parse(format, text);
            let (Ok(host_document), Ok(current_document)) = (parse(host.as_bytes()), parse(current.as_bytes())) else {
                continue;
            };
            let case = format!("{host:?} into {current:?}");
            let mut file = BoxFile::new(profile, Some(format), Some(&current));
            file.has_credentials = true;
            assert!(file.decide(&host).is_ok(), "{case}");
            let is_backed_up = file.seed(&host).contains("replaced");
            let result = leaves(&parse(file.text().as_bytes()).unwrap().value, "");
            let has_all =
                |document: &ConfigDocument| leaves(&document.value, "").iter().all(|leaf| result.contains(leaf));
            assert!(
                has_all(&host_document) && (is_backed_up || has_all(&current_document)),
                "{case}: {:?}",
                file.text()
            );

            if let Some(redacted) = secrets::redact_settings(&host_document, file.profile) {
                let sent = parse(&redacted.bytes.expect(&case)).expect(&case);
                assert!(secrets::redact_settings(&sent, file.profile).is_none(), "{case}");
            }
            merged += 1;
        }
    }
}
