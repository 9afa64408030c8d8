//! The batch API, which gives a link for each object.

use std::collections::HashMap;

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::origin::link::{Link, Request, Web, read_json};
use crate::{
    error::origin::{Error, Result},
    origin::{http::successful, key::EMPTY_OID},
};

const ROUTE: &str = "objects/batch";

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Clone, Deserialize)]
pub struct Object {
    oid: String,
    #[serde(default)]
    pub size: u64,
    pub actions: Option<Actions>,
    pub error: Option<ObjectError>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Actions {
    pub download: Option<Link>,
    pub upload: Option<Link>,
    pub verify: Option<Link>,
}

#[derive(Clone, Deserialize)]
pub struct ObjectError {
    pub code: u16,
    #[serde(default)]
    message: String,
}

impl From<ObjectError> for Error {
    fn from(ObjectError { code, message }: ObjectError) -> Self {
        Self::of_status(code, None, message)
    }
}

fn request(operation: &str, objects: &[(&str, u64)]) -> serde_json::Value {
    let objects = Vec::from_iter(objects.iter().map(|(oid, size)| json!({ "oid": oid, "size": size })));
    json!({ "operation": operation, "transfers": ["basic"], "objects": objects })
}

/// One answer for each oid and size. A batch that is too large for the server is halved.
pub async fn ask(web: &Web, operation: &str, objects: &[(&str, u64)]) -> Result<Vec<Result<Object>>> {
    let (mut answers, mut rest, mut limit) = (HashMap::new(), objects, objects.len());
    while !rest.is_empty() {
        let (some, others) = rest.split_at(limit.min(rest.len()));
        let answer = web.send(&web.route(ROUTE), Request::PostJson(&request(operation, some))).await?;
        if answer.status() == StatusCode::PAYLOAD_TOO_LARGE && some.len() > 1 {
            limit = some.len().div_ceil(2);
            continue;
        }
        let batch: Batch = read_json(successful(answer)?).await?;
        answers.extend(batch.objects.into_iter().map(|object| (object.oid.clone(), object)));
        rest = others;
    }
    let left_out = |oid| Error::Wrong(format!("its batch leaves out {oid}"));
    Ok(objects.iter().map(|&(oid, _)| answers.get(oid).cloned().ok_or_else(|| left_out(oid))).collect())
}

pub async fn ask_one(web: &Web, operation: &str, oid: &str, size: u64) -> Result<Object> {
    ask(web, operation, &[(oid, size)]).await?.swap_remove(0)
}

pub async fn probe(web: &Web) -> Result<()> {
    let answer =
        web.send(&web.route(ROUTE), Request::PostJson(&request("download", &[(EMPTY_OID, 0)]))).await?;
    match answer.status().as_u16() {
        404 | 410 => Err(Error::NoBucket(format!("{} for a batch", answer.status()))),
        // It objects to an empty object, and so has let us in.
        400 | 422 => Ok(()),
        _ => read_json::<Batch>(successful(answer)?).await.map(drop),
    }
}
