//! The tokens here are made up, and are put together at run time so that no scanner takes them for real ones.

use boxhome_diagnose::contract::profile::SettingsFormat;

use super::*;

/// Expands `@@` to 32 random letters and digits, and `##` to 40 hexadecimal digits.
fn filled(text: &str) -> String {
    text.replace("@@", "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8bC0eF").replace("##", "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b")
}

fn file(text: &str) -> String {
    let text = filled(text);
    redact_file("file", text.as_bytes()).map_or(text, |redacted| String::from_utf8(redacted.bytes.unwrap()).unwrap())
}

/// Redacts a settings file, and returns the text that is sent and the locations that are reported.
fn settings(profile: &str, format: SettingsFormat, text: &str) -> (String, String) {
    let document = ConfigDocument::parse(format, filled(text).as_bytes()).unwrap();
    let Some(redacted) = redact_settings(&document, Profile::named(profile).unwrap()) else {
        return (filled(text), String::new());
    };
    let sent = ConfigDocument::parse(format, &redacted.bytes.unwrap()).unwrap();
    assert!(redact_settings(&sent, Profile::named(profile).unwrap()).is_none(), "something is left in {text}");
    (String::from_utf8(sent.bytes).unwrap(), redacted.locations.join(" "))
}

#[test]
fn a_secret_in_text_is_masked_and_the_rest_stays() {
    let cases = [
        ("GH=ghp_@@\r\n", "GH=REDACTED\r\n"),
        ("use sk-ant-api03-@@ here", "use REDACTED here"),
        (r#"{"a": "x\nglpat-@@"}"#, r#"{"a": "x\nREDACTED"}"#),
        (concat!("id AKIA", "Q3EGRIEXW7YHT5ZP."), "id REDACTED."),
        ("eyJ@@.eyJ@@.@@", "REDACTED"),
        ("https://hooks.slack.com/services/T0/B0/@@", "https://hooks.slack.com/services/REDACTED"),
        ("a\n-----BEGIN RSA PRIVATE KEY-----\n@@\n@@\n-----END RSA PRIVATE KEY-----\nb", "a\nREDACTED\nb"),
        (r#""-----BEGIN PRIVATE KEY-----\n@@\n@@""#, r#""REDACTED""#),
        ("export DB_PASSWORD='pa$$ word'", "export DB_PASSWORD='REDACTED'"),
        ("PGPASSWORD=pa$word psql", "PGPASSWORD=REDACTED psql"),
        ("DB_PASS=\"$ecret123\"", "DB_PASS=\"REDACTED\""),
        ("password: hunter22", "password: REDACTED"),
        ("T=${API_TOKEN:-##}", "T=${API_TOKEN:-REDACTED}"),
        ("api_key: str = \"##\"", "api_key: str = \"REDACTED\""),
        ("os.environ['DD_APP_KEY'] = '##'", "os.environ['DD_APP_KEY'] = 'REDACTED'"),
        ("**Token:** `##`", "**Token:** `REDACTED`"),
        ("curl -H \"Authorization: Bearer ##\" x", "curl -H \"Authorization: Bearer REDACTED\" x"),
        ("{\"AUTHORIZATION\": \"Basic bWU6cHc5OQ==\"}", "{\"AUTHORIZATION\": \"Basic REDACTED\"}"),
        ("sshpass -p word ssh h; mysql -u me -pword db", "sshpass -p REDACTED ssh h; mysql -u me -pREDACTED db"),
        ("curl -s -u me:pw x", "curl -s -u me:REDACTED x"),
        ("tool --api-key \\\n  ## --fast", "tool --api-key \\\n  REDACTED --fast"),
        ("[\"--token\",\n \"abcd1234\", \"x\"]", "[\"--token\",\n \"REDACTED\", \"x\"]"),
        ("git clone https://me:p@ss$1@host/x", "git clone https://host/x"),
        ("https://##@host/x", "https://host/x"),
        ("postgres://app:s3/cret@db:5432/x", "postgres://app@db:5432/x"),
        ("<https://h/?a=1&access_token=abc&b=2>", "<https://h/?a=1&access_token=REDACTED&b=2>"),
    ];
    let wrong: Vec<_> = cases.iter().filter(|(text, sent)| file(text) != *sent).map(|(text, _)| file(text)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn prose_code_hashes_and_references_are_left_alone() {
    let harmless = [
        "Never log a password: ask instead. The token is valid for 60 minutes. Use Bearer authentication.",
        "task-oriented-and-risk-aware-2024 sk-learn-is-a-library-for-models",
        "commit ##, sha256:####, key ##, \"integrity\": \"sha512-@@@@==\"",
        "TOKEN=$1; TOKEN=\"$GH_TOKEN\"; API_KEY=${KEY:-}; PASSWORD=$(pass show db); SECRET=`cat f`",
        "curl -H \"Authorization: Bearer $TOKEN\" -u \"$USER:$PASS\" \"https://h/?token=${TOKEN}\"",
        "token = get_token(v2); password = args.password; client(api_key=api_key, secret=sha256_secret)",
        "if password == \"\": token = tokens[10]; max_tokens = 4096; MAX_TOKEN=100000",
        "headers = {\"Authorization\": f\"Bearer {token}\"}; token_env = \"GITHUB_TOKEN\"; API_KEY = \"OPENAI_API_KEY\"",
        "export API_KEY=your-api-key-here TOKEN=<token> GH=ghp_xxxxxxxxxxxxxxxxxxxxxxxx KEY=sk-...",
        "https://user:password@host/ ssh://git@host:22/x https://host:8080/a@b https://docs.example/d/@@/edit",
        "{\"password\": \"Password\", \"token\": \"string\", \"js-tokens\": \"^4.0.0\", \"jsonwebtoken\": \"9.0.2\"}",
        "\"-----BEGIN PRIVATE KEY-----\" + body + \"-----END PRIVATE KEY-----\"",
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5@@ public_key = \"@@\" CREDENTIALS=/etc/app/key1.json",
        "def f(private_key: ed25519.Ed25519PrivateKey, key: PKCS7PrivateKeyTypes): user_pass = '%s:%s' % both",
        "Pass --password to log in, or --token instead. PASSWORD_FILE=secret1.txt",
    ];
    let wrong: Vec<_> = harmless.iter().filter(|text| file(text) != filled(text)).map(|text| file(text)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_file_that_cannot_be_edited_is_left_out_whole() {
    let utf16: Vec<_> = "\u{feff}PASSWORD=hunter2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [("tool", filled("\0ghp_@@\0").into()), ("a.ps1", utf16), ("token.txt", filled("##\n").into())]
    {
        assert_eq!(redact_file(name, &bytes).unwrap().bytes, None, "{name}");
    }
    assert!(redact_file("logo.png", b"\x89PNG\0password=abc123").is_none());
    assert!(redact_file("REVISION", filled("##\n").as_bytes()).is_none());
}

#[test]
fn toml_loses_only_its_secrets() {
    let text = r#"# mine
model = "m" # was ghp_@@
[mcp_servers.a]
args = [
  "--api-key", # why
  "short",
  "--fast", "-e", "DB_PASSWORD=x$y1",
]
url = "https://h/s/@@/mcp"
http_headers = { AUTHORIZATION = "Bearer abc", Accept = "json" }
[mcp_servers.a.env]
# the database
PGPASSWORD = "$ecret1"
ANY = "@@"
DEBUG = "1"
"#;
    let sent = r#"# mine
model = "m" # was REDACTED
[mcp_servers.a]
args = [
  "--api-key", # why
  "REDACTED",
  "--fast", "-e", "DB_PASSWORD=REDACTED",
]
url = "https://h/s/REDACTED/mcp"
http_headers = { Accept = "json" }
[mcp_servers.a.env]
# the database
DEBUG = "1"
"#;
    let (found, places) = settings("codex", SettingsFormat::Toml, text);
    assert_eq!(found, sent);
    let keys = ["args[1]", "args[4]", "env.ANY", "env.PGPASSWORD", "http_headers.AUTHORIZATION", "url"];
    assert_eq!(places, keys.map(|key| format!("`mcp_servers.a.{key}` ")).concat() + "line 2");
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(settings("codex", SettingsFormat::Toml, &windows(text)).0, windows(sent));
}

#[test]
fn names_of_variables_and_ordinary_settings_are_no_secrets() {
    let codex = r###"
model_auto_compact_token_limit = 200000
cli_auth_credentials_store = "keyring"
developer_instructions = "Connect to https://user:password@host and never print a token: ask."
[projects."/home/me/token-service-2024-backend-next"]
trust_level = "trusted"
[permissions.p.filesystem]
"~/.aws/credentials" = "none"
[hooks.state.a]
trusted_hash = "sha256:####"
[model_providers.p]
env_key = "MY_API_KEY_2024_FOR_WORK"
[mcp_servers.a]
bearer_token_env_var = "token1"
env_http_headers = { Authorization = "auth1", X-Api-Key = "KEY" }
args = ["--token", "${TOKEN}", "--api-key-file", "k1", "--no-password", "--verbose", "image@sha256:####"]
env = { GOOGLE_APPLICATION_CREDENTIALS = "/etc/key.json", REV = "##", M = "Qwen2.5-Coder-32B-Instruct-AWQ", SUM = "sha256-@@", TOKEN = "$TOKEN", USE_TOKEN = "true" }
"###;
    let claude = r#"{"apiKeyHelper": "op read op://a/b/credential", "env": {"MAX_THINKING_TOKENS": "31999"},
        "permissions": {"deny": ["Read(./secrets/**)", "Bash(gh auth token:*)", "Bash(export TOKEN=*)", "Bash(vault --token lookup)"]}}"#;
    let opencode =
        r#"{"provider": {"p": {"options": {"apiKey": "{env:K}", "headers": {"Authorization": "Bearer {file:~/k}"}}}}}"#;
    let git = "[user]\nsigningkey = ##\n[alias]\ntoken = !gh auth token\n[credential]\nhelper = store\n\
        helper = \"!f() { echo password=$GH_TOKEN; }; f\"\n[url \"ssh://git@host/\"]\ninsteadOf = https://host/\n";
    let files = [
        ("codex", SettingsFormat::Toml, codex),
        ("claude", SettingsFormat::Json, claude),
        ("opencode", SettingsFormat::Json, opencode),
        ("git", SettingsFormat::Git, git),
        ("npm", SettingsFormat::Assignments, "//r.example/:_authToken=${NPM_TOKEN}\nalways-auth=true\n"),
    ];
    for (profile, format, text) in files {
        assert_eq!(settings(profile, format, text), (filled(text), String::new()));
    }
}

#[test]
fn json_loses_only_its_secrets() {
    let cases = [
        (r#"{"apiKeyHelper": "echo plainword", "model": "m"}"#, r#"{ "model": "m"}"#),
        (r#"{"model": "m", "apiKeyHelper": "sh -c 'echo sk-@@'"}"#, r#"{"model": "m"}"#),
        (r#"{"model": "m", "apiKeyHelper": "sh -c 'printf %s word'"}"#, r#"{"model": "m"}"#),
        (r#"{"model": "m", "apiKeyHelper": "echo \"$KEY\""}"#, r#"{"model": "m", "apiKeyHelper": "echo \"$KEY\""}"#),
        (r#"{"model": "m", "password": "$UP3R$ecret"}"#, r#"{"model": "m"}"#),
        (r#"{"env": {"A": "\u0067hp_@@", "password": 123456}}"#, r#"{"env": {}}"#),
        (
            r#"{"hooks": [{"command": "notify --token abc -q"}]}"#,
            r#"{"hooks": [{"command": "notify --token REDACTED -q"}]}"#,
        ),
        (r#"{"a": "ghp_@@", "a": 1 /* sk-@@ */}"#, r#"{"a": "REDACTED", "a": 1 /* REDACTED */}"#),
    ];
    for (text, sent) in cases {
        assert_eq!(settings("claude", SettingsFormat::Json, text).0, sent);
    }
}

#[test]
fn the_line_formats_lose_only_their_secrets_and_no_message_shows_one() {
    let git = "[url \"https://me:pw1@host/\"]\n\tinsteadOf = https://host/\n[http]\n\tproxy = http://me:pw1@proxy # c\n\
        \textraHeader = AUTHORIZATION: basic bWU6cHc=\n\textraHeader = X-A: b\n[sendemail]\n\tsmtpPass = word\n\
        [credential]\n\thelper = \"!f() { echo password=word; }; f\"\n[url \"https://ghp_@@@x/\"]\n";
    let (sent, places) = settings("git", SettingsFormat::Git, git);
    assert_eq!(sent, "[http]\n\tproxy = \"http://proxy\" # c\n\textraHeader = X-A: b\n[url \"https://x/\"]\n");
    assert!(places.contains("`url.https://REDACTED@host/.insteadof`") && !places.contains("pw1"), "{places}");

    let npm = "a=1\n//r.example/:_authToken=abc\n_auth = \"bWU6cHc=\"\n;//r/:_password=bWU6cHc5OQ==\n";
    assert_eq!(settings("npm", SettingsFormat::Assignments, npm).0, "a=1\n;//r/:_password=REDACTED\n");
    let pip = "[global]\nextra-index-url =\n  https://a/\n  https://me:pw@b/\ntimeout = 5\n";
    let (sent, _) = settings("python", SettingsFormat::Ini, pip);
    assert_eq!(sent, "[global]\nextra-index-url =https://a/\n  https://b/\ntimeout = 5\n");
}

#[test]
fn a_servers_key_is_found_under_any_name_and_a_guards_patterns_are_no_secrets() {
    let hex = "9f86d081884c7d659a2feaa0c55ad015";
    let server = format!(
        r#"{{"projects": {{"p": {{"mcpServers": {{"a": {{"args": ["-k", "{hex}", "@@"], "url": "https://h/fc-{hex}/mcp", "env": {{
            "NEO4J_AUTH": "neo4j/hunter2", "MYSQL_DSN": "root:hunter2@tcp(db)/x", "API_HASH": "{hex}", "DD_APP": "{hex}01234567"}}}}}}}}}}}}"#
    );
    let sent = settings("claude", SettingsFormat::Json, &server).0;
    assert!(!sent.contains(hex) && !sent.contains("hunter2") && !sent.contains(&filled("@@")), "{sent}");

    let rules = r#"{"permissions": {"deny": ["Bash(mysql -u root -p*)", "Bash(sshpass -p:*)", "Bash(curl -u *:*)", "WebFetch(https://h/?token=*)"]},
        "hooks": [{"command": "grep -qE \"password=|api_key=.+\""}]}"#;
    assert_eq!(settings("claude", SettingsFormat::Json, rules).1, "");
    assert!(redact_file("scan", br"PASSWORD='(password|passwd)\s*='; TOKEN='[A-Za-z0-9]{40}'").is_none());
}
