//! Heuristics that judge whether a name or a value indicates a secret.

use std::sync::LazyLock;

use crate::pattern::{Regex, pattern};

/// The replacement for a secret that cannot be removed without breaking the text around it.
pub const MASK: &str = "REDACTED";

/// What a key, a variable or a flag holds, judging by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameClass {
    /// A secret that a person chose, so it may look like anything.
    Password,
    /// A secret that a program generated.
    Token,
    /// A secret only if the value looks like one, as with `key` and `auth`.
    Maybe,
    /// Something that only looks random or leads to a secret: a hash, an id, or the name of a variable or a file.
    Public,
    Unknown,
}

impl NameClass {
    pub fn suggests_secret(self) -> bool {
        !matches!(self, Self::Public | Self::Unknown)
    }
}

const PASSWORD_ENDINGS: [&str; 4] = ["password", "passwd", "passphrase", "smtppass"];
const TOKEN_ENDINGS: [&str; 7] = ["token", "secret", "apikey", "accesskey", "secretkey", "privatekey", "authorization"];
const TOKEN_WORDS: [&str; 5] = ["bearer", "cookie", "credential", "credentials", "pwd"];
const MAYBE_WORDS: [&str; 9] = ["key", "keys", "auth", "pat", "sig", "signature", "tokens", "secrets", "passwords"];
const PUBLIC_KEYS: [&str; 6] = ["publickey", "pubkey", "signingkey", "hostkey", "cachekey", "publishablekey"];
#[rustfmt::skip]
const PUBLIC_WORDS: [&str; 32] = [
    "env", "var", "variable", "name", "file", "path", "dir", "url", "uri", "endpoint", "type", "store", "model",
    "id", "ids", "org", "organization", "project", "tenant", "account",
    "hash", "sha", "sha256", "sha512", "digest", "checksum", "integrity", "fingerprint", "commit", "rev", "revision", "ref",
];

/// Splits a name in snake, kebab or camel case into lowercase words.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    spaced.split_whitespace().map(String::from).collect()
}

pub fn classify_name(name: &str) -> NameClass {
    let words = split_words(name);
    let (joined, last) = (words.concat(), words.last().map_or("", String::as_str));
    let ends_with_any = |text: &str, endings: &[&str]| endings.iter().any(|ending| text.ends_with(ending));
    let is_secret_word = |word: &String| {
        ends_with_any(word, &PASSWORD_ENDINGS)
            || ends_with_any(word, &TOKEN_ENDINGS)
            || MAYBE_WORDS.contains(&&word[..])
    };
    if joined.ends_with("apihash") {
        NameClass::Token
    } else if PUBLIC_WORDS.contains(&last) || ends_with_any(&joined, &PUBLIC_KEYS) {
        NameClass::Public
    } else if ends_with_any(&joined, &PASSWORD_ENDINGS) || (words.len() > 1 && ["pass", "pwd", "pw"].contains(&last)) {
        NameClass::Password
    } else if ends_with_any(&joined, &TOKEN_ENDINGS) || TOKEN_WORDS.contains(&last) || last == "pass" {
        NameClass::Token
    } else if words.iter().any(is_secret_word) {
        NameClass::Maybe
    } else {
        NameClass::Unknown
    }
}

/// Strips the scheme, such as `Bearer`, that an `Authorization` header puts before its value.
pub fn without_scheme(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, rest)) if is_scheme(scheme) => rest.trim_start(),
        _ => value,
    }
}

pub fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token", "apikey", "api-key", "bot"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// Whether a value only says where the secret is: in a variable, a file, a command's output or a password manager.
pub fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|[0-9])",
            r"\$\{[A-Za-z0-9_.:]+(?:\?[^}]*|-(?:\$\{?\w+\}?)?)?\}",
            r"\$?\{\{[^}]*\}\}",
            r"\{(?:env:|file:)[^}]*\}",
            r"\$\(.*\)",
            r"`.*`",
            r"%[A-Z_][A-Z0-9_]*%",
            r"(?:op://|env:|os\.environ/).+",
        ];
        pattern(&format!("^(?:{0})(?::(?:{0}))*$", forms.join("|")))
    });
    REFERENCE.is_match(value.as_bytes())
}

