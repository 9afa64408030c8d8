//! The connection to one daemon.
//!
//! It is built on hyper alone because URL libraries fold the names `.` and `..` away, even when escaped.

use std::{fmt, io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header, request};
use http_body_util::{BodyExt, Full, Limited, combinators::BoxBody};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quern_proto::wire::{ProblemItem, ProblemList, Stats};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::de::DeserializeOwned;

use crate::{Error, Observer, error::Mistake};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// Short, so that we drop an idle connection before the server does.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Room for a full page of the longest names with every byte escaped.
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(crate) type Body = BoxBody<Bytes, io::Error>;

pub(crate) type Answer = BoxBody<Bytes, hyper::Error>;
pub(crate) type Meter = Arc<dyn Fn(u64) + Send + Sync>;

/// Escapes all but RFC 3986's unreserved characters. That includes `/`, so a name is one path segment.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

pub(crate) fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

fn metered<B>(body: B, meter: Option<&Meter>) -> BoxBody<Bytes, B::Error>
where
    B: http_body::Body<Data = Bytes> + Send + Sync + 'static,
{
    let Some(meter) = meter.cloned() else { return body.boxed() };
    body.map_frame(move |frame| {
        meter(frame.data_ref().map_or(0, Bytes::len) as u64);
        frame
    })
    .boxed()
}

/// Settings for a [`Client`].
#[must_use]
pub struct ClientBuilder {
    server: String,
    token: Option<String>,
    ca_pem: Option<Vec<u8>>,
    meters: Option<(Meter, Meter)>,
}

impl ClientBuilder {
    /// Sends this token's secret with every request.
    pub fn token(mut self, secret: &str) -> Self {
        self.token = Some(secret.to_owned());
        self
    }

    /// Trusts these PEM certificates instead of the system's.
    pub fn ca_pem(mut self, pem: Vec<u8>) -> Self {
        self.ca_pem = Some(pem);
        self
    }

    /// Tells these the size of each piece of a body, as it is sent or received.
    pub fn meters(
        mut self,
        sent: impl Fn(u64) + Send + Sync + 'static,
        received: impl Fn(u64) + Send + Sync + 'static,
    ) -> Self {
        self.meters = Some((Arc::new(sent), Arc::new(received)));
        self
    }

    pub fn build(self) -> Result<Client, Error> {
        let uri = parse_server(&self.server)?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls_config(&uri)?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(Client {
            server: uri.to_string().trim_end_matches('/').to_owned(),
            authorization: self.token.as_deref().map(bearer).transpose()?,
            http: legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(POOL_IDLE_TIMEOUT)
                .build(connector),
            meters: self.meters,
            observer: None,
        })
    }

    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the provider that we build"
    )]
    fn tls_config(&self, uri: &Uri) -> Result<rustls::ClientConfig, Error> {
        let unusable = |cause: String| Error::Setting(format!("cannot use the CA certificates: {cause}"));
        let config =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(|cause| Error::Setting(cause.to_string()))?;
        let mut roots = rustls::RootCertStore::empty();
        if let Some(pem) = &self.ca_pem {
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
            for certificate in CertificateDer::pem_slice_iter(pem) {
                let certificate = certificate.map_err(|cause| unusable(cause.to_string()))?;
                roots.add(certificate).map_err(|cause| unusable(cause.to_string()))?;
            }
            if roots.is_empty() {
                return Err(unusable("the file holds no PEM certificate".into()));
            }
        } else if uri.scheme_str() == Some("https") {
            let config = config.with_native_roots().map_err(|cause| unusable(cause.to_string()))?;
            return Ok(config.with_no_client_auth());
        }
        Ok(config.with_root_certificates(roots).with_no_client_auth())
    }
}

/// Reads `host:port` or a URL, which may end in the path that a proxy serves the daemon under.
pub(crate) fn parse_server(text: &str) -> Result<Uri, Error> {
    let text = text.trim();
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let is_usable = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.query().is_none()
            && uri.authority().zip(uri.host()).is_some_and(|(authority, host)| {
                let port = authority.as_str().strip_prefix(host);
                !host.is_empty() && port.is_some_and(|port| port.is_empty() || authority.port().is_some())
            })
    };
    // The text is left out of the message because it may hold a password.
    url.parse().ok().filter(is_usable).ok_or_else(|| {
        Error::Setting("a server's address is http://HOST:PORT or https://HOST:PORT, with no password".into())
    })
}

