//! Decodes the call frame instructions of a CIE or an FDE, and tells where each lies, so that it can be edited or copied.

use gimli::constants::*;
use padfn_format::bytes::{Cursor, Slice};
use padfn_format::error::Result;

use crate::cfi::Cie;

/// Three instructions hold an operand in these bits of their opcode.
pub(crate) const OPERAND_BITS: u8 = 0x3f;

/// Registers have DWARF's numbers. The CFA is the canonical frame address: the caller's stack pointer.
#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    Nop,
    /// The next row starts so many bytes on.
    Advance(u64),
    /// Says how to find the caller's value of this register.
    Rule(u64),
    /// Gives this register the rule that it has in the CIE.
    Restore(u64),
    Cfa {
        register: u64,
        offset: i64,
    },
    CfaRegister(u64),
    CfaOffset(i64),
    CfaExpression,
    Remember,
    RestoreRemembered,
    /// How many bytes of arguments are on the stack, which a landing pad expects to be gone.
    ArgsSize(u64),
    /// It is unknown, names an address, or reads the instruction pointer. Nothing behind it can be read.
    Immovable,
}

impl Instruction {
    #[inline]
    pub fn read(program: &mut Cursor, cie: &Cie) -> Result<Self> {
        let opcode = program.u8()?;
        let operand = u64::from(opcode & OPERAND_BITS);
        let factored = |offset: i64| offset.wrapping_mul(cie.data_alignment);
        Ok(match DwCfa(if opcode <= OPERAND_BITS { opcode } else { opcode & !OPERAND_BITS }) {
            DW_CFA_nop => Self::Nop,
            DW_CFA_advance_loc => Self::Advance(operand),
            DW_CFA_advance_loc1 => Self::Advance(program.uint(1)?),
            DW_CFA_advance_loc2 => Self::Advance(program.uint(2)?),
            DW_CFA_advance_loc4 => Self::Advance(program.uint(4)?),
            DW_CFA_offset => program.uleb().map(|_| Self::Rule(operand))?,
            DW_CFA_undefined | DW_CFA_same_value => Self::Rule(program.uleb()?),
            DW_CFA_offset_extended | DW_CFA_register | DW_CFA_val_offset | DW_CFA_GNU_negative_offset_extended => {
                let register = program.uleb()?;
                program.uleb().map(|_| Self::Rule(register))?
            }
            DW_CFA_offset_extended_sf | DW_CFA_val_offset_sf => {
                let register = program.uleb()?;
                program.sleb().map(|_| Self::Rule(register))?
            }
            DW_CFA_expression | DW_CFA_val_expression => Self::Rule(program.uleb()?).with_expression(program, cie)?,
            DW_CFA_restore => Self::Restore(operand),
            DW_CFA_restore_extended => Self::Restore(program.uleb()?),
            DW_CFA_def_cfa => Self::Cfa { register: program.uleb()?, offset: program.uleb()? as i64 },
            DW_CFA_def_cfa_sf => Self::Cfa { register: program.uleb()?, offset: factored(program.sleb()?) },
            DW_CFA_def_cfa_register => Self::CfaRegister(program.uleb()?),
            DW_CFA_def_cfa_offset => Self::CfaOffset(program.uleb()? as i64),
            DW_CFA_def_cfa_offset_sf => Self::CfaOffset(factored(program.sleb()?)),
            DW_CFA_def_cfa_expression => Self::CfaExpression.with_expression(program, cie)?,
            DW_CFA_remember_state => Self::Remember,
            DW_CFA_restore_state => Self::RestoreRemembered,
            DW_CFA_GNU_args_size => Self::ArgsSize(program.uleb()?),
            _ => Self::Immovable,
        })
    }

    /// Reads the instruction's expression, which may depend on the instruction pointer, as a PLT's does.
    fn with_expression(self, program: &mut Cursor, cie: &Cie) -> Result<Self> {
        let length = program.uleb()?;
        let expression = gimli::Expression(Slice::new(program.take(length)?.rest(), gimli::LittleEndian));
        let encoding = gimli::Encoding { address_size: cie.address_size, format: gimli::Format::Dwarf32, version: 4 };
        let may_read_pointer = Iterator::any(&mut expression.operations(encoding), |operation| match operation {
            Ok(gimli::Operation::RegisterOffset { register, .. } | gimli::Operation::Register { register }) => {
                u64::from(register.0) == cie.return_register
            }
            other => other.is_err(),
        });
        Ok(if may_read_pointer { Self::Immovable } else { self })
    }
}

/// Appends the instruction that starts a row so many bytes on.
pub(crate) fn push_advance(out: &mut Vec<u8>, distance: u32) {
    let (opcode, size) = match distance {
        0 => return,
        _ if distance <= OPERAND_BITS.into() => (DW_CFA_advance_loc.0 | distance as u8, 0),
        _ if distance <= u8::MAX.into() => (DW_CFA_advance_loc1.0, 1),
        _ if distance <= u16::MAX.into() => (DW_CFA_advance_loc2.0, 2),
        _ => (DW_CFA_advance_loc4.0, 4),
    };
    out.push(opcode);
    out.extend(&distance.to_le_bytes()[..size]);
}
