//! Assembly text as input: AT&T or Intel syntax, as compilers print it.

mod assembler;
mod lexer;
mod numbers;
mod outline;
mod regions;
mod spelling;

use std::path::Path;

use iced_x86::{Code, Decoder, DecoderOptions, OpKind};
use padfn_sim::{Spelling, Statement, Syntax};

use super::markers::{self, Marker};
use super::{Origin, Region};
use crate::error::{Context, Result};
use crate::files::documents;
use crate::terminal;
use assembler::{Assembled, Assembler, Complaint};
use outline::{Kind, Line, Outline};
use regions::{IACA, Regions};

pub(crate) struct Settings<'a> {
    pub assembler: Option<&'a Path>,
    /// The mode and the dialect at the start of the text.
    pub bitness: u32,
    pub syntax: Syntax,
    /// Leave out the instructions that the assembler refuses.
    pub skips_errors: bool,
    /// Follow `LLVM-MCA-LATENCY`.
    pub takes_latencies: bool,
}

/// The regions of a source file, and the dialect in which it ends.
pub(crate) fn regions(bytes: &[u8], path: &Path, settings: &Settings) -> Result<(Vec<Region>, Syntax)> {
    let text = documents::decode(bytes);
    let mut outline = Outline::new(settings.bitness, settings.syntax);
    outline.read(&text, path);
    outline.finish();
    if outline.lines.iter().any(|line| line.text.contains('\0')) {
        return Err("neither assembly text nor a kind of file that padfn reads").about(path);
    }
    let assembled = assemble(&mut outline.lines, settings)?;
    Ok((cut(&outline.lines, assembled, path, settings)?, outline.syntax))
}

/// As [`regions`], with no assembler: each line of instructions gets the next one of `code`.
#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8], code: &[u8]) {
    let (path, syntax) = (Path::new("in.s"), Syntax::Att);
    let mut outline = Outline::new(64, syntax);
    outline.read(&documents::decode(bytes), path);
    let (mut starts, mut at) = (Vec::new(), 0);
    for (index, line) in outline.lines.iter().enumerate() {
        starts.push(assembler::LineStart { offset: at, line: index });
        if let Kind::Instruction { bitness, .. } = line.kind {
            at += Statement::decode(bitness, &code[at..], 0).map_or(0, |statement| statement.bytes().len());
        }
    }
    let settings = Settings { assembler: None, bitness: 64, syntax, skips_errors: false, takes_latencies: true };
    _ = cut(&outline.lines, Assembled { code: code[..at].to_vec(), starts }, path, &settings);
}

/// Hands each line's instructions to the regions that are open there.
fn cut(lines: &[Line], Assembled { code, starts }: Assembled, path: &Path, settings: &Settings) -> Result<Vec<Region>> {
    let mut regions = Regions::new(Origin::Line(path.display().to_string().into(), 1));
    let (mut at, mut latency) = (0, None);
    for (number, start) in starts.iter().enumerate() {
        let Line { kind, origin, text } = &lines[start.line];
        let end = starts.get(number + 1).map_or(code.len(), |next| next.offset);
        match kind {
            Kind::Directive => {}
            Kind::Begin(name) => regions.begin(name, origin)?,
            Kind::End(name) => regions.end(name, origin)?,
            Kind::Latency(cycles) => latency = cycles.filter(|_| settings.takes_latencies),
            Kind::Instruction { bitness, syntax, spelling } => {
                // An instruction is of the line that has its last byte, since a prefix may have a line of its own.
                while at < end {
                    if let Some((marker, length)) = markers::at_start_of(&code[at..]) {
                        at += length;
                        match marker {
                            Marker::Start => regions.begin(IACA, origin)?,
                            Marker::End => regions.end(IACA, origin)?,
                        }
                        continue;
                    }
                    let Some(statement) = Statement::decode(*bitness, &code[at..], at as u64) else {
                        let cause = "padfn cannot decode this instruction";
                        if !settings.skips_errors {
                            return Err(origin.error(cause));
                        }
                        terminal::note(format_args!("{origin}: warning: {cause}; left out"));
                        at = end;
                        break;
                    };
                    if at + statement.bytes().len() > end {
                        break;
                    }
                    at += statement.bytes().len();
                    let statement =
                        unresolved(in_written_order(statement, *bitness, *syntax, text), *bitness, spelling);
                    regions.push(&latency.into_iter().fold(statement, Statement::with_latency), origin)?;
                }
            }
        }
    }
    regions.finish()
}

