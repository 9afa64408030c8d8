//! Conditional and partial requests (RFC 9110, section 13).

use std::{
    ops::Range,
    str::FromStr,
    time::{SystemTime, UNIX_EPOCH},
};

use http::{
    HeaderMap, HeaderName, Method,
    header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE},
};
use quern_proto::ObjectId;
use quern_service::UNKNOWN_SIZE;

use super::range::ByteRange;

/// What can serve as an entity tag.
pub trait Tag: Copy + FromStr + PartialEq {}

impl Tag for ObjectId {}

/// Another server's entity tag, which is only ever compared.
#[derive(Clone, Copy, PartialEq)]
pub struct ForeignTag(blake3::Hash);

impl Tag for ForeignTag {}

impl ForeignTag {
    /// With or without its quotes.
    pub fn of(text: &str) -> Self {
        Self(blake3::hash(text.trim_start_matches("W/").trim_matches('"').as_bytes()))
    }
}

impl FromStr for ForeignTag {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if text.is_empty() { Err(()) } else { Ok(Self::of(text)) }
    }
}

/// What conditions are tested against. The id is the entity tag.
#[derive(Debug, Clone, Copy)]
pub struct Version<T = ObjectId> {
    pub id: T,
    /// An object that is found by id has no date.
    pub modified: Option<SystemTime>,
}

impl<T: Tag> Version<T> {
    /// `None` if either date is missing, which makes the condition void.
    fn is_newer_than(self, seconds: Option<u64>) -> Option<bool> {
        Some(whole_seconds(self.modified?) > seconds?)
    }
}

/// How a `GET` or `HEAD` is answered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    Whole,
    Part(Range<u64>),
    NotModified,
    PreconditionFailed,
    Unsatisfiable,
}

#[derive(Debug, Clone)]
pub struct Conditions {
    if_match: Option<String>,
    if_none_match: Option<String>,
    /// Dates are in whole seconds since 1970, which is all that HTTP can say.
    if_unmodified_since: Option<u64>,
    if_modified_since: Option<u64>,
    if_range: Option<String>,
    range: Option<ByteRange>,
}

impl Conditions {
    pub fn new(method: &Method, headers: &HeaderMap) -> Self {
        let date = |name| httpdate::parse_http_date(&joined(headers, name)?).ok().map(whole_seconds);
        Self {
            if_match: joined(headers, IF_MATCH),
            if_none_match: joined(headers, IF_NONE_MATCH),
            if_unmodified_since: date(IF_UNMODIFIED_SINCE),
            if_modified_since: date(IF_MODIFIED_SINCE),
            if_range: joined(headers, IF_RANGE),
            range: joined(headers, RANGE)
                .filter(|_| method == Method::GET)
                .and_then(|text| ByteRange::parse(&text)),
        }
    }

    pub fn select(&self, version: Version<impl Tag>, size: u64) -> Selection {
        if !self.is_as_expected(Some(version)) {
            return Selection::PreconditionFailed;
        }
        let is_cached = match &self.if_none_match {
            Some(tags) => lists_weakly(tags, version.id),
            None => version.is_newer_than(self.if_modified_since) == Some(false),
        };
        if is_cached {
            return Selection::NotModified;
        }
        // A name can change twice in a second, so a date in `If-Range` is never a strong match.
        let is_same = self.if_range.as_ref().is_none_or(|tag| is_tag_of(tag, version.id));
        match self.range.filter(|_| is_same && size != UNKNOWN_SIZE).map(|range| range.within(size)) {
            Some(Some(part)) if !part.is_empty() => Selection::Part(part),
            Some(None) => Selection::Unsatisfiable,
            _ => Selection::Whole,
        }
    }

    pub fn names(&self, id: impl Tag) -> bool {
        [&self.if_match, &self.if_none_match]
            .into_iter()
            .flatten()
            .any(|tags| tags != "*" && lists_weakly(tags, id))
    }

    pub fn guards_writes(&self) -> bool {
        self.if_match.is_some() || self.if_none_match.is_some() || self.if_unmodified_since.is_some()
    }

    /// Whether a `PUT` or `DELETE` may replace `current`.
    pub fn allows_write(&self, current: Option<Version<impl Tag>>) -> bool {
        let is_excluded =
            self.if_none_match.as_ref().zip(current).is_some_and(|(tags, it)| lists_weakly(tags, it.id));
        self.is_as_expected(current) && !is_excluded
    }

