//! Picks out of an instruction's source what its bytes will not tell: its symbols, and the sign of its immediate.

use std::collections::HashSet;
use std::sync::LazyLock;

use iced_x86::Register;
use padfn_sim::{Spelling, Syntax};

use super::lexer::is_symbol_letter;

const PREFIXES: [&str; 12] =
    ["lock", "rep", "repe", "repz", "repne", "repnz", "notrack", "bnd", "data16", "addr32", "rex64", "cs"];
const INTEL_WORDS: [&str; 15] = [
    "byte", "word", "dword", "fword", "qword", "tbyte", "mmword", "xmmword", "ymmword", "zmmword", "ptr", "bcst",
    "offset", "flat", "short",
];

fn is_register(word: &str) -> bool {
    static NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let names = Register::values().skip(1).map(|register| format!("{register:?}").to_lowercase());
        names.chain((8..16).map(|number| format!("r{number}b"))).chain(["st".into()]).collect()
    });
    NAMES.contains(&word.to_ascii_lowercase())
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter| !is_symbol_letter(letter)).filter(|word| !word.is_empty())
}

/// The label that `1b` or `1f` refers to.
pub(super) fn numbered_label(word: &str) -> Option<&str> {
    word.strip_suffix(['b', 'f']).filter(|digits| digits.parse::<u64>().is_ok())
}

/// Whether a word of an expression stands for something other than a number that the assembler knows.
fn is_symbol(word: &str, constants: &HashSet<String>) -> bool {
    numbered_label(word).is_some()
        || !word.starts_with(|letter: char| letter.is_ascii_digit()) && !constants.contains(word)
}

/// Whether a definition names a symbol. Registers, characters and a macro's parameters are none.
pub(super) fn is_symbolic(expression: &str, constants: &HashSet<String>) -> bool {
    let counts = |word: &&str| !word.contains('\\') && !is_register(word);
    !expression.contains('\'') && words(expression).filter(counts).any(|word| is_symbol(word, constants))
}

pub(super) fn integer(text: &str) -> Option<i64> {
    let digits = text.trim_start_matches('-');
    let value =
        digits.strip_prefix("0x").map_or_else(|| digits.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())?;
    Some(if digits == text { value as i64 } else { (value as i64).wrapping_neg() })
}

/// An operand's expression, with no registers and no spaces, and whether it is an immediate.
fn att_expression(operand: &str) -> (&str, bool) {
    match operand.strip_prefix('$') {
        Some(immediate) => (immediate, true),
        None => {
            let address = operand.trim_start_matches('*');
            let address = address.split_once(':').filter(|_| address.starts_with('%')).map_or(address, |parts| parts.1);
            (address[..address.find(['%', '{']).unwrap_or(address.len())].trim_end_matches(['(', ',', ' ']), false)
        }
    }
}

fn intel_expression(operand: &str) -> (String, bool) {
    let is_keyword = |word: &str| INTEL_WORDS.iter().any(|known| known.eq_ignore_ascii_case(word));
    let operand = &operand[..operand.find('{').unwrap_or(operand.len())];
    let bare: String = operand
        .split_inclusive([' ', '\t', ':'])
        .filter(|word| !is_keyword(word.trim_end_matches([' ', '\t', ':'])))
        .collect();
    let sum = bare.rsplit(':').next().unwrap_or_default().replace('[', "+").replace(']', "").replace('-', "+-");
    let terms: Vec<&str> =
        sum.split('+').map(str::trim).filter(|term| !term.is_empty() && !words(term).any(is_register)).collect();
    let is_memory = bare.contains(['[', ':']) || words(operand).any(|word| word.eq_ignore_ascii_case("ptr"));
    (terms.join("+").replace("+-", "-"), !is_memory)
}

/// Whether an instruction is a jump or a call, and its operands.
pub(super) fn branch_and_operands(statement: &str) -> (bool, &str) {
    let mut operands = statement;
    let mnemonic = loop {
        let (word, rest) = operands.split_once(char::is_whitespace).unwrap_or((operands, ""));
        operands = rest.trim_start();
        if !word.starts_with('{') && !PREFIXES.iter().any(|prefix| prefix.eq_ignore_ascii_case(word)) {
            break word.to_ascii_lowercase();
        }
    };
    (["j", "call", "loop", "xbegin"].iter().any(|start| mnemonic.starts_with(start)), operands)
}

pub(super) fn spelling(statement: &str, syntax: Syntax, constants: &HashSet<String>) -> Spelling {
    let ((branches, operands), mut spelling) = (branch_and_operands(statement), Spelling::default());
    spelling.is_unplaced = true;
    // What a macro's parameter stands for is not known here.
    for operand in operands.split(',').map(str::trim).filter(|operand| !operand.contains(['\\', '\''])) {
        let (expression, is_immediate) = match syntax {
            Syntax::Intel => intel_expression(operand),
            Syntax::Att => match att_expression(operand) {
                (target, false) if branches && !operands.contains(['*', '%']) => (target.into(), true),
                (expression, is_immediate) => (expression.into(), is_immediate),
            },
        };
        if words(&expression).any(|word| is_symbol(word, constants))
            || branches && is_immediate && !expression.is_empty()
        {
            let shown = Some(expression.split_whitespace().collect::<String>().replace(char::is_control, "?"));
            *if is_immediate { &mut spelling.operand } else { &mut spelling.displacement } = shown;
        }
        if is_immediate {
            spelling.immediate = integer(&expression).or(spelling.immediate);
        }
    }
    spelling
}
