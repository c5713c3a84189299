//! Cuts assembly text into labels, statements and comments.

use std::borrow::Cow;

#[derive(Debug, PartialEq)]
pub(super) enum Token<'t> {
    Label(Cow<'t, str>),
    Statement(Cow<'t, str>),
    Comment(&'t str),
}

/// The length of the string or character constant that `bytes` start with. It ends with its line at the latest.
fn quoted(bytes: &[u8]) -> usize {
    match bytes {
        [b'\'', b'\\', _, b'\'', ..] => 4,
        [b'\'', _, b'\'', ..] => 3,
        [b'"', ..] => {
            let mut at = 1;
            while bytes.get(at).is_some_and(|byte| !b"\"\r\n".contains(byte)) {
                at += 1 + usize::from(matches!(bytes[at..], [b'\\', b'"' | b'\\', ..]));
            }
            at + usize::from(bytes.get(at) == Some(&b'"'))
        }
        _ => 1,
    }
}

pub(super) fn is_symbol_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_.$@?\\".contains(letter) || !letter.is_ascii()
}

/// The label that a statement starts with, and what follows its colon.
fn label(text: &str) -> Option<(&str, &str)> {
    // In a macro, `\()` ends the name of a parameter.
    let is_joint =
        |at: usize| text[..at].ends_with('\\') && text[at..].starts_with("()") || text[..at].ends_with("\\(");
    let ends = |&(at, letter): &(usize, char)| !is_symbol_letter(letter) && !is_joint(at);
    let length = if text.starts_with('"') { quoted(text.as_bytes()) } else { text.char_indices().find(ends)?.0 };
    Some((&text[..length], text[length..].trim_start().strip_prefix(':')?)).filter(|_| length > 0)
}

fn push_statement<'t>(text: &'t str, line: usize, tokens: &mut Vec<(usize, Token<'t>)>) {
    let mut rest = text.trim();
    while let Some((name, after)) = label(rest) {
        tokens.push((line, Token::Label(name.into())));
        rest = after.trim_start();
    }
    tokens.extend((!rest.is_empty()).then(|| (line, Token::Statement(rest.into()))));
}

/// Each token with the number of its line.
pub(super) fn tokens(text: &str) -> Vec<(usize, Token<'_>)> {
    let (bytes, mut tokens) = (text.as_bytes(), Vec::new());
    let (mut start, mut at, mut line) = (0, 0, 1);
    // What a statement had before a comment in the middle of it.
    let mut head = String::new();
    loop {
        let rest = &bytes[at..];
        match rest {
            [b'/', b'*', ..] => {
                let end = text[at + 2..].find("*/").map_or(text.len(), |length| at + 2 + length);
                head += &text[start..at];
                head.push(' ');
                tokens.push((line, Token::Comment(&text[at + 2..end])));
                line += text[at..end].matches('\n').count();
                at = (end + 2).min(text.len());
                start = at;
            }
            [] | [b';' | b'\n' | b'\r' | b'#', ..] | [b'/', b'/', ..] => {
                if head.is_empty() {
                    push_statement(&text[start..at], line, &mut tokens);
                } else {
                    let (whole, mut own) = (std::mem::take(&mut head) + &text[start..at], Vec::new());
                    push_statement(&whole, line, &mut own);
                    tokens.extend(own.into_iter().filter_map(|(line, token)| match token {
                        Token::Label(name) => Some((line, Token::Label(name.into_owned().into()))),
                        Token::Statement(text) => Some((line, Token::Statement(text.into_owned().into()))),
                        Token::Comment(_) => None,
                    }));
                }
                match rest {
                    [] => return tokens,
                    [b'#' | b'/', ..] => {
                        let end = text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length);
                        tokens.push((line, Token::Comment(text[at..end].trim_start_matches(['#', '/']))));
                        at = end;
                    }
                    [b';', ..] | [b'\r', b'\n', ..] => at += 1,
                    _ => (at, line) = (at + 1, line + 1),
                }
                start = at;
            }
            _ => at += quoted(rest),
        }
    }
}

#[test]
fn separators_within_quotes_separate_nothing() {
    use Token::*;
    let found = tokens("a: 1: movb $'#', /* low */ %al; .ascii \"\\\";#\" # end\r\n\rret");
    let wanted = [
        (1, Comment(" low ")),
        (1, Label("a".into())),
        (1, Label("1".into())),
        (1, Statement("movb $'#',   %al".into())),
        (1, Statement(".ascii \"\\\";#\"".into())),
        (1, Comment(" end")),
        (3, Statement("ret".into())),
    ];
    assert_eq!(found, wanted);
}
