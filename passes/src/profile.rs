//! Tells hot functions from cold ones, by a profile.

use std::collections::{HashMap, HashSet};

use padfn_binfmt::Function;
use padfn_binfmt::source::demangle;

/// perf prints an address this wide. A number that ends sooner in its line is a count, as `uniq -c` prints it.
const ADDRESS_WIDTH: usize = 16;

/// The hot functions of a profile.
#[derive(Debug, Clone)]
pub struct Profile {
    /// Symbols as they are, and demangled names as their [`stem`].
    hot: HashSet<String>,
}

/// Why some text is no profile.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// The line of this number, counted from 1, has no known form.
    #[error("line {0} is neither a sample of `perf script` nor a symbol and its count")]
    Line(usize),
    /// Nothing in it could be hot.
    #[error("the profile has no sample with a symbol")]
    Empty,
}

impl Profile {
    /// Reads the output of `perf script`, or lines of a symbol and its count. The busiest functions are hot, until they
    /// hold `percent` of all samples between them. So is any that ties with one of those.
    pub fn parse(text: &str, percent: f64) -> Result<Self, ProfileError> {
        let mut counts: HashMap<&str, u64> = HashMap::new();
        let mut is_caller = false;
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let (trimmed, is_frame) = (line.trim(), line.starts_with('\t'));
            is_caller &= is_frame;
            // A sample with a call chain opens with its event. The first frame that is a real function's is the one.
            let is_heading = trimmed.ends_with(':');
            if trimmed.is_empty() || trimmed.starts_with('#') || is_heading || trimmed.ends_with(" (inlined)") {
                continue;
            }
            let (name, count) = match (counted(line), sampled(trimmed)) {
                (Some(entry), _) => entry,
                (None, Some(name)) => (name, u64::from(!std::mem::replace(&mut is_caller, is_frame))),
                (None, None) => return Err(ProfileError::Line(number)),
            };
            let total = counts.entry(name).or_default();
            *total = total.saturating_add(count);
        }
        counts.retain(|&name, &mut count| count > 0 && name != "[unknown]");
        let mut ranked: Vec<_> = counts.values().copied().collect();
        ranked.sort_unstable_by(|one, other| other.cmp(one));
        let mut missing = ranked.iter().map(|&count| count as f64).sum::<f64>() * percent / 100.0;
        let completes = |count: &&u64| {
            missing -= **count as f64;
            missing <= 0.0
        };
        let &least = ranked.iter().find(completes).or(ranked.last()).ok_or(ProfileError::Empty)?;
        Ok(Self { hot: counts.into_iter().filter(|&(_, count)| count >= least).map(|(name, _)| stem(name)).collect() })
    }

    pub(crate) fn is_hot(&self, function: &Function) -> bool {
        function.names().any(|symbol| {
            // 32-bit Windows puts an underscore ahead of every C name.
            let plain = symbol.strip_prefix('_').filter(|_| function.bitness() == 32);
            self.hot.contains(&*symbol)
                || self.hot.contains(&stem(&demangle(&symbol)))
                || plain.is_some_and(|plain| self.hot.contains(&stem(plain)))
        })
    }
}

/// `symbol 12`, also as a row of CSV or with a colon between them, or `12 symbol`.
fn counted(line: &str) -> Option<(&str, u64)> {
    const SEPARATORS: [char; 6] = [' ', '\t', ',', ';', ':', '"'];
    let trimmed = line.trim();
    let (name, count) = trimmed.trim_matches(SEPARATORS).rsplit_once(SEPARATORS)?;
    if let Ok(count) = count.parse() {
        return Some((name.trim_end_matches(SEPARATORS), count));
    }
    let (count, name) = trimmed.split_once([' ', '\t'])?;
    let is_short = line.len() - line.trim_start().len() + count.len() < ADDRESS_WIDTH;
    Some((name.trim_start(), count.parse().ok().filter(|_| is_short && sampled(name).is_none())?))
}

