//! The daemon's address as a client sees it, for answers that must hold whole links.
//!
//! A proxy's headers are believed from anyone, since the links go back only to whoever sent them.

use http::{
    HeaderMap,
    header::{FORWARDED, HOST},
    uri::{Authority, PathAndQuery},
};

use super::problem::Problem;

/// Such as `https://files.example/quern`, with no slash at the end.
pub fn base_url(headers: &HeaderMap, is_tls: bool) -> Result<String, Problem> {
    // Each proxy appends to these lists, so the first entry is the client's view.
    let first = |name: &str| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let forwarded = |wanted: &str| {
        let mut pairs = first(FORWARDED.as_str())?.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim_matches('"'))
    };
    let invalid = |what| {
        Problem::bad_request("invalid_request", format!("no link can be made from the request's {what}"))
    };

    let scheme = forwarded("proto").or_else(|| {
        ["x-forwarded-proto", "x-forwarded-scheme", "x-forwarded-ssl"].into_iter().find_map(first)
    });
    let is_tls =
        scheme.map_or(is_tls, |scheme| ["https", "on"].iter().any(|it| scheme.eq_ignore_ascii_case(it)));
    let host = forwarded("host").or_else(|| first("x-forwarded-host")).or_else(|| first(HOST.as_str()));
    let host = host.and_then(|host| host.parse::<Authority>().ok()).ok_or_else(|| invalid("Host"))?;
    let port = first("x-forwarded-port").and_then(|text| text.parse::<u16>().ok());
    let port = port.filter(|&port| host.port().is_none() && port != if is_tls { 443 } else { 80 });
    let host = port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
    let prefix = format!("/{}", first("x-forwarded-prefix").unwrap_or_default().trim_matches('/'));
    let prefix = prefix.parse::<PathAndQuery>().map_err(|_| invalid("X-Forwarded-Prefix"))?;
    Ok(format!("{}://{host}{}", if is_tls { "https" } else { "http" }, prefix.path().trim_end_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(lines: &[(&str, &str)], is_tls: bool) -> Option<String> {
        let lines = lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        base_url(&lines.collect(), is_tls).ok()
    }

    #[test]
    fn the_outermost_proxy_decides_the_link() {
        let host = ("host", "[::1]:7070");
        for (lines, expected) in [
            (&[host][..], "http://[::1]:7070"),
            (&[host, ("x-forwarded-proto", "HTTPS, http")], "https://[::1]:7070"),
            (&[host, ("x-forwarded-host", "a.example:8443, b")], "http://a.example:8443"),
            (
                &[host, ("x-forwarded-host", "a"), ("x-forwarded-port", "8443"), ("x-forwarded-ssl", "on")],
                "https://a:8443",
            ),
            (&[("host", "a"), ("x-forwarded-port", "443"), ("x-forwarded-scheme", "https")], "https://a"),
            (&[host, ("x-forwarded-prefix", "/quern/")], "http://[::1]:7070/quern"),
            (
                &[host, ("forwarded", r#"for=x;Host="a.example:1"; proto=https, host=b"#)],
                "https://a.example:1",
            ),
        ] {
            assert_eq!(url(lines, false).unwrap(), expected);
        }
        assert_eq!(url(&[host], true).unwrap(), "https://[::1]:7070");
        assert_eq!(url(&[host, ("x-forwarded-proto", "http")], true).unwrap(), "http://[::1]:7070");
        for lines in [&[][..], &[("host", "a/b")], &[host, ("x-forwarded-prefix", "a b")]] {
            assert_eq!(url(lines, false), None, "{lines:?}");
        }
    }
}