    /// Whether a write asks only that something be there.
    pub fn accepts_any_version(&self) -> bool {
        self.if_match.as_deref() == Some("*") && self.if_none_match.is_none()
    }

    fn is_as_expected(&self, current: Option<Version<impl Tag>>) -> bool {
        match &self.if_match {
            Some(tags) => current.is_some_and(|it| lists_strongly(tags, it.id)),
            None => current.and_then(|it| it.is_newer_than(self.if_unmodified_since)) != Some(true),
        }
    }
}

/// All lines of one header, as a list.
fn joined(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    let lines =
        headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
    lines.reduce(|list, line| list + "," + &line)
}

fn whole_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

fn lists_strongly(tags: &str, id: impl Tag) -> bool {
    tags == "*" || tags.split(',').any(|tag| is_tag_of(tag.trim(), id))
}

fn lists_weakly(tags: &str, id: impl Tag) -> bool {
    tags == "*" || tags.split(',').any(|tag| is_tag_of(tag.trim().trim_start_matches("W/"), id))
}

/// The quotes are optional, since a shell eats them so easily.
fn is_tag_of(tag: &str, id: impl Tag) -> bool {
    tag.trim_matches('"').parse().ok() == Some(id)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Selection::*, *};

    const THEN: &str = "Thu, 01 Jan 1970 00:01:40 GMT";
    const BEFORE: &str = "Thu, 01 Jan 1970 00:01:39 GMT";

    fn version() -> Version {
        Version { id: ObjectId::of(b"x"), modified: Some(UNIX_EPOCH + Duration::from_millis(100_500)) }
    }

    fn conditions(headers: &[(&'static str, &str)]) -> Conditions {
        let tag = format!("\"{}\"", version().id);
        let headers = headers.iter().map(|(name, value)| {
            (HeaderName::from_static(name), value.replace("TAG", &tag).try_into().unwrap())
        });
        Conditions::new(&Method::GET, &headers.collect())
    }

    #[test]
    fn reads_take_conditions_in_the_order_of_the_rfc() {
        let range = ("range", "bytes=1-2");
        for (headers, selection) in [
            (&[("if-match", "\"other\", TAG")][..], Whole),
            (&[("if-match", "W/TAG")], PreconditionFailed),
            (&[("if-match", "\"a b\""), ("if-none-match", "TAG")], PreconditionFailed),
            (&[("if-match", "*"), ("if-unmodified-since", BEFORE)], Whole),
            (&[("if-unmodified-since", BEFORE)], PreconditionFailed),
            (&[("if-unmodified-since", THEN)], Whole),
            (&[("if-none-match", "\"other\""), ("if-none-match", "W/TAG"), range], NotModified),
            (&[("if-none-match", "\"other\""), ("if-modified-since", THEN)], Whole),
            (&[("if-modified-since", THEN)], NotModified),
            (&[("if-modified-since", BEFORE)], Whole),
            (&[("if-modified-since", "yesterday")], Whole),
            (&[("if-range", "TAG"), range], Part(1..3)),
            (&[("if-range", "W/TAG"), range], Whole),
            (&[("if-range", THEN), range], Whole),
            (&[("range", "bytes=10-")], Unsatisfiable),
        ] {
            assert_eq!(conditions(headers).select(version(), 10), selection, "{headers:?}");
        }
    }

    #[test]
    fn an_empty_object_has_a_suffix_but_no_first_byte() {
        assert_eq!(conditions(&[("range", "bytes=-5")]).select(version(), 0), Whole);
        assert_eq!(conditions(&[("range", "bytes=0-")]).select(version(), 0), Unsatisfiable);
    }

    #[test]
    fn writes_are_tested_against_what_they_would_replace() {
        for (header, if_present, if_absent) in [
            (("if-none-match", "*"), false, true),
            (("if-none-match", "\"other\""), true, true),
            (("if-match", "*"), true, false),
            (("if-match", "TAG"), true, false),
            (("if-match", "\"other\""), false, false),
            (("if-unmodified-since", BEFORE), false, true),
        ] {
            let conditions = conditions(&[header]);
            assert!(conditions.guards_writes());
            assert_eq!(conditions.allows_write(Some(version())), if_present, "{header:?}");
            assert_eq!(conditions.allows_write(None::<Version>), if_absent, "{header:?}");
        }
    }
}
