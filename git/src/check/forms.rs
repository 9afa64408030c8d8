//! The form of commits and tags, and the walk over all that has a form.

use super::{judge::Judge, trees::Trees};
use crate::{
    format::commit::{Commit, Tag, field, is_ref_name},
    objects::Visit,
    types::{error::Result, id::Kind},
};

/// An error has a rule's name, and what is wrong.
type Verdict = std::result::Result<(), (&'static str, &'static str)>;

pub fn check(judge: &Judge) -> Result<()> {
    let (objects, trees) = (judge.objects, Trees::new(judge));
    let those = |is_wanted: fn(Kind) -> bool| {
        Vec::from_iter(objects.order.iter().copied().filter(|&index| is_wanted(objects[index].kind)))
    };
    objects.resolve(&those(|kind| kind != Kind::Blob), |Visit { index, content, base }| {
        // Any rule may be excused, so none that is broken hides the next.
        let report = |checked: Verdict| {
            checked.unwrap_or_else(|(rule, cause)| judge.report(index, rule, cause));
        };
        match objects[index].kind {
            Kind::Tree => trees.check(index, content, base),
            Kind::Commit => check_commit(judge, index, content, report),
            _ => check_tag(judge, index, content, report),
        }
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

fn check_headers(bytes: &[u8]) -> Verdict {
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

fn check_commit(judge: &Judge, index: u32, bytes: &[u8], report: impl Fn(Verdict)) {
    let Some(Commit { tree, parents, mut rest }) = Commit::parse(judge.objects.hash, bytes) else {
        return judge.refuse(index, "it does not begin with a tree and its parents");
    };
    judge.link(index, tree, Kind::Tree);
    for parent in parents.into_iter().filter(|_| !judge.repository.shallow.contains(&judge.objects[index].id))
    {
        judge.link(index, parent, Kind::Commit);
    }
    report(check_headers(bytes));
    report(field(&mut rest, "author ").map_or(Err(("missingAuthor", "it has no author")), check_person));
    while let Some(author) = field(&mut rest, "author ") {
        report(check_person(author));
        report(Err(("multipleAuthors", "it has several authors")));
    }
    report(
        field(&mut rest, "committer ").map_or(Err(("missingCommitter", "it has no committer")), check_person),
    );
    report(memchr::memchr(0, rest).map_or(Ok(()), |_| Err(("nulInCommit", "its message has a zero byte"))));
}

fn check_tag(judge: &Judge, index: u32, bytes: &[u8], report: impl Fn(Verdict)) {
    let Some(Tag { object, kind, name, mut rest }) = Tag::parse(judge.objects.hash, bytes) else {
        return judge.refuse(index, "it does not begin with an object, its type and a name");
    };
    judge.link(index, object, kind);
    report(check_headers(bytes));
    if !is_ref_name(name) {
        report(Err(("badTagName", "its name is not one that a ref can have")));
    }
    report(field(&mut rest, "tagger ").map_or(Err(("missingTaggerEntry", "it has no tagger")), check_person));
}

/// `NAME <ADDRESS> SECONDS +HHMM`
fn check_person(line: &[u8]) -> Verdict {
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
