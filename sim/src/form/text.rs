//! Spells an instruction as LLVM does, from its form's template.
//!
//! In a template `&` is the stem of the mnemonic and `~` a tab. `@m` is the memory operand, `@t` the branch target, `@k`
//! the mask and `@r` the rounding mode. The others take an operand's number: `@o` its register, `@w`, `@d` and `@q` that
//! register at another width, `@i` and `@u` its immediate, signed and unsigned.

use super::{STEMS, operand, row_of};
use crate::{Statement, Syntax};
use iced_x86::{Formatter, GasFormatter, Instruction, IntelFormatter, Mnemonic, OpKind, Register};
use std::sync::LazyLock;

static TEMPLATES: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!("../../models/llvm/templates.txt").lines().collect());

const FLOAT_PREDICATES: &str = "eq lt le unord neq nlt nle ord eq_uq nge ngt false neq_oq ge gt true eq_os lt_oq le_oq \
    unord_s neq_us nlt_uq nle_uq ord_s eq_us nge_uq ngt_uq false_os neq_os ge_oq gt_oq true_us";

fn number(value: i64, hex: bool) -> String {
    match (hex, value < 0) {
        (false, _) => value.to_string(),
        (true, false) => format!("{value:#x}"),
        (true, true) => format!("-{:#x}", value.unsigned_abs()),
    }
}

/// A comparison's mnemonic with the predicate in it, if its immediate has a name.
fn with_predicate(instruction: &Instruction, stem: &str) -> Option<String> {
    let families = [
        ("cmp", FLOAT_PREDICATES, 8),
        ("vcmp", FLOAT_PREDICATES, 32),
        ("vpcmp", "eq lt le - neq nlt nle", 7),
        ("vpcom", "lt le gt ge eq neq false true", 8),
    ];
    families.into_iter().find_map(|(family, names, count)| {
        let kind = stem.strip_prefix(family).filter(|kind| kind.len() <= 2 && !kind.is_empty())?;
        let is_vector = instruction.op0_register().is_vector_register() || instruction.op0_register().is_k();
        let value = instruction.try_immediate(instruction.op_count().checked_sub(1)?).ok().filter(|_| is_vector)?;
        let name = names.split(' ').take(count).nth(value as usize).filter(|&name| name != "-")?;
        Some(format!("{family}{name}{kind}"))
    })
}

fn prefixes(instruction: &Instruction) -> String {
    let is_indirect = instruction.is_jmp_near_indirect() || instruction.is_call_near_indirect();
    let all = [
        ("lock\t\t", instruction.has_lock_prefix()),
        ("notrack\t\t", is_indirect && instruction.segment_prefix() == Register::DS),
        ("repne\t\t", instruction.has_repne_prefix()),
        ("rep\t\t", instruction.has_rep_prefix()),
    ];
    all.into_iter().filter(|prefix| prefix.1).map(|prefix| prefix.0).collect()
}

fn displacement(statement: &Statement, hex: bool) -> String {
    let instruction = &statement.instruction;
    let value = match instruction.memory_displ_size() {
        _ if instruction.is_ip_rel_memory_operand() => {
            (instruction.memory_displacement64().wrapping_sub(instruction.next_ip()) as i32).into()
        }
        8 => instruction.memory_displacement64() as i64,
        _ if instruction.memory_base().is_gpr16() => (instruction.memory_displacement32() as i16).into(),
        _ => (instruction.memory_displacement32() as i32).into(),
    };
    statement
        .spelling
        .displacement
        .clone()
        .unwrap_or_else(|| if value == 0 { String::new() } else { number(value, hex) })
}

fn immediate(statement: &Statement, at: u32, signed: bool, intel: bool, hex: bool) -> String {
    if let Some(symbol) = &statement.spelling.operand {
        return if intel { format!("offset {symbol}") } else { symbol.clone() };
    }
    let values = operand::immediate(&statement.instruction, at).unwrap_or_default();
    let is_masked = !signed && statement.instruction.op_kind(at) == OpKind::Immediate8;
    let written = statement.spelling.immediate.filter(|&value| !is_masked && (value == values.0 || value == values.1));
    number(written.unwrap_or(if signed { values.0 } else { values.1 }), hex)
}

pub(crate) fn text(statement: &Statement, syntax: Syntax, hex: bool) -> String {
    let (instruction, intel) = (&statement.instruction, syntax == Syntax::Intel);
    let Some(row) = row_of(instruction) else { return unknown_to_llvm(instruction, intel) };
    let stem = &STEMS[row.stem.0.into()..][..row.stem.1.into()];
    // The forms with a bare address were spelled for one of 64 bits.
    let stem = if stem == "movabs"
        && instruction.memory_displ_size() != 8
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
    {
        "mov"
    } else {
        stem
    };
    let mut template = TEMPLATES[usize::from(row.template)].split('|').nth(intel.into()).unwrap_or_default();
    let (named, shortened) = (with_predicate(instruction, stem), &mut String::new());
    if named.is_some() {
        let at = instruction.op_count() - 1;
        let forms = ["$@u#, ", "$@i#, ", ", @u#", ", @i#"].map(|form| form.replace('#', &at.to_string()));
        *shortened = forms.iter().fold(template.to_string(), |template, form| template.replace(form, ""));
        template = shortened;
    }

    let mut text = prefixes(instruction);
    let mut letters = template.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '&' => text += named.as_deref().unwrap_or(stem),
            '~' => text.push('\t'),
            '@' => text += &placeholder(statement, &mut letters, intel, hex),
            _ => text.push(letter),
        }
    }
    // A template spells out a string instruction's source, which alone can take a segment.
    let is_overridden = instruction.is_string_instruction() && instruction.has_segment_prefix();
    let source = ["(%rsi)", "(%esi)", "[rsi]", "[esi]"]
        .into_iter()
        .filter(|_| is_overridden)
        .find_map(|source| text.find(source));
    if let Some(at) = source {
        text.insert_str(at, &(operand::register(instruction.segment_prefix(), intel) + ":"));
    }
    text
}

fn placeholder(statement: &Statement, letters: &mut std::str::Chars, intel: bool, hex: bool) -> String {
    let instruction = &statement.instruction;
    let letter = letters.next().unwrap_or_default();
    let mut at = || letters.next().and_then(|digit| digit.to_digit(10)).unwrap_or_default();
    match letter {
        'm' => {
            let mut plain = *instruction;
            if instruction.segment_prefix() == Register::DS
                && matches!(plain.mnemonic(), Mnemonic::Jmp | Mnemonic::Call)
            {
                plain.set_segment_prefix(Register::None);
            }
            operand::memory(&plain, &displacement(statement, hex), intel)
        }
        't' => match (statement.spelling.immediate, &statement.spelling.operand) {
            (Some(written), _) => number(written, hex),
            (None, Some(symbol)) => symbol.clone(),
            (None, None) => format!("{:#x}", instruction.near_branch_target()),
        },
        'k' => operand::register(instruction.op_mask(), intel),
        'r' => operand::rounding(instruction).into(),
        'o' => operand::register(instruction.op_register(at()), intel),
        'i' | 'u' => immediate(statement, at(), letter == 'i', intel, hex),
        _ => operand::register(operand::resized(instruction.op_register(at()), letter), intel),
    }
}

fn unknown_to_llvm(instruction: &Instruction, intel: bool) -> String {
    let mut text = String::new();
    if intel {
        IntelFormatter::new().format(instruction, &mut text);
    } else {
        GasFormatter::new().format(instruction, &mut text);
    }
    text
}
