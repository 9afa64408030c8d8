//! Just enough of an S3 client to send what real ones never would.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, Mac};
use md5::Digest as _;
use reqwest::header::HeaderMap;
use sha2::{Digest, Sha256};

use crate::harness::{Daemon, PATIENCE};

/// Each token's secret is its name and `-secret-for-tests`.
pub const CONFIG: &str = r#"
s3.listen = "127.0.0.1:0"
tokens = [
    { name = "admin", secret = "admin-secret-for-tests", admin = true },
    { name = "reader", secret = "reader-secret-for-tests", read = ["files"] },
    { name = "writer", secret = "writer-secret-for-tests", write = ["files"] },
    { name = "appender", secret = "appender-secret-for-tests", read = ["files"], append = ["files"] },
]
"#;

/// `more` is TOML with dotted keys.
pub fn start(more: &str) -> Daemon {
    Daemon::builder().config(&format!("{CONFIG}{more}")).start()
}

impl Daemon {
    /// A request signed by `admin`. `line` is the method, a space and the target, escaped as it is signed.
    pub fn s3(&self, line: &str) -> Request {
        let (method, target) = line.split_once(' ').unwrap();
        let log = self.log();
        let host = log.split_once("serving S3 at http://").unwrap().1.split(['\n', '"']).next().unwrap();
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let request = Request {
            method: method.into(),
            target: target.into(),
            host: host.into(),
            time,
            scope: "anywhere/s3",
            ..Default::default()
        };
        request.by("admin").header("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
    }

    /// The native API, as `admin`.
    pub fn native(&self, line: &str) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.request(method.parse().unwrap(), path).bearer_auth("admin-secret-for-tests")
    }

    pub async fn native_json(&self, path: &str) -> serde_json::Value {
        self.native(&format!("GET {path}")).send().await.unwrap().json().await.unwrap()
    }

