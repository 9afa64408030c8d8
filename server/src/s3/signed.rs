//! A request's signature, which s3s checks on the head alone, before it parses anything.

use std::{cell::RefCell, sync::Arc};

use axum::response::Response;
use http::{Extensions, HeaderMap, Method, Uri, header::AUTHORIZATION, request::Parts};
use percent_encoding::percent_decode_str;
use quern_service::Denied;
use s3s::{
    Body, HttpResponse, S3Request, S3Response, S3Result,
    auth::{Credentials, S3Auth, SecretKey},
    route::S3Route,
    s3_error,
    service::S3Service,
};

use super::{adapter::Adapter, error, xml};

/// What s3s says of a region such as `US`, and only once it has found the signature right.
const ODD_REGION: &str = "<Error><Code>InvalidRequest</Code><Message>invalid credential region: ";

tokio::task_local! {
    /// The keys that s3s has checked this request against.
    static TRIED: RefCell<Option<Credentials>>;
}

/// Gives s3s each token's secret of this index.
pub struct Secrets(pub Arc<Adapter>, pub usize);

#[async_trait::async_trait]
impl S3Auth for Secrets {
    async fn get_secret_key(&self, access_key: &str) -> S3Result<SecretKey> {
        let secret = self.0.app.policy.read().secret_of(access_key, self.1).map(SecretKey::from);
        let secret = secret.ok_or_else(|| error::denied(Denied::WrongToken))?;
        TRIED
            .try_with(|tried| {
                tried.replace(Some(Credentials { access_key: access_key.into(), secret_key: secret.clone() }))
            })
            .ok();
        Ok(secret)
    }
}

/// `None` is a request with no signature.
#[derive(Clone)]
pub struct Signer(pub Option<Credentials>);

/// The only route of the service that checks signatures. It answers with the signer.
pub struct NameSigner;

#[async_trait::async_trait]
impl S3Route for NameSigner {
    fn is_match(&self, _: &Method, _: &Uri, _: &HeaderMap, _: &mut Extensions) -> bool {
        true
    }

    /// A signature for STS would not have to cover the body.
    async fn check_access(&self, request: &mut S3Request<Body>) -> S3Result<()> {
        match request.service.as_deref() {
            None | Some("s3") => Ok(()),
            Some(other) => Err(s3_error!(NotImplemented, "the service {other:?} is not supported")),
        }
    }

    async fn call(&self, request: S3Request<Body>) -> S3Result<S3Response<Body>> {
        let mut response = S3Response::new(Body::empty());
        response.extensions.insert(Signer(request.credentials));
        Ok(response)
    }
}

/// The error is the answer to send.
pub async fn verify([first, second]: &[S3Service; 2], head: &Parts) -> Result<Signer, Response> {
    match find_signer(first, head).await {
        Err(refusal) => find_signer(second, head).await.map_err(|_| refusal),
        signer => signer,
    }
}

async fn find_signer(checker: &S3Service, head: &Parts) -> Result<Signer, Response> {
    let request = http::Request::from_parts(head.clone(), Body::empty());
    let checking = async { (checker.call(request).await, TRIED.with(RefCell::take)) };
    let (response, tried) = TRIED.scope(RefCell::default(), checking).await;
    let mut response = response.map_err(|cause| error::response(error::internal(format!("{cause:?}"))))?;
    match (response.extensions_mut().remove(), tried) {
        (Some(signer), _) => Ok(signer),
        (None, Some(keys)) if is_sound_but_for_region(&response, head) => Ok(Signer(Some(keys))),
        (None, _) => Err(xml::mend(response)),
    }
}

/// The route has not been asked, so the service is looked at here.
fn is_sound_but_for_region(refusal: &HttpResponse, head: &Parts) -> bool {
    let document = refusal.body().bytes().unwrap_or_default();
    let query = percent_decode_str(head.uri.query().unwrap_or_default()).decode_utf8_lossy();
    let headers =
        head.headers.get_all(AUTHORIZATION).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    String::from_utf8_lossy(&document).contains(ODD_REGION)
        && !headers.chain([query]).any(|text| text.contains("/sts/aws4_request"))
}