fn assemble(lines: &mut [Line], settings: &Settings) -> Result<Assembled> {
    let assembler = Assembler { program: settings.assembler, bitness: settings.bitness, syntax: settings.syntax };
    loop {
        let mut complaints = match assembler.run(lines)? {
            Ok(assembled) => return Ok(assembled),
            Err(complaints) => complaints,
        };
        complaints.sort_by_key(|complaint| complaint.line);
        complaints.dedup_by_key(|complaint| complaint.line);
        for Complaint { line, cause } in complaints {
            let line = &mut lines[line];
            if !settings.skips_errors || !matches!(line.kind, Kind::Instruction { .. }) {
                return Err(line.origin.error(cause));
            }
            terminal::note(format_args!("{}: warning: {cause}; left out", line.origin));
            (line.text, line.kind) = (String::new(), Kind::Directive);
        }
    }
}

/// The fields of a ModRM byte: the mode in which both operands are registers, and those two.
const MODRM_REGISTERS: u8 = 0xc0;
const MODRM_REG: u8 = 0x38;
const MODRM_RM: u8 = 0x07;
/// The REX prefixes, and their bits that extend ModRM's `reg` and `rm`.
const REX_FIRST: u8 = 0x40;
const REX_LAST: u8 = 0x4f;
const REX_R: u8 = 0b100;
const REX_B: u8 = 0b001;
/// A near conditional jump is `0f 8x`, and the short one `7x`.
const NEAR_JCC_ABOVE_SHORT: u8 = 0x10;
const JMP_SHORT: u8 = 0xeb;

/// Assemblers differ on which register of an exchange goes where. LLVM's way keeps the order of the source.
fn in_written_order(statement: Statement, bitness: u32, syntax: Syntax, source: &str) -> Statement {
    use Code::{Xchg_rm8_r8, Xchg_rm16_r16, Xchg_rm32_r32, Xchg_rm64_r64};
    let instruction = statement.instruction();
    let exchanges = matches!(instruction.code(), Xchg_rm8_r8 | Xchg_rm16_r16 | Xchg_rm32_r32 | Xchg_rm64_r64);
    let last = |text: &str| text.rsplit(',').next().unwrap_or_default().trim().to_ascii_lowercase();
    if !exchanges || instruction.op0_kind() != OpKind::Register || last(&statement.text(syntax)) == last(source) {
        return statement;
    }
    let mut bytes = statement.bytes().to_vec();
    if let [.., modrm] = &mut bytes[..] {
        *modrm = MODRM_REGISTERS | *modrm << 3 & MODRM_REG | *modrm >> 3 & MODRM_RM;
    }
    if let [.., rex @ REX_FIRST..=REX_LAST, _, _] = &mut bytes[..] {
        *rex = *rex & !(REX_R | REX_B) | *rex << 2 & REX_R | *rex >> 2 & REX_B;
    }
    Statement::decode(bitness, &bytes, instruction.ip()).unwrap_or(statement)
}

/// The instruction as llvm-mca has it, before any layout: a jump is short, and a field that holds a symbol is zero.
fn unresolved(statement: Statement, bitness: u32, spelling: &Spelling) -> Statement {
    if spelling.operand.is_none() && spelling.displacement.is_none() {
        return statement.spelled(spelling.clone());
    }
    let mut bytes = statement.bytes().to_vec();
    let mut decoder = Decoder::new(bitness, statement.bytes(), DecoderOptions::NONE);
    let instruction = decoder.decode();
    let (fields, mut spelling) = (decoder.get_constant_offsets(&instruction), spelling.clone());
    // In Intel syntax, a bare symbol can be a memory operand.
    if !fields.has_immediate() && spelling.displacement.is_none() {
        spelling.displacement = spelling.operand.take();
    }
    if spelling.displacement.is_some() {
        bytes[fields.displacement_offset()..][..fields.displacement_size()].fill(0);
    }
    if spelling.operand.is_some() {
        bytes[fields.immediate_offset()..][..fields.immediate_size()].fill(0);
    }
    let at = fields.immediate_offset();
    if instruction.is_jcc_near() {
        bytes.splice(at - 2.., [bytes[at - 1] - NEAR_JCC_ABOVE_SHORT, 0]);
    } else if instruction.is_jmp_near() {
        bytes.splice(at - 1.., [JMP_SHORT, 0]);
    }
    Statement::decode(bitness, &bytes, statement.instruction().ip()).unwrap_or(statement).spelled(spelling)
}
