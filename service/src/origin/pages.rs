//! Lists that an origin gives in pages, each with a `Link` to the next.

use http::header::LINK;
use reqwest::{Response, Url};
use serde_json::Value;

use super::{
    http::{MAX_DOCUMENT_BYTES, document},
    link::Link,
};
use crate::error::origin::{Error, Result};

/// What a page counts as, so that a list of endless empty ones ends too.
const LEAST_PAGE_BYTES: usize = 8 << 10;

/// All pages of a JSON list, whose items are at `pointer` in each. `None` if there is no first page.
pub async fn all_pages<F: Future<Output = Result<Option<Response>>>>(
    first: Link,
    pointer: &str,
    ask: impl Fn(Link) -> F,
) -> Result<Option<Vec<Value>>> {
    let home = Url::parse(&first.href).ok().map(|url| url.origin());
    let (mut next, mut items, mut total_bytes) = (Some(first), None, 0);
    while let Some(link) = next {
        let Some(page) = ask(link).await? else {
            return if items.is_none() { Ok(None) } else { Err(Error::Moved) };
        };
        // It is asked for with the same credentials, and this page may have come from a redirect.
        next = match next_page(&page) {
            Some(url) if Some(url.origin()) != home => {
                return Err(Error::Wrong("its list goes on at another host".into()));
            }
            url => url.map(Link::to),
        };
        let bytes = document(page).await?;
        total_bytes += bytes.len().max(LEAST_PAGE_BYTES);
        let page = serde_json::from_slice::<Value>(&bytes).ok().filter(|_| total_bytes <= MAX_DOCUMENT_BYTES);
        let mut page = page.ok_or_else(|| Error::Wrong("its list is too long, or not JSON".into()))?;
        let more = page.pointer_mut(pointer).and_then(Value::as_array_mut).map(std::mem::take);
        items.get_or_insert_with(Vec::new).extend(more.unwrap_or_default());
    }
    Ok(items)
}

fn next_page(page: &Response) -> Option<Url> {
    let links = page.headers().get_all(LINK).iter().filter_map(|line| line.to_str().ok());
    let mut links = links.flat_map(|line| line.split('<')).filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, about)| about.replace(['"', ' '], "").contains(";rel=next"))?;
    page.url().join(target).ok()
}