    pub async fn collect_garbage(&self) {
        let output = self.command().args(["gc", "--token", "admin-secret-for-tests"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[derive(Clone, Default)]
pub struct Request {
    method: String,
    target: String,
    pub host: String,
    /// Where it is sent, if not to its host.
    pub address: Option<String>,
    pub time: String,
    /// The region and the service that it is signed for.
    pub scope: &'static str,
    pub keys: Option<(String, String)>,
    headers: BTreeMap<String, String>,
    unsigned_headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Request {
    pub fn by(self, token: &str) -> Self {
        Self { keys: Some((token.into(), format!("{token}-secret-for-tests"))), ..self }
    }

    pub fn anonymous(self) -> Self {
        Self { keys: None, ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.into(), value.to_string());
        self
    }

    pub fn unsigned_header(mut self, name: &str, value: &str) -> Self {
        self.unsigned_headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().into(), ..self }
    }

    /// Sends `data` in aws-chunked encoding, with a `name:value` trailer if there is one.
    pub fn chunked(self, data: &[u8], is_signed: bool, trailer: Option<&str>) -> Self {
        let encoding = match (is_signed, trailer) {
            (false, _) => "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
            (true, None) => "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
            (true, Some(_)) => "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
        };
        let mut request =
            self.header("x-amz-content-sha256", encoding).header("x-amz-decoded-content-length", data.len());
        if let Some(trailer) = trailer {
            request = request.header("x-amz-trailer", trailer.split_once(':').unwrap().0);
        }
        let (mut signature, mut body) = (request.signature(), Vec::new());
        for chunk in data.chunks(70_000).chain([&[][..]]) {
            signature = request.sign("-PAYLOAD", &format!("{signature}\n{}\n{}", sha256(b""), sha256(chunk)));
            let extension = if is_signed { format!(";chunk-signature={signature}") } else { String::new() };
            body.extend(format!("{:x}{extension}\r\n", chunk.len()).bytes());
            body.extend([chunk, if chunk.is_empty() { b"" } else { b"\r\n" }].concat());
        }
        if let Some(trailer) = trailer {
            body.extend(format!("{trailer}\r\n").bytes());
            let signature =
                request.sign("-TRAILER", &format!("{signature}\n{}", sha256(format!("{trailer}\n"))));
            body.extend(format!("x-amz-trailer-signature:{signature}\r\n").bytes().filter(|_| is_signed));
        }
        request.body([&body[..], b"\r\n"].concat())
    }

    pub fn edit_body(mut self, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        edit(&mut self.body);
        self
    }

    /// Moves the signature into the query.
    pub fn presigned(mut self, seconds: u32) -> Self {
        let credential = format!("{}/{}", self.keys.as_ref().unwrap().0, self.scope()).replace('/', "%2F");
        self.target += &format!(
            "{}X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={credential}&X-Amz-Date={}\
             &X-Amz-Expires={seconds}&X-Amz-SignedHeaders=host",
            if self.target.contains('?') { '&' } else { '?' },
            self.time,
        );
        let signature = self.signature_over(&[("host", &self.host)].into(), "UNSIGNED-PAYLOAD");
        self.target += &format!("&X-Amz-Signature={signature}");
        Self { headers: BTreeMap::new(), ..self.anonymous() }
    }

    /// Signs another client's request anew, once a relay has changed it.
    pub fn sign_anew(&self, line: &str, headers: &mut HeaderMap) {
        let (method, target) = line.split_once(' ').unwrap();
        let mut request = Self { method: method.into(), target: target.into(), ..self.clone() };
        for (name, value) in headers.iter().filter(|(name, _)| *name != "authorization") {
            request.headers.insert(name.to_string(), value.to_str().unwrap().into());
        }
        let signed = request.all_headers().into_iter();
        *headers = signed.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    }

    /// The request up to its body, for a test that sends that itself.
    pub fn head(&self) -> String {
        let headers: String =
            self.all_headers().iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{} {} HTTP/1.1\r\n{headers}\r\n", self.method, self.target)
    }

    pub async fn send(self) -> Reply {
        let client =
            reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).read_timeout(PATIENCE);
        let url = format!("http://{}{}", self.address.as_ref().unwrap_or(&self.host), self.target);
        let mut request = client.build().unwrap().request(self.method.parse().unwrap(), url);
        for (name, value) in self.all_headers() {
            request = request.header(name, value.into_bytes());
        }
        let response = request.body(self.body).send().await.unwrap();
        Reply {
            line: format!("{} {}", self.method, self.target),
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await.unwrap().into(),
        }
    }

    pub async fn expect(self, status: u16) -> Reply {
        let reply = self.send().await;
        assert_eq!(reply.status, status, "{}: {:.500}", reply.line, reply.text());
        reply
    }

    pub async fn fails(self, status: u16, code: &str) -> Reply {
        let reply = self.expect(status).await;
        assert_eq!(reply.field("Code"), code, "{}: {}", reply.line, reply.text());
        reply
    }

    fn signed_headers(&self) -> BTreeMap<&str, &String> {
        let own = self.headers.iter().map(|(name, value)| (name.as_str(), value));
        own.chain([("host", &self.host), ("x-amz-date", &self.time)]).collect()
    }

    fn all_headers(&self) -> Vec<(String, String)> {
        let mut signed = self.signed_headers();
        let authorization = self.keys.as_ref().map(|(name, _)| {
            let (scope, names) = (self.scope(), Vec::from_iter(signed.keys().copied()).join(";"));
            let fields =
                format!("Credential={name}/{scope}, SignedHeaders={names}, Signature={}", self.signature());
            ("authorization".into(), format!("AWS4-HMAC-SHA256 {fields}"))
        });
        signed.retain(|name, _| authorization.is_some() || *name != "x-amz-date");
        let signed = signed.into_iter().map(|(name, value)| (name.into(), value.clone()));
        signed.chain(authorization).chain(self.unsigned_headers.clone()).collect()
    }

    fn scope(&self) -> String {
        format!("{}/{}/aws4_request", &self.time[..8], self.scope)
    }

    fn signature(&self) -> String {
        self.signature_over(&self.signed_headers(), &self.headers["x-amz-content-sha256"])
    }

    fn signature_over(&self, headers: &BTreeMap<&str, &String>, payload: &str) -> String {
        let (path, query) = self.target.split_once('?').unwrap_or((&self.target, ""));
        let mut pairs: Vec<_> =
            query.split_terminator('&').map(|it| it.split_once('=').unwrap_or((it, ""))).collect();
        pairs.sort_unstable();
        let query = Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let names = Vec::from_iter(headers.keys().copied()).join(";");
        self.sign("", &sha256(format!("{}\n{path}\n{query}\n{lines}\n{names}\n{payload}", self.method)))
    }

    fn sign(&self, kind: &str, rest: &str) -> String {
        let hmac = |key: Vec<u8>, text: &str| {
            Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(text).finalize().into_bytes().to_vec()
        };
        let key = self.scope().split('/').fold(format!("AWS4{}", self.keys.as_ref().unwrap().1).into(), hmac);
        hex::encode(hmac(key, &format!("AWS4-HMAC-SHA256{kind}\n{}\n{}\n{rest}", self.time, self.scope())))
    }
}

pub struct Reply {
    line: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| str::from_utf8(value.as_bytes()).unwrap())
    }

    /// The text of every such element, still escaped.
    pub fn fields(&self, tag: &str) -> Vec<String> {
        let (text, end) = (self.text(), format!("</{tag}>"));
        text.split(&format!("<{tag}>")).skip(1).map(|rest| rest.split_once(&end).unwrap().0.into()).collect()
    }

    /// Empty if it is missing.
    pub fn field(&self, tag: &str) -> String {
        self.fields(tag).into_iter().next().unwrap_or_default()
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn md5(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    md5::Md5::digest(bytes).to_vec()
}

pub fn md5_etag(bytes: impl AsRef<[u8]>) -> String {
    format!("\"{}\"", hex::encode(md5(bytes)))
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// Every checksum header, with its value for `bytes`.
pub fn checksums(bytes: &[u8]) -> [(&'static str, String); 5] {
    [
        ("x-amz-checksum-crc32", base64(crc_fast::crc32_iso_hdlc(bytes).to_be_bytes())),
        ("x-amz-checksum-crc32c", base64(crc_fast::crc32_iscsi(bytes).to_be_bytes())),
        ("x-amz-checksum-crc64nvme", base64(crc_fast::crc64_nvme(bytes).to_be_bytes())),
        ("x-amz-checksum-sha1", base64(sha1::Sha1::digest(bytes))),
        ("x-amz-checksum-sha256", base64(Sha256::digest(bytes))),
    ]
}
