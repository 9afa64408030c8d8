//! One spelling for each path, which cannot lead out of the folder that it is joined to.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode, utf8_percent_encode};

use crate::origin::link::may_climb;

const IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');
const IN_SEGMENT: &AsciiSet =
    &IN_QUERY.add(b'%').add(b'/').add(b'?').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
/// The name of the folder itself, since none is empty.
const ROOT: &str = "/";

/// `None` if it might climb.
pub fn normal(text: &str) -> Option<String> {
    let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let respell =
        |segment| percent_encode(&Vec::from_iter(percent_decode_str(segment)), IN_SEGMENT).to_string();
    let path = Vec::from_iter(path.trim_start_matches('/').split('/').map(respell)).join("/");
    let name =
        format!("{}{}", if path.is_empty() { ROOT } else { &path }, utf8_percent_encode(query, IN_QUERY));
    (!may_climb(&path)).then_some(name)
}

/// S3, which serves many repositories, reads a plus in a path as a space.
pub fn to_ask_for(name: &str) -> String {
    let (path, query) = name.split_at(name.find('?').unwrap_or(name.len()));
    path.trim_start_matches('/').replace('+', "%2B") + query
}

/// Whether apt, conda, dnf or apk finds packages by it. An old one would name packages that have gone, or not agree with
/// a newer index that lists it.
pub fn is_index(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name);
    let stem = file.split('.').next().unwrap_or(file);
    let is_listed =
        ["InRelease", "Release", "Packages", "Sources", "APKINDEX", "repomd", "channeldata"].contains(&stem);
    let is_in_dists = name.split('/').any(|folder| folder == "dists") && !name.contains("/by-hash/");
    is_listed || is_in_dists || (stem.contains("repodata") && !file.ends_with(".conda"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_have_one_name() {
        for (text, name) in [
            ("pool/a%7eb%2b1 é.deb", "pool/a~b+1%20%C3%A9.deb"),
            ("@scope%2fname?a=%2f#b", "@scope%2Fname?a=%2f%23b"),
            ("//other.example/a..b/", "other.example/a..b/"),
            ("", "/"),
            ("?a", "/?a"),
        ] {
            assert_eq!(normal(text).unwrap(), name);
            assert_eq!(normal(name).unwrap(), name);
        }
    }

    #[test]
    fn no_path_climbs() {
        for text in [
            "..",
            "a/../..",
            "%2e%2E/a",
            "..%2fa",
            "a\\..\\b",
            "%252e%252e/a",
            "..;/a",
            "..%20/a",
            "..%00",
            "..%3f",
        ] {
            assert_eq!(normal(text), None, "{text}");
        }
    }
}
