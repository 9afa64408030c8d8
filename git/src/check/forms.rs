//! The form of commits and tags, and the walk over all that has a form.

use super::{judge::Judge, trees::Trees};
use crate::{
    format::commit::{Commit, Tag, field, is_ref_name},
    objects::Visit,
    types::{error::Result, id::Kind},
};

/// A rule's name, and what is wrong.
type Broken = (&'static str, &'static str);

pub fn check(judge: &Judge) -> Result<()> {
    let (objects, trees) = (judge.objects, Trees::new(judge));
    let those = |is_wanted: fn(Kind) -> bool| {
        Vec::from_iter(objects.order.iter().copied().filter(|&index| is_wanted(objects[index].kind)))
    };
    objects.resolve(&those(|kind| kind != Kind::Blob), |Visit { index, content, base }| {
        let broken = match objects[index].kind {
            Kind::Tree => {
                trees.check(index, content, base);
                Ok(())
            }
            Kind::Commit => check_commit(judge, index, content),
            _ => check_tag(judge, index, content),
        };
        broken.unwrap_or_else(|(rule, cause)| judge.report(index, rule, cause));
        Ok(())
    })?;
    // A tree is checked only where it differs from its base, so one that inherits a fault has yet to be named.
    if trees.has_met_a_fault() {
        objects.resolve(&those(|kind| kind == Kind::Tree), |Visit { index, content, .. }| {
            trees.check_form(index, content);
            Ok(())
        })?;
    }
    trees.check_special_files()
}

fn check_headers(bytes: &[u8]) -> std::result::Result<(), Broken> {
    let end = memchr::memmem::find(bytes, b"\n\n");
    if memchr::memchr(0, &bytes[..end.unwrap_or(bytes.len())]).is_some() {
        return Err(("nulInHeader", "a header has a zero byte"));
    }
    if end.is_some() || bytes.ends_with(b"\n") {
        Ok(())
    } else {
        Err(("unterminatedHeader", "its last header has no end"))
    }
}

fn check_commit(judge: &Judge, index: u32, bytes: &[u8]) -> std::result::Result<(), Broken> {
    let Some(Commit { tree, parents, mut rest }) = Commit::parse(judge.objects.hash, bytes) else {
        judge.refuse(index, "it does not begin with a tree and its parents");
        return Ok(());
    };
    judge.link(index, tree, Kind::Tree);
    for parent in parents.into_iter().filter(|_| !judge.repository.shallow.contains(&judge.objects[index].id))
    {
        judge.link(index, parent, Kind::Commit);
    }
    check_headers(bytes)?;
    check_person(field(&mut rest, "author ").ok_or(("missingAuthor", "it has no author"))?)?;
    if rest.starts_with(b"author ") {
        return Err(("multipleAuthors", "it has several authors"));
    }
    check_person(field(&mut rest, "committer ").ok_or(("missingCommitter", "it has no committer"))?)?;
    memchr::memchr(0, rest).map_or(Ok(()), |_| Err(("nulInCommit", "its message has a zero byte")))
}

fn check_tag(judge: &Judge, index: u32, bytes: &[u8]) -> std::result::Result<(), Broken> {
    let Some(Tag { object, kind, name, mut rest }) = Tag::parse(judge.objects.hash, bytes) else {
        judge.refuse(index, "it does not begin with an object, its type and a name");
        return Ok(());
    };
    judge.link(index, object, kind);
    check_headers(bytes)?;
    if !is_ref_name(name) {
        judge.report(index, "badTagName", "its name is not one that a ref can have");
    }
    check_person(field(&mut rest, "tagger ").ok_or(("missingTaggerEntry", "it has no tagger"))?)
}

/// `NAME <ADDRESS> SECONDS +HHMM`
fn check_person(line: &[u8]) -> std::result::Result<(), Broken> {
    let at_bracket = |text: &'_ [u8]| memchr::memchr2(b'<', b'>', text).unwrap_or(text.len());
    let (name, rest) = line.split_at(at_bracket(line));
    let address = match (name, rest) {
        (_, [b'>', ..]) => Err(("badName", "a name has a >")),
        (_, []) => Err(("missingEmail", "a person has no address")),
        ([], _) => Err(("missingNameBeforeEmail", "a person has no name")),
        ([.., b' '], [_, address @ ..]) => Ok(address),
        _ => Err(("missingSpaceBeforeEmail", "an address has no space before it")),
    }?;
    let rest =
        address[at_bracket(address)..].strip_prefix(b">").ok_or(("badEmail", "an address is not closed"))?;
    let date = rest.strip_prefix(b" ").ok_or(("missingSpaceBeforeDate", "a date has no space before it"))?;
    let date = &date[date.iter().take_while(|byte| b" \t".contains(byte)).count()..];
    let (seconds, zone) = date.split_at(date.iter().take_while(|byte| byte.is_ascii_digit()).count());
    match (seconds, zone) {
        ([b'0', _, ..], _) => Err(("zeroPaddedDate", "a date begins with a zero")),
        ([_, ..], _) if String::from_utf8_lossy(seconds).parse::<i64>().is_err() => {
            Err(("badDateOverflow", "a date is too large"))
        }
        ([_, ..], [b' ', b'+' | b'-', digits @ ..])
            if digits.len() == 4 && digits.iter().all(u8::is_ascii_digit) =>
        {
            Ok(())
        }
        ([_, ..], [b' ', ..]) => Err(("badTimezone", "a time zone is not a sign and four digits")),
        _ => Err(("badDate", "a date is not a number")),
    }
}