/// Whether a value is one of the words that switch something on or off, or grant or deny it.
pub fn is_keyword(value: &str) -> bool {
    #[rustfmt::skip]
    let keywords = [
        "", "0", "1", "true", "false", "yes", "no", "on", "off", "null", "none", "auto", "enabled", "disabled",
        "allow", "ask", "deny", "read", "write", "include", "exclude", "omit", "required", "optional", MASK,
    ];
    keywords.iter().any(|keyword| value.eq_ignore_ascii_case(keyword))
}

/// Whether a value is what documentation writes in place of a secret, or what a program fills in.
pub fn is_placeholder(value: &str) -> bool {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"^<.*>$|^\[.*\]$|\{[\w.:\[\]']*\}|\$[{(]|^%s|^\$[A-Za-z_]+$|\.\.\.|\*\*\*|\xE2\x80\xA6",
            r"(?i:(?:^|[-_])x{4,}$|^(?:your|insert|replace|enter)[-_ a-z]*$|[-_]here$)",
            r"(?i:^(?:my[-_]?)?(?:pass|password|passwd|secret|token|string|changeme|example|placeholder)$)",
        ];
        pattern(&forms.join("|"))
    });
    PLACEHOLDER.is_match(value.as_bytes())
}

/// Whether a value is a wildcard or a regular expression, as a guard has where a command would have a secret.
pub fn is_pattern(value: &str) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[\W_]*\*[\W_]*$|^(?:\.[*+]|\[\^?.-.|\\[sSw]|\|\w|\(\w+\|)"));
    PATTERN.is_match(value.as_bytes())
}

/// Whether a value has a run of 32 hexadecimal digits, or is a UUID. Among a server's settings that is usually a key.
pub fn is_hexadecimal(value: &str) -> bool {
    static HEXADECIMAL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:[a-z]{1,8}[-_])?(?:[0-9a-f]{32,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$")
    });
    HEXADECIMAL.is_match(value.as_bytes())
}

/// Whether a value is the name of a variable that holds a secret, such as `GITHUB_TOKEN`.
pub fn is_variable_name(value: &str) -> bool {
    let is_about_a_secret =
        !matches!(classify_name(value), NameClass::Maybe | NameClass::Unknown) || value.ends_with("_KEY");
    is_about_a_secret && !value.contains(|c: char| c.is_ascii_lowercase()) && is_identifier(value)
}

/// Whether a value is several words joined, such as `args.sha256_token`. A word may end in a short number.
pub fn is_identifier(value: &str) -> bool {
    let is_word = |part: &str| {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        part.len() - letters.len() <= 4 && letters.len() <= 24 && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
    };
    value.contains(['_', '.', '-', '/']) && value.split(['_', '.', '-', '/']).all(is_word)
}

/// Whether a word without quotes is the name of something in a program, such as `ed25519.Ed25519PrivateKey`.
pub fn is_code_name(value: &str) -> bool {
    static CODE_NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[a-z_]\w{0,15}\.)+[A-Za-z_]\w*$|^\w*(?:Key|Token|Secret|Password)[A-Za-z]*$"));
    CODE_NAME.is_match(value.as_bytes()) && !value.split('.').any(|part| is_opaque(part, 32))
}

pub fn is_path(value: &str) -> bool {
    ["/", "~/", "./", "../", "$HOME/", "${HOME}/"].iter().any(|start| value.starts_with(start))
        && !(value.matches('/').count() < 3 && is_random(value))
}

/// Whether a value is one word of at least `length` bytes that has both letters and digits.
pub fn is_opaque(value: &str, length: usize) -> bool {
    value.len() >= length
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+/=~:".contains(&byte))
        && value.contains(|c: char| c.is_ascii_digit())
        && value.contains(|c: char| c.is_ascii_alphabetic())
}

/// Whether a value has a long run that alternates between lowercase, uppercase and digits as often as random text does.
/// Hexadecimal hashes and UUIDs have only one case, and a Base64 hash starts with its algorithm's name.
pub fn is_random(value: &str) -> bool {
    let is_random_run = |run: &str| {
        let classes: Vec<_> = run.bytes().map(|byte| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase())).collect();
        let changes = classes.windows(2).filter(|pair| pair[0] != pair[1]).count();
        run.len() >= 16
            && classes.contains(&(true, false))
            && classes.contains(&(false, true))
            && changes * 5 >= run.len() * 2
    };
    let is_hash =
        ["sha1", "sha256", "sha384", "sha512"].iter().any(|name| value.to_ascii_lowercase().starts_with(name));
    is_opaque(value, 24) && !is_hash && value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random_run)
}
