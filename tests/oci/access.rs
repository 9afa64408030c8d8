use super::*;

const TOKENS: &str = "buckets.open.public_read = true
tokens = [
    { name = 'admin', secret = 'admin-0123456789abcdef', admin = true },
    { name = 'reader', secret = 'reader-0123456789abcdef', read = ['images'] },
    { name = 'appender', secret = 'appender-0123456789abcdef', append = ['images'] },
    { name = 'writer', secret = 'writer-0123456789abcdef', write = ['images'] },
    { name = 'neighbour', secret = 'neighbour-0123456789abcdef', read = ['others'], write = ['others'] },
]";

fn by(token: &str, request: RequestBuilder) -> RequestBuilder {
    request.bearer_auth(format!("{token}-0123456789abcdef"))
}

#[tokio::test]
async fn every_operation_needs_its_right() {
    let daemon = Daemon::builder().config(TOKENS).start();
    let (blob, manifest) = (digest(b"{}"), image(&[]).to_string());
    let adders = "appender writer";
    for (line, body, allowed, success) in [
        (format!("POST {APP}/blobs/uploads/?digest={blob}"), "{}", adders, 201),
        (format!("POST {APP}/blobs/uploads/"), "", adders, 202),
        (format!("PATCH {APP}/blobs/uploads/1"), "", adders, 404),
        (format!("PUT {APP}/blobs/uploads/1"), "", adders, 404),
        (format!("GET {APP}/blobs/uploads/1"), "", adders, 404),
        (format!("DELETE {APP}/blobs/uploads/1"), "", adders, 404),
        (format!("PUT {APP}/manifests/v1"), &manifest, adders, 201),
        (format!("GET {APP}/manifests/v1"), "", "reader", 200),
        (format!("GET {APP}/blobs/{blob}"), "", "reader", 200),
        (format!("GET {APP}/tags/list"), "", "reader", 200),
        (format!("GET {APP}/referrers/{blob}"), "", "reader", 200),
        (format!("DELETE {APP}/manifests/v1"), "", "writer", 202),
        (format!("DELETE {APP}/blobs/{blob}"), "", "writer", 202),
    ] {
        let request = || daemon.ask(&line).body(body.to_owned());
        refused(401, "UNAUTHORIZED", request()).await;
        for token in ["neighbour", "reader", "appender", "writer"] {
            if allowed.contains(token) {
                expect(success, by(token, request())).await;
            } else {
                refused(403, "DENIED", by(token, request())).await;
            }
        }
    }
}

#[tokio::test]
async fn a_mount_needs_the_right_to_read_its_source_and_an_appender_moves_no_tag() {
    let daemon = Daemon::builder().config(TOKENS).start();
    let blob = digest(b"{}");
    expect(201, by("admin", daemon.ask(format!("POST {APP}/blobs/uploads/?digest={blob}")).body("{}"))).await;
    let mount =
        || daemon.ask(format!("POST /v2/others/app/blobs/uploads/?mount={blob}&from=images/team/app"));
    expect(202, by("neighbour", mount())).await;
    expect(201, by("admin", mount())).await;
    let catalog = expect(200, by("neighbour", daemon.ask("GET /v2/_catalog"))).await;
    assert_eq!(catalog.json::<Value>().await.unwrap()["repositories"], json!(["others/app"]));

    expect(201, by("appender", daemon.put_manifest(APP, "v1", &image(&[])))).await;
    refused(403, "DENIED", by("appender", daemon.put_manifest(APP, "v1", &image(&[b"{}"])))).await;
}

#[tokio::test]
async fn clients_log_in_by_the_token_exchange_and_pull_public_images_without_a_login() {
    let daemon = Daemon::builder().config(TOKENS).start();
    let challenge = expect(401, daemon.ask("GET /v2/")).await;
    assert!(
        header(&challenge, "www-authenticate")
            .starts_with(&format!("Bearer realm=\"{}/v2/_token\"", daemon.url()))
    );
    let token = async |request| {
        expect(200, request).await.json::<Value>().await.unwrap()["token"].as_str().unwrap().to_owned()
    };
    refused(401, "UNAUTHORIZED", daemon.ask("GET /v2/_token").basic_auth("admin", Some("wrong"))).await;
    let admin = token(daemon.ask("GET /v2/_token").basic_auth("admin", Some("admin-0123456789abcdef"))).await;
    let anyone = token(daemon.ask("GET /v2/_token?scope=repository:open/app:pull")).await;

    let push = || daemon.ask(format!("POST /v2/open/app/blobs/uploads/?digest={}", digest(b"{}"))).body("{}");
    refused(401, "UNAUTHORIZED", push().bearer_auth(&anyone)).await;
    expect(201, push().bearer_auth(admin)).await;
    expect(200, daemon.ask(format!("GET /v2/open/app/blobs/{}", digest(b"{}"))).bearer_auth(&anyone)).await;
    refused(401, "UNAUTHORIZED", daemon.ask(format!("GET {APP}/tags/list")).bearer_auth(&anyone)).await;
}
