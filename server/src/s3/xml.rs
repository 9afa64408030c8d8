//! Corrections to the documents that s3s writes.

use axum::{body::Body, response::Response};
use http::header::CONTENT_LENGTH;
use s3s::HttpResponse;

use crate::requests::ErrorCode;

/// For the errors that s3s gives no message.
const MESSAGES: [(&str, &str); 6] = [
    (
        "SignatureDoesNotMatch",
        "check the secret key, and that any proxy passes on the Host header and the path unchanged",
    ),
    ("InvalidBucketName", "a bucket name is 3 to 63 lower-case letters, digits, dots and hyphens"),
    ("KeyTooLongError", "a key is at most 1024 bytes"),
    ("InvalidURI", "the path and the query must be percent-encoded UTF-8"),
    ("MalformedXML", "the body is not the XML that this operation takes"),
    ("MissingContentLength", "send Content-Length"),
];

/// An object's bytes are a stream, and pass unchanged.
pub fn mend(mut response: HttpResponse) -> Response {
    let Some(document) = response.body().bytes().filter(|bytes| !bytes.is_empty()) else {
        return response.map(Body::new);
    };
    // A parser would read a bare carriage return in a key as a line feed. XML has no way to write most other controls.
    let document = String::from_utf8_lossy(&document).replace('\r', "&#13;");
    let mut document = document
        .replace(|it| matches!(it, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    if let Some(start) = document.strip_suffix("</Code></Error>")
        && let Some((_, message)) = MESSAGES.iter().find(|(code, _)| start.ends_with(code))
    {
        document = format!("{start}</Code><Message>{message}</Message></Error>");
    }
    // Amazon gives this one ETag without its quotes.
    if document.ends_with("</GetObjectAttributesResponse>") {
        document = document.replace("<ETag>\"", "<ETag>").replace("\"</ETag>", "</ETag>");
    }
    if !response.status().is_success()
        && let Some((code, _)) = document.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'))
    {
        response.extensions_mut().insert(ErrorCode(code.to_owned().into()));
    }
    response.map(|_| document.into())
}

/// Gives an error the id that the logs have for its request.
pub async fn identify(response: Response, id: &str) -> Response {
    let (mut head, body) = response.into_parts();
    let document = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let ending = format!("<RequestId>{}</RequestId></Error>", maud::html!((id)).into_string());
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(super::fields::to_header("x-amz-request-id", id));
    Response::from_parts(head, String::from_utf8_lossy(&document).replace("</Error>", &ending).into())
}
