use std::marker::PhantomData;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::Method;
use quern_proto::wire::{BASES_HEADER, STALE_HEADER};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Client, Error,
    client::{escape, read_json, whole_body},
};

/// A list or a manifest, read a page at a time.
#[must_use]
pub struct Pages<T> {
    client: Client,
    /// Ends in `?` or `&`.
    first_path: String,
    next_path: Option<String>,
    is_stale: bool,
    wants_bases: bool,
    item: PhantomData<fn() -> T>,
}

#[derive(Deserialize)]
struct EitherPage<T> {
    #[serde(alias = "chunks")]
    items: Vec<T>,
    next: Option<String>,
}

impl<T: DeserializeOwned> Pages<T> {
    pub(crate) fn of_list(client: Client, path: &str, prefix: &str) -> Self {
        Self::starting_at(client, format!("{path}?prefix={}&", escape(prefix)))
    }

    pub(crate) fn of_manifest(client: Client, path: &str) -> Self {
        Self::starting_at(client, format!("{path}?"))
    }

    /// From the chunk that contains `offset`, and with the bases of deltas if the server tells them.
    pub(crate) fn of_manifest_from(client: Client, path: &str, offset: u64, limit: usize) -> Self {
        let mut pages = Self::starting_at(client, format!("{path}?limit={limit}&"));
        let cursor = BASE64_URL_SAFE_NO_PAD.encode(offset.to_be_bytes());
        pages.next_path = Some(format!("{}cursor={cursor}", pages.first_path));
        Self { wants_bases: true, ..pages }
    }

    fn starting_at(client: Client, first_path: String) -> Self {
        Self {
            client,
            next_path: Some(first_path.clone()),
            first_path,
            is_stale: false,
            wants_bases: false,
            item: PhantomData,
        }
    }

    /// Whether a page so far had only an edge's copies, because its origin was down.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// `None` after the last page. After an error, the same page is asked for again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<T>>, Error> {
        let Some(path) = &self.next_path else { return Ok(None) };
        let mut head = self.client.request(Method::GET, path);
        if self.wants_bases {
            head = head.header(BASES_HEADER, "true");
        }
        let answer = self.client.send(head, whole_body(Vec::new())).await?;
        self.is_stale |= answer.headers().contains_key(STALE_HEADER);
        let page: EitherPage<T> = read_json(answer).await?;
        self.next_path = page.next.map(|cursor| format!("{}cursor={}", self.first_path, escape(&cursor)));
        Ok(Some(page.items))
    }
}
