//! Numbers with their base in a last letter, as Intel's manuals and MASM write them: `0f0h`, `110b`, `17o`, `12d`.
//! llvm-mca reads them in either syntax, and assemblers mostly do not.

use std::borrow::Cow;

use super::lexer::is_symbol_letter;

fn value(word: &str) -> Option<(u64, u32)> {
    let (digits, suffix) = word.split_at_checked(word.len().checked_sub(1)?)?;
    let radix = match suffix {
        "h" | "H" => 16,
        "d" | "D" | "t" | "T" => 10,
        "o" | "O" | "q" | "Q" => 8,
        "b" | "B" | "y" | "Y" => 2,
        _ => return None,
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    digits.starts_with(|letter: char| letter.is_ascii_digit()).then_some((value, radix))
}

/// The text with such numbers in decimal. `is_label` says whether a word like `1b` refers to a label instead.
pub(super) fn without_suffixes(text: &str, is_label: impl Fn(&str) -> bool) -> Cow<'_, str> {
    let (mut plain, mut copied, mut start, mut is_quoted) = (String::new(), 0, 0, false);
    for (at, letter) in text.char_indices().chain([(text.len(), ' ')]).filter(|&(_, letter)| !is_symbol_letter(letter))
    {
        let word = text[start..at].trim_start_matches('$');
        if let Some((value, _)) = value(word).filter(|&(_, radix)| !(is_quoted || radix == 2 && is_label(word))) {
            plain += &text[copied..at - word.len()];
            plain += &value.to_string();
            copied = at;
        }
        (start, is_quoted) = (at + letter.len_utf8(), is_quoted ^ (letter == '"'));
    }
    if copied == 0 { text.into() } else { (plain + &text[copied..]).into() }
}

#[test]
fn only_numbers_are_rewritten() {
    let plain = |text| without_suffixes(text, |word| word == "1b");
    assert_eq!(plain("op $0f0h, -110b(%rax), [17o+12D], 0b1h"), "op $240, -6(%rax), [15+12], 177");
    let kept = "op ah, r10d, 0x1b, 0b11, 1b, 2b, 1f, {1to16}, x.10h, \"10h\", ä";
    assert_eq!(plain(kept), kept);
}
