//! Telling a file of settings that holds a secret from one that only says where to find it.

/// Whatever tool it is for, a long random word after one of these is a secret.
const USUAL: [&str; 7] = ["api_key", "api-key", "apikey", "bearer", "password", "secret", "token"];
const LEAST_RANDOM_BYTES: usize = 20;

/// `keys` are those whose value is a secret whatever it looks like.
pub fn are_in(text: &[u8], keys: &[String]) -> bool {
    let has_one = |line: &str| has_login(line) || has_random_word(line) || keys.iter().any(|key| sets(line, key));
    String::from_utf8_lossy(text).lines().any(has_one)
}

fn begins_randomly(text: &str) -> bool {
    let word = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next().unwrap_or_default();
    word.len() >= LEAST_RANDOM_BYTES
        && word.contains(|c: char| c.is_ascii_digit())
        && word.contains(|c: char| c.is_ascii_alphabetic())
}

/// An address with a password, or with a token in the place of its user.
fn has_login(line: &str) -> bool {
    let mut users =
        line.split("://").skip(1).filter_map(|rest| rest.split(['/', '"', '\'', ' ']).next()?.rsplit_once('@'));
    users.any(|(user, _)| (user.contains(':') && !user.contains('$')) || begins_randomly(user))
}

/// As a value, as the next argument of a command, or in a query.
fn has_random_word(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    USUAL.iter().flat_map(|word| line.split(word).skip(1)).any(|rest| {
        let value = rest.trim_start_matches(['"', '\'', ' ', '\t', '=', ':', ',']);
        value.len() < rest.len() && begins_randomly(value)
    })
}

/// To something that is no variable and no file.
fn sets(line: &str, key: &str) -> bool {
    line.match_indices(key).any(|(at, _)| {
        let rest = line[at + key.len()..].trim_start_matches(['"', '\'', ' ', '\t']);
        let Some(value) = rest.strip_prefix(['=', ':']).map(str::trim_start) else { return false };
        let value = value.strip_prefix(['"', '\'']).unwrap_or(value);
        let value = value.strip_prefix("Bearer ").unwrap_or(value);
        !line[..at].ends_with(char::is_alphanumeric) && !value.is_empty() && !value.starts_with(['$', '{', '"', '\''])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_from_a_reference_to_one() {
        let keys = ["_authToken", "apiKey", "token", "Authorization"].map(String::from);
        let secrets = [
            "//r.example/:_authToken=abc\r\n",
            r#"{"apiKey" : "sk-1"}"#,
            "url = https://me:pw@example.com/x",
            r#"[url "https://abc_0123456789abcdefghij@example.com/"]"#,
            r#"args = ["serve", "--api-key", "abc-0123456789abcdefghij"]"#,
            r#""clientSecret": "0123456789abcdefghij""#,
            "url = 'https://example.com/mcp?access_token=0123456789abcdefghij'",
        ];
        for text in secrets {
            assert!(are_in(text.as_bytes(), &keys), "{text}");
        }
        let harmless = [
            "_authToken=${NPM}",
            r#""apiKey": "{env:K}""#,
            r#""apiKey": """#,
            r#""Authorization": "Bearer ${KEY}""#,
            "mytoken=1",
            "ssh://git@host:22/x",
            "signingkey = 0123456789ABCDEF0123456789ABCDEF",
            r#"[projects."/home/me/token-service-2024-backend-next"]"#,
            "Never log a password: ask instead.",
        ];
        for text in harmless {
            assert!(!are_in(text.as_bytes(), &keys), "{text}");
        }
    }
}
