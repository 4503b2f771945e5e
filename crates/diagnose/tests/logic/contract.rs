//! Parsing a contract, choosing the user and the home, and expanding profiles.

use boxhome_diagnose::contract::Selection;
use boxhome_diagnose::contract::file::ContractFile;
use boxhome_diagnose::contract::host_context::{HostContext, container_login};
use boxhome_fs::{AbsPath, Code, ErrorCode, Gid};
use boxhome_privileged::contract::{Origin, Protected};

use crate::fixture::{Fixture, accounts};

const TWO_USERS: &str = "ann:x:1000:1000::/home/ann:/bin/sh\nbob:x:1001:1001::/home/bob:/bin/sh";

fn path(text: &str) -> AbsPath {
    AbsPath::new(text).unwrap()
}

#[test]
fn an_invalid_contract_is_reported_with_its_line() {
    for (text, line, problem) in [
        (&b"user = \n"[..], 1, "not valid TOML"),
        (b"\n\xff", 2, "not UTF-8"),
        (b"new_key = 1\nversion = 2", 2, "only `version = 1`"),
        (b"\nwriteable = []", 2, "writable"),
        (b"writable = '/a'", 1, "takes a list"),
        (b"writable = [\n1]", 2, "takes text in quotes"),
        (b"daemons = ['go']", 1, "daemon"),
        (b"ignore = [{ path = '/a' }]", 1, "needs a code"),
        (b"ignore = [{ code = 'wrong-ownr' }]", 1, "wrong-owner"),
    ] {
        let error = ContractFile::parse(&path("/c.toml"), text).unwrap_err();
        assert_eq!(error.code, ErrorCode::BadContract);
        assert!(error.message.starts_with(&format!("/c.toml:{line}: ")) && error.message.contains(problem), "{error}");
    }
}

#[test]
fn a_path_starts_at_the_root_the_home_or_the_contract() {
    for (contract, text, expected) in [
        ("/work/c.toml", "/a", Ok("/a")),
        ("/work/c.toml", "~/a", Ok("/home/ann/a")),
        ("/work/c.toml", "a", Ok("/work/a")),
        ("/etc/boxhome.toml", "a", Err("is relative")),
        ("/work/c.toml", "~bob/a", Err("names a home by its user")),
        ("/work/c.toml", "$HOME/a", Err("not expanded")),
        ("/work/c.toml", "/a/*", Err("not expanded")),
        ("/work/c.toml", "/a ", Err("has a space")),
    ] {
        let file = ContractFile::parse(&path(contract), format!("writable = ['{text}']").as_bytes()).unwrap();
        match (file.resolve(&file.writable[0], Some(&path("/home/ann"))), expected) {
            (Ok(resolved), Ok(expected)) => assert_eq!(resolved, path(expected)),
            (Err(error), Err(problem)) => assert!(error.message.contains(problem), "{error}"),
            (resolved, _) => panic!("{text}: {resolved:?}"),
        }
    }
}

#[test]
fn a_protected_entry_is_a_path_or_a_program() {
    let protected = |list: &str| {
        ContractFile::parse(&path("/work/c.toml"), format!("protected = {list}").as_bytes()).unwrap().protected(None)
    };
    let entries = protected("['git', '.env']").unwrap();
    let [Protected::Program(program), Protected::Path(file)] = &entries[..] else { panic!("{entries:?}") };
    assert_eq!((program.as_str(), file), ("git", &path("/work/.env")));
    assert!(protected("[' ']").is_err() && protected("['~/a']").is_err());
}

#[test]
fn the_user_is_chosen_by_flag_then_contract_then_login_then_accounts() {
    let one_user = TWO_USERS.lines().next().unwrap();
    for (passwd, caller, login, flag, contract, expected) in [
        (TWO_USERS, "root", "ann", Some("bob"), "user = 'ann'", Ok((1001, "named by --user"))),
        (TWO_USERS, "root", "ann", None, "user = 1001", Ok((1001, "named by the contract"))),
        (TWO_USERS, "root", "bob", None, "", Ok((1001, "the box's own user"))),
        (one_user, "root", "root", None, "", Ok((1000, "the only regular account"))),
        ("", "root", "root", None, "", Ok((0, "as there is no regular account"))),
        (TWO_USERS, "root", "root", None, "", Err(ErrorCode::AmbiguousUser)),
        (TWO_USERS, "ann", "ann", Some("bob"), "", Err(ErrorCode::Refused)),
        (TWO_USERS, "ann", "bob", Some("bob"), "", Err(ErrorCode::Refused)),
    ] {
        let accounts = accounts(passwd);
        let host = HostContext { login: accounts.find(login).unwrap(), contract: None };
        let chosen = host.partial_contract(&accounts, &accounts.find(caller).unwrap().ids, flag, contract.as_bytes());
        assert_eq!(chosen.map(|chosen| (chosen.user.ids.uid.0, chosen.reason)).map_err(|error| error.code), expected);
    }
}

