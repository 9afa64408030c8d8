use std::{fs, os::unix::fs::PermissionsExt};

use reqwest::{Certificate, Client, Method};

use super::NAME;
use crate::harness::{Daemon, quern};

fn new_token(args: &[&str]) -> String {
    let output = quern().args(["token", "new"]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn secret_in(token: &str) -> String {
    token.parse::<toml::Table>().unwrap()["tokens"][0]["secret"].as_str().unwrap().into()
}

async fn put_with(daemon: &Daemon, secret: &str) -> u16 {
    daemon.request(Method::PUT, NAME).bearer_auth(secret).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn sighup_swaps_tokens_but_a_bad_or_empty_file_changes_nothing() {
    let mut daemon = Daemon::start();
    let (old, new) = (new_token(&[]), new_token(&["ci", "--write", "one,two"]));
    let (old_secret, new_secret) = (secret_in(&old), secret_in(&new));
    daemon.reconfigure(&old);
    assert!(!daemon.reload().contains("restart"));
    assert_eq!([put_with(&daemon, &old_secret).await, put_with(&daemon, &new_secret).await], [201, 401]);

    for (config, cause) in [("", "last token"), (&format!("lisen = 1\n{new}"), "lisen")] {
        daemon.reconfigure(config);
        assert!(daemon.reload().contains(cause));
        assert_eq!([put_with(&daemon, &old_secret).await, put_with(&daemon, &new_secret).await], [201, 401]);
    }

    daemon.reconfigure(&format!("gc.interval = 'off'\n{new}"));
    assert!(daemon.reload().contains("need a restart: gc.interval\n"));
    assert_eq!([put_with(&daemon, &old_secret).await, put_with(&daemon, &new_secret).await], [401, 201]);
    assert!(!daemon.log().contains(&old_secret) && !daemon.log().contains(&new_secret));
}

#[tokio::test]
async fn a_secret_file_is_private_never_overwritten_and_read_as_editors_save_it() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("it's \"secret\"");
    let args = ["--secret-file", file.to_str().unwrap()];
    let token = new_token(&args);
    let secret = fs::read_to_string(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!quern().args(["token", "new"]).args(args).output().unwrap().status.success());

    let mut daemon = Daemon::builder().config(&token).start();
    assert_eq!(put_with(&daemon, secret.trim()).await, 201);
    fs::write(&file, "\u{feff}typed-by-hand-on-windows\r\n").unwrap();
    daemon.reload();
    assert_eq!(
        [put_with(&daemon, secret.trim()).await, put_with(&daemon, "typed-by-hand-on-windows").await],
        [401, 201]
    );
}

#[tokio::test]
async fn sighup_swaps_the_certificate_once_its_key_is_there_too() {
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let mut daemon = Daemon::builder()
        .config("tls = { cert_file = 'cert.pem', key_file = 'key.pem' }")
        .file("cert.pem", old.cert.pem().replace('\n', "\r\n"))
        .file("key.pem", old.signing_key.serialize_pem())
        .start();
    let url = format!("{}/healthz", daemon.url());
    let is_served = async |certificate: &rcgen::Certificate| {
        let client = Client::builder().no_proxy().tls_built_in_root_certs(false);
        let client = client.add_root_certificate(Certificate::from_der(certificate.der()).unwrap());
        client.build().unwrap().get(&url).send().await.is_ok()
    };
    assert!(url.starts_with("https://"));
    assert!(!daemon.raw("GET /healthz HTTP/1.1\r\n\r\n").await.rest().await.contains("HTTP"));

    fs::write(daemon.folder().join("cert.pem"), new.cert.pem()).unwrap();
    assert!(daemon.reload().contains("not a usable pair"));
    assert_eq!([is_served(&old.cert).await, is_served(&new.cert).await], [true, false]);

    fs::write(daemon.folder().join("key.pem"), new.signing_key.serialize_pem()).unwrap();
    daemon.reload();
    assert_eq!([is_served(&old.cert).await, is_served(&new.cert).await], [false, true]);
}

#[tokio::test]
async fn a_plain_port_beside_tls_hands_out_plain_links_and_only_on_loopback() {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let with = |address: &str| {
        let builder =
            Daemon::builder().file("cert.pem", cert.pem()).file("key.pem", signing_key.serialize_pem());
        builder.config(&format!(
            "plain_listen = '{address}'\ntls = {{ cert_file = 'cert.pem', key_file = 'key.pem' }}"
        ))
    };
    assert!(with("0.0.0.0:0").try_start().err().unwrap().contains("only a loopback address"));
    let daemon = with("127.0.0.1:0").start();
    let line = daemon.logged(&["without TLS at"]);
    let url = line.split_whitespace().last().unwrap();
    let batch =
        serde_json::json!({ "operation": "upload", "objects": [{ "oid": "a".repeat(64), "size": 1 }] });
    let request = Client::builder().no_proxy().build().unwrap().post(format!("{url}/lfs/one/objects/batch"));
    assert!(
        request
            .json(&batch)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
            .contains(&format!("{url}/lfs/one/objects/a"))
    );
}
