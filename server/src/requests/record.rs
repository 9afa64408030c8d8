//! One request, from its head to its end.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use axum::response::Response;
use http::{Method, Request, StatusCode, header::CONTENT_LENGTH};
use hyper::body::{Body, Incoming};
use jiff::Timestamp;
use tracing::{Span, field};

use super::{
    bodies::{AnswerBody, Delivery, RequestBody},
    id::{REQUEST_ID, request_id},
    notable::Topic,
    recorder::Recorder,
    remarks::{ErrorCode, Remarks, Route},
    summary::Summary,
};
use crate::logging::REQUESTS;

/// nginx's status for a client that has left. It is counted, and never sent.
const ABANDONED: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => panic!("not a status"),
};

/// It is written when it is dropped, however the request ends.
pub struct Record {
    recorder: Arc<Recorder>,
    /// The request must be answered inside it.
    pub span: Span,
    started: Instant,
    peer: SocketAddr,
    method: Method,
    /// A copy, since the original would keep the connection from reusing its buffer.
    path: String,
    remarks: Remarks,
    status: Option<StatusCode>,
    code: Option<ErrorCode>,
    delivery: Delivery,
}

impl Record {
    pub fn begin(
        recorder: Arc<Recorder>,
        peer: SocketAddr,
        mut request: Request<Incoming>,
    ) -> (Self, Request<RequestBody>) {
        // At the highest level, since an error needs its id most.
        let span = tracing::error_span!(target: REQUESTS, "request", request_id = field::Empty);
        let remarks = Remarks::default();
        if !span.is_disabled() {
            span.record("request_id", remarks.0.id.get_or_init(|| request_id(request.headers())).as_str());
        }
        remarks.0.has_whole_body.store(request.body().is_end_stream(), Relaxed);
        request.extensions_mut().insert(remarks.clone());
        let record = Self {
            recorder,
            span,
            started: Instant::now(),
            peer,
            method: request.method().clone(),
            path: request.uri().path().to_owned(),
            remarks: remarks.clone(),
            status: None,
            code: None,
            delivery: Delivery::default(),
        };
        (record, request.map(|body| RequestBody { body, remarks }))
    }

    pub fn answer(mut self, mut response: Response) -> Response<AnswerBody<Self>> {
        if let Some(id) = self.remarks.0.id.get().and_then(|id| id.try_into().ok()) {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        let (status, elapsed) = (response.status(), self.started.elapsed());
        self.recorder.metrics.time(self.route_label(), &self.method, elapsed);
        let duration_us = elapsed.as_micros() as u64;
        tracing::debug!(method = %self.method, path = self.path, status = status.as_u16(), duration_us, "answered");

        self.status = Some(status);
        self.code = response.extensions_mut().remove();
        self.delivery.due_bytes = due_bytes(&self.method, &response);
        response.map(|body| AnswerBody { body, owner: self })
    }

    fn route_label(&self) -> &str {
        self.remarks.0.route.get().map_or("unknown", Route::label)
    }

    /// `broken_by` is why the answer did not all go out.
    fn summary<'a>(&'a self, broken_by: Option<&'a str>) -> Summary<'a> {
        let (noted, status) = (&self.remarks.0, self.status.unwrap_or(ABANDONED));
        Summary {
            time: format!("{:.3}", Timestamp::now()),
            peer: SocketAddr::new(self.peer.ip().to_canonical(), self.peer.port()),
            token: noted.token.get().map(String::as_str),
            method: self.method.as_str(),
            path: &self.path,
            bucket: noted.bucket.get().cloned().or_else(|| noted.route.get()?.bucket_in(&self.path)),
            status: status.as_u16(),
            error: self.code.as_ref().map(|code| code.0.as_ref()).or(broken_by),
            received_bytes: noted.received_bytes.load(Relaxed),
            sent_bytes: self.delivery.sent_bytes,
            duration_us: self.started.elapsed().as_micros() as u64,
            finished: broken_by.is_none() && (status.is_success() || noted.has_whole_body.load(Relaxed)),
            request_id: noted.id.get().map(String::as_str),
        }
    }
}

/// hyper stops asking for a body once it has had this much.
fn due_bytes(method: &Method, response: &Response) -> Option<u64> {
    if method == Method::HEAD
        || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    {
        return Some(0);
    }
    let stated = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    response.body().size_hint().exact().or_else(stated)
}

impl AsMut<Delivery> for Record {
    fn as_mut(&mut self) -> &mut Delivery {
        &mut self.delivery
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Delivery { sent_bytes, due_bytes, has_failed } = self.delivery;
        let (counted_as, broken_by) = match self.status {
            Some(_) if has_failed => (StatusCode::INTERNAL_SERVER_ERROR, Some("cut_short")),
            Some(status) if due_bytes == Some(sent_bytes) => (status, None),
            _ => (ABANDONED, Some("abandoned")),
        };
        self.recorder.metrics.count(self.route_label(), &self.method, counted_as);

        let topic =
            Topic::of(&self.method, self.status, self.remarks.0.act.get().copied(), broken_by.is_some());
        if topic.is_some() || self.recorder.has_access_log() {
            self.span.in_scope(|| self.recorder.write(&self.summary(broken_by), topic));
        }
    }
}
