//! The locks of an LFS server, which an edge asks about for its clients.

use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::origin::link::{Request, Web, read_json};
use crate::{
    error::origin::{Error, Result},
    origin::{
        backend::{LockAnswer, LockOrigin, LockRequest},
        http::successful,
    },
};

pub struct Locks(pub Arc<Web>);

#[async_trait]
impl LockOrigin for Locks {
    async fn ask(&self, request: &LockRequest) -> Result<LockAnswer> {
        let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let (path, request) = match request {
            LockRequest::List(pairs) => {
                let pairs = pairs.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value)));
                (format!("locks?{}", Vec::from_iter(pairs).join("&")), Request::GetJson)
            }
            LockRequest::Verify(body) => ("locks/verify".into(), Request::PostJson(body)),
            LockRequest::Create(body) => ("locks".into(), Request::PostJson(body)),
            // As a part of a path, these would lead elsewhere.
            LockRequest::Unlock { id, .. } if ["", ".", ".."].contains(&id.as_str()) => {
                return Err(Error::Rejected("no lock has this id".into()));
            }
            LockRequest::Unlock { id, body } => {
                (format!("locks/{}/unlock", escape(id)), Request::PostJson(body))
            }
        };
        let answer = self.0.send(&self.0.route(&path), request).await?;
        let status = answer.status();
        let body = match status.as_u16() {
            403 | 404 | 409 | 422 | 501 => read_json(answer).await.unwrap_or_default(),
            _ => read_json(successful(answer)?).await?,
        };
        Ok(LockAnswer { status, body })
    }
}
