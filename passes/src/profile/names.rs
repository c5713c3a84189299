//! Reduces a function's name to what all demanglers agree on.
//!
//! | perf, which uses GNU's demangler | padfn, like LLVM's | Stem |
//! |---|---|---|
//! | `dt<int>` | `decltype(*fp + 1) dt<int>(int*)` | `dt` |
//! | `main::{lambda(int*)#2}::operator()` | `main::'lambda0'(int*)::operator()(int*) const` | `main::{2}::operator` |
//! | `f(int)::Local::g` | `f(int)::Local::g(char)` | `f::Local::g` |

/// Words that may follow a function's parameters.
const QUALIFIERS: [&str; 7] = ["const", "volatile", "restrict", "noexcept", "&", "&&", ""];
/// A pointer to a function returns a pointer to a function no more often than this.
const MOST_DECLARATORS: usize = 8;

/// The qualified name, with no return type, template argument, parameter, hash or version. Overloads, the operators of one
/// class and the instances of one template are thus hot together.
pub(super) fn stem(name: &str) -> String {
    // MSVC's symbols, fastcall's and Objective-C's are taken as they are.
    if name.starts_with(['?', '@', '-', '+']) {
        return name.into();
    }
    let (mut kept, mut rest, mut declarators) = (String::new(), name, 0);
    while let Some(letter) = rest.chars().next() {
        let ends_word = !letter.is_alphanumeric() && letter != '_';
        if letter == '@' || ends_word && (kept.ends_with("operator") || rest.starts_with(" requires ")) {
            break;
        }
        let mut length = letter.len_utf8();
        match letter {
            // The name of a function that returns a pointer to another stands within that type: `int (*f(int))(char)`.
            '(' if kept.ends_with(' ') && rest[1..].starts_with(['*', '&']) && declarators < MOST_DECLARATORS => {
                (rest, declarators) = (&rest[..group_length(rest)], declarators + 1);
            }
            '(' | '<' | '[' => length = group_length(rest),
            '{' | '\'' => {
                length = group_length(rest);
                kept += &nameless(&rest[..length]);
            }
            ')' | '>' | ']' => {}
            // The scope of a local class is a function, with its qualifiers: `A::f() const::Local`.
            ':' if !kept.ends_with(':') => {
                if !kept.ends_with(' ') {
                    kept.truncate(unqualified(&kept).len());
                }
                kept.push(letter);
            }
            _ => kept.push(letter),
        }
        rest = &rest[length..];
    }
    let last = unqualified(&kept).rsplit(' ').next().unwrap_or_default().trim_start_matches(['*', '&']);
    let last = last.trim_start_matches("::");
    let is_hash = |hash: &str| hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    last.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(last, |(path, _)| path).into()
}

/// Less the qualifiers and blanks at its end.
fn unqualified(text: &str) -> &str {
    let mut rest = text;
    while let Some(word) = QUALIFIERS.iter().find_map(|word| rest.strip_suffix(word)?.strip_suffix(' ')) {
        rest = word;
    }
    rest
}

/// The length of the bracketed group that `text` starts with. One that is not closed runs to the end.
pub(super) fn group_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let (opening, closing) = match bytes[0] {
        b'(' => (b'(', b')'),
        b'<' => (b'<', b'>'),
        b'[' => (b'[', b']'),
        b'{' => (b'{', b'}'),
        _ => return text[1..].find('\'').map_or(text.len(), |end| end + 2),
    };
    let (mut depth, mut at) = (0_usize, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            // Within parentheses, `<` and `>` may be comparisons.
            b'(' if opening == b'<' => at += group_length(&text[at..]) - 1,
            b'>' if bytes[at - 1] == b'-' => {}
            _ if byte == opening => depth += 1,
            _ if byte == closing => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            break;
        }
    }
    at
}

/// One spelling for a lambda or a type with no name. GNU counts them `#1`, `#2`, and LLVM with nothing, `0`.
fn nameless(group: &str) -> String {
    let digits = |text: &str| text.trim_start_matches(|letter: char| !letter.is_ascii_digit()).parse::<u32>().ok();
    let serial = match group.strip_prefix('\'') {
        Some(llvm) => digits(llvm.trim_end_matches('\'')).map_or(1, |serial| serial.saturating_add(2)),
        None if !group.ends_with('}') => return "{".into(),
        // Rust's older symbols do not number their closures.
        None if group.contains("closure") => 0,
        None => group.rsplit_once('#').and_then(|(_, serial)| digits(serial.trim_end_matches('}'))).unwrap_or(0),
    };
    format!("{{{serial}}}")
}