#[test]
fn a_container_user_is_resolved_as_the_engines_do() {
    let accounts = accounts(TWO_USERS);
    for (user, uid, gid) in [("", 0, 0), ("ann", 1000, 1000), ("1234", 1234, 0), ("1234:99", 1234, 99)] {
        let login = container_login(&accounts, user, &["7".into(), "keep-groups".into()]).unwrap();
        assert_eq!((login.ids.uid.0, login.ids.gid.0), (uid, gid), "{user}");
        assert_eq!(login.ids.groups.last(), Some(&Gid(7)));
    }
}

#[test]
fn a_wrong_home_variable_is_one_fault_and_is_then_corrected() {
    let fixture = Fixture::new();
    fixture.dir("open", 0o777);
    fixture.dir("closed", 0o755);
    for (variables, fault, home) in [
        ("HOME=@/home", None, "home"),
        ("", Some((Code::ImplicitHome, false)), "home"),
        ("HOME=@/open", Some((Code::HomeMismatch, false)), "open"),
        ("HOME=@/closed", Some((Code::HomeMismatch, true)), "home"),
    ] {
        let loaded = fixture.load("profiles = []", variables, Selection::default()).unwrap();
        let faults: Vec<_> = loaded.faults.iter().map(|fault| (fault.code, fault.is_error())).collect();
        assert_eq!(faults, Vec::from_iter(fault), "{variables}");
        assert_eq!(loaded.contract.needs[0].path, fixture.top.join(home), "{variables}");
    }
}

#[test]
fn a_profile_applies_if_it_is_named_or_its_tool_is_present() {
    let fixture = Fixture::new();
    let profiles = |contract, flag: &[&str]| {
        let selection = Selection { profiles: flag.iter().map(|&name| name.into()).collect(), ..Selection::default() };
        fixture.load(contract, "HOME=@/home TMPDIR=@/tmp", selection).unwrap().contract.profiles
    };
    assert_eq!(profiles("profiles = ['ssh']", &[]), ["ssh"]);
    assert_eq!(profiles("profiles = ['ssh']", &["Go"]), ["go"]);
    assert!(profiles("", &[]).is_empty());
    fixture.dir("bin", 0o755);
    fixture.file("bin/go", 0o755, "");
    fixture.dir("home/.ssh", 0o700);
    assert_eq!(profiles("", &[]), ["go", "ssh"]);
}

#[test]
fn a_variable_moves_the_paths_of_a_profile() {
    let fixture = Fixture::new();
    let loaded = fixture.load("profiles = ['go']", "HOME=@/home GOPATH=@/go", Selection::default()).unwrap();
    let variable_of = |name| {
        let need = loaded.contract.needs.iter().find(|need| need.path == fixture.top.join(name))?;
        Some(need.variable.as_deref())
    };
    assert_eq!(variable_of("go/pkg/mod"), Some(Some("GOPATH")));
    assert_eq!(variable_of("home/.cache/go-build"), Some(None));
    assert_eq!(variable_of("home/go"), None);
}

#[test]
fn operands_narrow_the_contract_to_what_lies_inside_them() {
    let fixture = Fixture::new();
    let selection = Selection { paths: vec!["home/go".into()], ..Selection::default() };
    let contract =
        fixture.load("profiles = ['go', 'ssh']\nwritable = ['/a']", "HOME=@/home", selection).unwrap().contract;
    assert!(!contract.is_whole && contract.needs[0].origin == Origin::Operand);
    assert!(contract.needs.iter().all(|need| need.path.starts_with(fixture.top.join("home/go"))));
    assert_eq!(contract.profiles, ["go"]);
}
