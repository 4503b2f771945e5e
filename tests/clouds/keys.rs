//! Credentials: where they are read, and that they go nowhere but to their provider.

use crate::cloud::*;
use crate::shell::*;

#[test]
fn a_missing_or_refused_key_names_its_variable_and_is_never_shown() {
    on_each_cached(&SERVERS, |cloud| {
        let doctor = cloud.doctor();
        let key = ["E2B_API_KEY", "DAYTONA_API_KEY", "VERCEL_TOKEN"]
            .into_iter()
            .find(|key| key.to_lowercase().starts_with(&cloud.kind[..3]))
            .unwrap();
        for setting in [format!("unset {key};"), format!("{key}=' '"), format!("{key}=\"${key}\"$'\\nHost: x'")] {
            assert!(cloud.requests(|| fails(&format!("{setting} {doctor}"), 2, "usage", false, &[key])).is_empty());
        }
        fails(&format!("{key}=x${key} {doctor}"), 3, "unreachable", false, &["refused", key]);
        // As a file that was saved on Windows gives it.
        report(&format!("{key}=$'\\xef\\xbb\\xbf'\"${key} \"$'\\r\\n' {doctor}"), 0);
        for verb in ["find", "run"] {
            // A command that is refused for root is tried without.
            cloud.inject(&format!("{verb} echo 2"));
            fails(&doctor, 3, "unreachable", false, &["[key]"]);
            cloud.inject(&format!("{verb} redirect 2"));
            fails(&doctor, 3, "unreachable", false, &["redirects"]);
        }
        assert!(!cloud.read("log").contains("elsewhere") && !cloud.read("commands").contains(SECRET));
    });
}

#[test]
fn the_other_variables_of_the_sdks_are_read() {
    on_each_cached(&SERVERS[1..], |cloud| {
        let doctor = cloud.doctor();
        match cloud.kind {
            "daytona-v2" => {
                let jwt = "unset DAYTONA_API_KEY; DAYTONA_JWT_TOKEN=a-jwt";
                report(&format!("{jwt} DAYTONA_PROJECT_ID=prj_1 {doctor}"), 0);
                fails(&format!("unset DAYTONA_V0_API_URL; {jwt} {doctor}"), 2, "usage", false, &["DAYTONA_PROJECT_ID"]);
                fails(&format!("DAYTONA_V2_API_URL=localhost {doctor}"), 2, "usage", false, &["DAYTONA_V2_API_URL"]);
            }
            "daytona-v0" => {
                for name in ["DAYTONA_API_URL", "DAYTONA_SERVER_URL"] {
                    let old = format!("export {name}=$DAYTONA_V0_API_URL/; unset DAYTONA_V{{0,2}}_API_URL;");
                    assert_eq!(cloud.requests(|| report(&format!("{old} {doctor}"), 0))[0], "find");
                }
            }
            _ => {
                let claims = r#"$(printf '{"owner_id":"team_1","project_id":"prj_1"}' | basenc --base64url)"#;
                sh(&format!("echo \"h.{claims}.$VERCEL_TOKEN\" > token"));
                for oidc in
                    ["VERCEL_OIDC_TOKEN=$(cat token) VERCEL_OIDC_TOKEN_FILE=absent", "VERCEL_OIDC_TOKEN_FILE=token"]
                {
                    report(&format!("unset VERCEL_{{TOKEN,TEAM_ID,PROJECT_ID}}; {oidc} {doctor}"), 0);
                }
                fails(&format!("unset VERCEL_TEAM_ID; {doctor}"), 2, "usage", false, &["VERCEL_TEAM_ID"]);
            }
        }
    });
}

#[test]
fn tls_is_verified_and_a_proxy_is_used() {
    in_box_for_clouds(&["openssl", "socat"], || {
        sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
            $new -subj /CN=authority -keyout ca.key -out ca.pem
            $new -subj /CN=cloud -CA ca.pem -CAkey ca.key -keyout server.pem -out server.pem \
                -addext 'subjectAltName=DNS:*.cloud.test' -addext basicConstraints=CA:FALSE
            echo 127.0.0.1 api.cloud.test 49983-one.cloud.test api.other.test > /etc/hosts");
        let cloud = Cloud::start("e2b", "--tls /srv/server.pem");
        let doctor =
            |domain, more| format!("unset E2B_{{API,SANDBOX}}_URL; E2B_DOMAIN={domain}.test {more} {}", cloud.doctor());
        let refused = |domain, more| fails(&doctor(domain, more), 3, "unreachable", false, &["TLS", "certificate"]);
        assert!(cloud.requests(|| (refused("cloud", ""), refused("other", "SSL_CERT_FILE=ca.pem"))).is_empty());
        fails(&doctor("cloud", "SSL_CERT_FILE=absent"), 2, "usage", false, &["SSL_CERT_FILE"]);
        report(&doctor("cloud", "SSL_CERT_FILE=ca.pem"), 0);

        // The stand-in is its own proxy, which is spoken to without TLS.
        sh("socat TCP-LISTEN:3128,bind=127.0.0.1,fork OPENSSL:api.cloud.test:443,cafile=ca.pem &>/dev/null &
            until ss -ltn | grep -q 3128; do sleep 0.02; done");
        let proxied = "SSL_CERT_FILE=ca.pem HTTPS_PROXY=http://127.0.0.1:3128";
        let tunnels =
            |more| cloud.requests(|| report(&doctor("cloud", more), 0)).iter().filter(|it| *it == "proxy").count();
        let partly = format!("{proxied} NO_PROXY='localhost, api.cloud.test'");
        let for_plain = proxied.replace("HTTPS_PROXY", "http_proxy");
        assert_eq!((tunnels(proxied), tunnels(&partly), tunnels(&for_plain)), (2, 1, 0));
        fails(&doctor("cloud", "https_proxy=ftp://me:5ec2e7@127.0.0.1"), 2, "usage", false, &["https_proxy"]);
        fails(&doctor("https://cloud", ""), 2, "usage", false, &["E2B_DOMAIN"]);
    });
}