pub(crate) fn bearer(secret: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", secret.trim_start_matches('\u{feff}').trim()))
        .map_err(|_| Error::Setting("the token holds a control character".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// A pool of connections to one daemon. Clones share it. It needs a Tokio runtime.
#[derive(Clone)]
pub struct Client {
    server: String,
    authorization: Option<HeaderValue>,
    http: legacy::Client<HttpsConnector<HttpConnector>, Body>,
    pub(crate) meters: Option<(Meter, Meter)>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
}

impl Client {
    /// `server` is a URL such as `https://store.example:7070`, or `host:port` for plain HTTP.
    pub fn builder(server: &str) -> ClientBuilder {
        ClientBuilder { server: server.to_owned(), token: None, ca_pem: None, meters: None }
    }

    pub async fn stats(&self) -> Result<Stats, Error> {
        self.get_json("/v1/stats").await
    }

    /// All that needs an operator, the gravest first. It is empty on a sound node.
    pub async fn problems(&self) -> Result<Vec<ProblemItem>, Error> {
        self.get_json::<ProblemList>("/v1/problems").await.map(|list| list.items)
    }

    /// Ends with any answer or failure, so it goes on only while the daemon is silent.
    #[doc(hidden)]
    pub async fn knock(&self) {
        _ = self.call(Method::GET, "/healthz").await;
    }

    /// The daemon's metrics, in Prometheus' text format.
    pub async fn metrics(&self) -> Result<String, Error> {
        let text = read_body(self.call(Method::GET, "/metrics").await?).await?;
        String::from_utf8(text.into()).map_err(Error::nonsense)
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> request::Builder {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header(header::USER_AGENT, concat!("quern/", env!("CARGO_PKG_VERSION")));
        match &self.authorization {
            Some(authorization) => request.header(header::AUTHORIZATION, authorization),
            None => request,
        }
    }

    /// Any status but a success is an error.
    pub(crate) async fn send(&self, head: request::Builder, body: Body) -> Result<Response<Answer>, Error> {
        let (sent, received) = self.meters.as_ref().map(|(sent, received)| (sent, received)).unzip();
        let request = head.body(metered(body, sent)).map_err(|cause| Error::Setting(cause.to_string()))?;
        let response = self.http.request(request).await.map_err(|cause| self.explain(&cause))?;
        let response = response.map(|body| metered(body, received));
        let status = response.status();
        self.observer.as_ref().inspect(|observer| observer.answered(status, response.headers()));
        if status.is_success() {
            return Ok(response);
        }
        Err(Error::refusal(status.as_u16(), &read_body(response).await.unwrap_or_default()))
    }

    pub(crate) async fn call(&self, method: Method, path: &str) -> Result<Response<Answer>, Error> {
        self.send(self.request(method, path), whole_body("")).await
    }

    pub(crate) async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        read_json(self.call(Method::GET, path).await?).await
    }

    /// Keeps the root cause alone: the layers above it only name parts of hyper.
    fn explain(&self, error: &legacy::Error) -> Error {
        let mut root: &(dyn std::error::Error + 'static) = error;
        // An `io::Error` does not give the error that it wraps as its source.
        while let Some(cause) =
            root.downcast_ref().and_then(io::Error::get_ref).map(|inner| inner as _).or(root.source())
        {
            root = cause;
        }
        let source = match root.downcast_ref().and_then(io::Error::raw_os_error) {
            Some(code) => io::Error::from_raw_os_error(code).into(),
            None => match tls_advice(root) {
                Some(advice) => Mistake(advice.into()).into(),
                None if root.is::<rustls::Error>() => Mistake(root.to_string()).into(),
                None => root.to_string().into(),
            },
        };
        if error.is_connect() {
            Error::Unreachable { server: self.server.clone(), source }
        } else {
            Error::Broken(source)
        }
    }
}

/// The usual mistakes with TLS, for which the libraries give only the name of a code.
fn tls_advice(cause: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    use rustls::{CertificateError as Bad, Error as Tls};
    if cause.downcast_ref().is_some_and(hyper::Error::is_parse) {
        return Some("the answer is not HTTP: if the server uses TLS, begin its address with https://");
    }
    match cause.downcast_ref()? {
        Tls::InvalidMessage(_) => {
            Some("the answer is not TLS: if the server has none, begin its address with http://")
        }
        // The last two come from a trusted authority that has the same name and another key.
        Tls::InvalidCertificate(
            Bad::UnknownIssuer
            | Bad::BadSignature
            | Bad::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => {
            Some("its certificate is not from a trusted authority: name that authority's PEM file as the CA")
        }
        Tls::InvalidCertificate(Bad::Other(other)) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            Some(
                "its certificate is marked as an authority's, and a server's must not be: \
             make it with `openssl req -addext basicConstraints=critical,CA:FALSE`",
            )
        }
        _ => None,
    }
}

async fn read_body(response: Response<Answer>) -> Result<Bytes, Error> {
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES);
    Ok(body.collect().await.map_err(Error::Broken)?.to_bytes())
}

pub(crate) async fn read_json<T: DeserializeOwned>(response: Response<Answer>) -> Result<T, Error> {
    serde_json::from_slice(&read_body(response).await?).map_err(Error::nonsense)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_url_or_a_host_and_port() {
        for (typed, url) in [
            ("localhost:7070", "http://localhost:7070/"),
            (" https://[::1]:7070/quern\r\n", "https://[::1]:7070/quern"),
        ] {
            assert_eq!(parse_server(typed).unwrap().to_string(), url);
        }
        for bad in ["", "ftp://localhost", "http://me:pw@localhost", "localhost:99999", "localhost/?a", "a b"]
        {
            assert!(parse_server(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_token_read_from_a_file_loses_its_mark_and_line_end() {
        assert_eq!(bearer("\u{feff}secret\r\n").unwrap(), "Bearer secret");
        assert!(bearer("sec\r\nret").is_err());
    }
}