/// The symbol in `... 401126 symbol+0x6 (/path/of/file)`, where the offset and the file may be missing.
fn sampled(line: &str) -> Option<&str> {
    let file = [" (/", " ([", " (./"].iter().filter_map(|opening| line.rfind(opening)).min();
    let line = &line[..file.filter(|_| line.ends_with(')')).unwrap_or(line.len())];
    let is_address = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (end, _) = line.rmatch_indices(' ').find(|&(end, _)| line[..end].rsplit(' ').next().is_some_and(is_address))?;
    let name = line[end..].trim();
    Some(name.rsplit_once("+0x").map_or(name, |(name, _)| name))
}

/// What demanglers agree on: the qualified name, with no return type, template argument, parameter, hash or version.
/// Overloads and instances of one template are thus hot together.
fn stem(name: &str) -> String {
    if name.starts_with(['?', '@']) {
        return name.into();
    }
    let name = name.replace("(anonymous namespace)", "").replace("->", "");
    let (mut kept, mut depth) = (String::new(), 0_usize);
    for letter in name.chars() {
        match letter {
            _ if !letter.is_alphanumeric() && letter != '_' && kept.ends_with("operator") => break,
            '(' | '@' if depth == 0 => break,
            '<' | '[' => depth += 1,
            '>' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(letter),
            _ => {}
        }
    }
    let last = kept.split_whitespace().next_back().unwrap_or_default().trim_start_matches(['*', '&']);
    let is_hash = |hash: &str| hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    last.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(last, |(path, _)| path).into()
}

#[cfg(test)]
mod tests {
    use super::{Profile, stem};

    fn hot(text: &str, percent: f64) -> String {
        let mut names = Vec::from_iter(Profile::parse(text, percent).unwrap().hot);
        names.sort();
        names.join(" ")
    }

    #[test]
    fn each_form_of_perf_script_is_read() {
        let plain = "my prog 77 [001] 5.25:  250000 cpu-clock:u:      55d0c0de1139 add+0x9 (/tmp/a b/prog)\n\
                     my prog 77 [001] 5.26:  250000 cpu-clock:u:  ffffffff81000000 [unknown] ([unknown])\n\
                     my prog 77 [001] 5.27:  250000 cpu-clock:u:            401126 ns::f<int, 12>+0x0 (/prog (deleted))";
        assert_eq!(hot(plain, 100.0), "add ns::f");
        let chains = "prog 77 5.25: 1 cycles: \n\t            1139 tiny+0x9 (inlined)\n\t            1139 leaf+0x9 (/prog)\n\
                      \t            1200 main+0x1 (/prog)\n\nprog 77 5.26: 1 cycles: \n\t            1150 other+0x1 (/prog)\n";
        assert_eq!(hot(chains, 100.0), "leaf other");
        assert_eq!(hot("           401126 one\n           401200 two\n           401200 two\n", 60.0), "two");
    }

    #[test]
    fn the_cutoff_keeps_the_busiest_and_their_ties() {
        let counts = "# counts\nadd 90\n\tb, 4\n      4 c\nd(int, char): 2\nnever 0\n";
        assert_eq!([90.0, 91.0, 100.0].map(|percent| hot(counts, percent)), ["add", "add b c", "add b c d"]);
        assert_eq!(hot("\"a(int, char)\",5\n\"b\";\"5\";\n", 100.0), "a b");
    }

    #[test]
    fn a_stem_is_the_same_from_any_demangler() {
        for (name, wanted) in [
            ("unsigned int* ns::f<void (int)>(int) const [clone .isra.0]", "ns::f"),
            ("(anonymous namespace)::Box<int>::operator<(int)", "::Box::operator"),
            ("geo::area::h0123456789abcdef", "geo::area"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
        ] {
            assert_eq!(stem(name), wanted);
        }
    }
}
