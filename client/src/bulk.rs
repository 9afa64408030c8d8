//! Names in bulk: changes that move no data, and the space that they take.

use std::time::Duration;

use http::{Method, header::CONTENT_TYPE};
use quern_proto::{
    BucketName, Name,
    wire::{HoldItem, HoldKind, Page, UsageItem, UsageRequest},
};

use crate::{
    Bucket, Client, Error, Key,
    client::{escape, read_json, whole_body},
};

/// Which keys to remove.
#[doc(hidden)]
pub struct Removal<'a> {
    pub kind: HoldKind,
    pub prefix: &'a str,
    pub older_than: Option<Duration>,
    pub is_dry_run: bool,
}

impl Bucket {
    /// Makes `name` hold an object that the daemon has in the bucket `from`, which may be this one.
    pub async fn copy(&self, name: &Name, from: &BucketName, source: &Key) -> Result<HoldItem, Error> {
        let source = match source {
            Key::Id(id) => format!("from_id={id}"),
            Key::Name(name) => format!("from_name={}", escape(name.as_str())),
        };
        let path = format!("{}/copies/{}?from_bucket={from}&{source}", self.path, escape(name.as_str()));
        read_json(self.client.call(Method::PUT, &path).await?).await
    }

    /// Removes one page, and gives what went. The first cursor is empty.
    #[doc(hidden)]
    pub async fn remove_page(&self, removal: &Removal<'_>, cursor: &str) -> Result<Page<HoldItem>, Error> {
        let Removal { kind, prefix, older_than, is_dry_run } = removal;
        let age =
            older_than.map(|age| format!("&older_than={}ms", age.as_millis().max(1))).unwrap_or_default();
        let query = format!("prefix={}&dry_run={is_dry_run}&cursor={}{age}", escape(prefix), escape(cursor));
        let path = format!("{}/holds/{}?{query}", self.path, kind.as_str());
        read_json(self.client.call(Method::DELETE, &path).await?).await
    }
}

impl Client {
    /// One item for each scope.
    #[doc(hidden)]
    pub async fn usage(&self, request: &UsageRequest) -> Result<Vec<UsageItem>, Error> {
        let head = self.request(Method::POST, "/v1/usage").header(CONTENT_TYPE, "application/json");
        let body = whole_body(serde_json::to_vec(request).map_err(Error::nonsense)?);
        read_json::<Page<UsageItem>>(self.send(head, body).await?).await.map(|page| page.items)
    }
}
