//! The syntax of a repository's `config` and of `.gitmodules`.

use std::{iter::Peekable, str::Chars};

/// Its section and key are in lower case.
pub struct Setting {
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// A key alone means "true".
    pub value: String,
}

/// The settings before the first mistake, and whether there was none.
pub fn parse(bytes: &[u8]) -> (Vec<Setting>, bool) {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut settings = Vec::new();
    let is_whole =
        read_all(&mut text.trim_start_matches('\u{feff}').chars().peekable(), &mut settings).is_some();
    (settings, is_whole)
}

fn take_while(text: &mut Peekable<Chars>, is_wanted: impl Fn(&char) -> bool) -> String {
    std::iter::from_fn(|| text.next_if(&is_wanted)).collect()
}

fn read_all(text: &mut Peekable<Chars>, settings: &mut Vec<Setting>) -> Option<()> {
    let (mut section, mut subsection) = (String::new(), None);
    loop {
        take_while(text, char::is_ascii_whitespace);
        match text.peek() {
            None => return Some(()),
            Some('#' | ';') => drop(take_while(text, |&letter| letter != '\n')),
            Some('[') => (section, subsection) = read_header(text)?,
            Some(first) => {
                first.is_ascii_alphabetic().then_some(())?;
                let key =
                    take_while(text, |it| it.is_ascii_alphanumeric() || *it == '-').to_ascii_lowercase();
                take_while(text, |letter| matches!(letter, ' ' | '\t'));
                let value = match text.next() {
                    Some('=') => read_value(text)?,
                    next => next.is_none_or(|next| next == '\n').then(|| "true".into())?,
                };
                settings.push(Setting {
                    section: section.clone(),
                    subsection: subsection.clone(),
                    key,
                    value,
                });
            }
        }
    }
}

fn read_header(text: &mut Peekable<Chars>) -> Option<(String, Option<String>)> {
    text.next();
    let name =
        take_while(text, |it| it.is_ascii_alphanumeric() || matches!(it, '-' | '.')).to_ascii_lowercase();
    let mut inner = name.split_once('.').map(|(_, inner)| inner.to_owned());
    if !take_while(text, |letter| matches!(letter, ' ' | '\t')).is_empty() {
        text.next_if_eq(&'"')?;
        let inner = inner.insert(inner.as_ref().map_or(String::new(), |start| format!("{start}.")));
        while text.next_if_eq(&'"').is_none() {
            text.next_if_eq(&'\\');
            inner.push(text.next_if(|&letter| letter != '\n')?);
        }
    }
    text.next_if_eq(&']').and(Some((name.split('.').next()?.into(), inner)))
}

fn read_value(text: &mut Peekable<Chars>) -> Option<String> {
    let (mut value, mut kept, mut is_quoted) = (String::new(), 0, false);
    while let Some(letter) = text.next().filter(|&letter| letter != '\n') {
        match letter {
            '#' | ';' if !is_quoted => drop(take_while(text, |&letter| letter != '\n')),
            ' ' | '\t' | '\r' if !is_quoted => value.extend((!value.is_empty()).then_some(letter)),
            _ => {
                match (letter, (letter == '\\').then(|| text.next()).flatten()) {
                    ('"', _) => is_quoted = !is_quoted,
                    ('\\', None | Some('\n')) => {}
                    (_, Some(escaped)) => value.push("\n\t\x08\\\"".chars().nth("ntb\\\"".find(escaped)?)?),
                    (_, None) => value.push(letter),
                }
                kept = value.len();
            }
        }
    }
    value.truncate(kept);
    (!is_quoted).then_some(value)
}
