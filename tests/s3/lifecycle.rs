use std::time::{Duration, SystemTime};

use quern_store::{HoldKind, NewHold, Store};

use super::client::start;

fn rules(rules: &[&str]) -> String {
    format!(
        "<LifecycleConfiguration>{}</LifecycleConfiguration>",
        String::from_iter(rules.iter().map(|rule| format!("<Rule>{rule}</Rule>")))
    )
}

const ON: &str = "<Status>Enabled</Status>";
const TWO_DAYS: &str = "<Expiration><Days>2</Days></Expiration>";

#[tokio::test]
async fn rules_expire_names_and_abort_uploads() {
    let mut daemon = start("");
    for key in ["pr/old", "pr/young", "off/old", "old"] {
        daemon.s3(&format!("PUT /files/{key}")).body("a").expect(200).await;
        daemon.s3(&format!("POST /files/{key}?uploads")).expect(200).await;
    }
    daemon.s3("GET /files?lifecycle").fails(404, "NoSuchLifecycleConfiguration").await;
    let abort = "<AbortIncompleteMultipartUpload><DaysAfterInitiation>2</DaysAfterInitiation></AbortIncompleteMultipartUpload>";
    let on = format!("<ID>pr</ID>{ON}<Filter><Prefix>pr/</Prefix></Filter>{TWO_DAYS}{abort}");
    let off = format!("<Status>Disabled</Status><Prefix>off/</Prefix>{TWO_DAYS}{abort}");
    daemon.s3("PUT /files?lifecycle").body(rules(&[&on, &off])).expect(200).await;

    daemon.stop();
    let (store, bucket) =
        (Store::open(daemon.data_dir(), Default::default()).unwrap(), "files".parse().unwrap());
    let long_ago = SystemTime::now() - Duration::from_hours(49);
    for (key, hold) in store.list_holds(&bucket, HoldKind::Name, b"", b"", 9).unwrap() {
        let mut aged = NewHold::new(bucket.clone(), key.clone());
        aged.modified = key.key.ends_with(b"old").then_some(long_ago);
        store.hold(hold.object, aged).unwrap();
    }
    for (key, note) in store.list_notes(&bucket, "multipart", b"", b"", 9).unwrap() {
        let mut upload: serde_json::Value = serde_json::from_slice(&note).unwrap();
        if upload["name"].as_str().unwrap().ends_with("old") {
            upload["started"] = serde_json::to_value(long_ago).unwrap();
            store
                .swap_note(&bucket, "multipart", &key, Some(&note), Some(upload.to_string().as_bytes()))
                .unwrap();
        }
    }
    drop(store);
    daemon.restart();
    daemon.collect_garbage().await;
    let left = ["off/old", "old", "pr/young"];
    assert_eq!(daemon.s3("GET /files").expect(200).await.fields("Key"), left);
    crate::harness::eventually("the old upload has gone", async || {
        daemon.s3("GET /files?uploads").expect(200).await.fields("Key") == left
    })
    .await;

    let stored = daemon.s3("GET /files?lifecycle").expect(200).await;
    assert_eq!(
        ["ID", "Prefix", "Status"].map(|name| stored.fields(name)).concat(),
        ["pr", "pr/", "off/", "Enabled", "Disabled"]
    );
    daemon.s3("DELETE /files?lifecycle").expect(204).await;
    daemon.s3("GET /files?lifecycle").expect(404).await;
}

#[tokio::test]
async fn a_rule_that_would_not_be_kept_to_is_refused() {
    let daemon = start("");
    daemon.s3("PUT /files").expect(200).await;
    for (rule, status) in [
        (format!("{ON}<Filter><Tag><Key>a</Key><Value>b</Value></Tag></Filter>{TWO_DAYS}"), 501),
        (format!("{ON}<Filter><ObjectSizeGreaterThan>9</ObjectSizeGreaterThan></Filter>{TWO_DAYS}"), 501),
        (format!("{ON}<Expiration><Date>2030-01-01T00:00:00Z</Date></Expiration>"), 501),
        (format!("{ON}<Transition><Days>1</Days></Transition>"), 501),
        (format!("{ON}<Expiration><Days>0</Days></Expiration>"), 400),
        (format!("<Status>On</Status>{TWO_DAYS}"), 400),
        (ON.into(), 400),
        (format!("{ON}<Filter>logs/</Filter>{TWO_DAYS}"), 400),
        (format!("{ON}<Prefix><![CDATA[logs/]]></Prefix>{TWO_DAYS}"), 400),
    ] {
        daemon.s3("PUT /files?lifecycle").body(rules(&[&rule])).expect(status).await;
    }
    daemon.s3("GET /files?lifecycle").expect(404).await;
}
