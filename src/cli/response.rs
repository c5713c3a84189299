//! Response files: `@FILE` on a command line stands for the words in that file.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;

use crate::error::{Context, Result};
use crate::files::documents;
use crate::files::input::Binary;

/// Files may name further files. This many in all means that they go round in a circle.
const MOST_FILES: usize = 2000;

/// How a word holds white space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quoting {
    /// As GCC and binutils have it: either kind of quote, and a backslash ahead of any character.
    Gnu,
    /// Double quotes. Backslashes are plain, unless a quote follows them.
    Windows,
}

impl Quoting {
    pub const HOST: Self = if cfg!(windows) { Self::Windows } else { Self::Gnu };

    pub fn split(self, text: &[u8]) -> Vec<OsString> {
        let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
        let mut bytes = text.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            if quote.is_none() && byte.is_ascii_whitespace() {
                words.extend(word.take());
                continue;
            }
            let word = word.get_or_insert_default();
            match (byte, self) {
                (b'\\', Self::Gnu) => word.extend(bytes.next()),
                (b'\\', Self::Windows) => {
                    let run = 1 + std::iter::from_fn(|| bytes.next_if_eq(&b'\\')).count();
                    let meets_quote = bytes.peek() == Some(&b'"');
                    word.extend(std::iter::repeat_n(b'\\', if meets_quote { run / 2 } else { run }));
                    word.extend(bytes.next_if(|_| meets_quote && run % 2 == 1));
                }
                _ if quote == Some(byte) => quote = None,
                (b'"', _) | (b'\'', Self::Gnu) if quote.is_none() => quote = Some(byte),
                _ => word.push(byte),
            }
        }
        words.iter().chain(&word).map(|word| word.to_os_str_lossy().into_owned()).collect()
    }

    /// Replaces each `@FILE` for which `opens(word before, FILE)` holds. The others stay as they are.
    pub fn expand(self, words: &[OsString], opens: impl Fn(Option<&OsString>, &Path) -> bool) -> Result<Vec<OsString>> {
        let (mut expanded, mut opened) = (Vec::new(), 0);
        let mut pending: Vec<_> = words.iter().rev().cloned().collect();
        while let Some(word) = pending.pop() {
            let Some(path) = file_of(&word).filter(|path| opens(expanded.last(), path)) else {
                expanded.push(word);
                continue;
            };
            opened += 1;
            if opened > MOST_FILES {
                return Err(format!("more than {MOST_FILES} response files: does one name itself?")).about(path);
            }
            let bytes = Binary::open(path)?;
            // With no byte-order mark the words are paths, which need be no UTF-8.
            let words = match encoding_rs::Encoding::for_bom(&bytes) {
                Some(_) => self.split(documents::decode(&bytes).as_bytes()),
                None => self.split(&bytes),
            };
            pending.extend(words.into_iter().rev());
        }
        Ok(expanded)
    }
}

/// The `FILE` of `@FILE`.
pub(crate) fn file_of(word: &OsString) -> Option<&Path> {
    word.as_encoded_bytes().strip_prefix(b"@")?.to_path().ok()
}

#[cfg(test)]
mod tests {
    use super::Quoting;

    #[test]
    fn each_kind_of_quoting_has_its_rules() {
        assert_eq!(Quoting::Gnu.split(b" a\\ b 'c \"d'\r\n\r\n\"\" e\"'\"\\\\"), ["a b", "c \"d", "", "e'\\"]);
        assert_eq!(Quoting::Windows.split(br#"/Fo"a b\\" c\d it's \"e"#), [r"/Foa b\", r"c\d", "it's", "\"e"]);
    }
}
