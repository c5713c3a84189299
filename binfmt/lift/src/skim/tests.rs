use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpKind};

use super::*;
use crate::decode::{is_direct_branch, is_landing_mark, is_nop, is_zeros};

/// False if the table gives no answer.
fn agrees_with_iced(bytes: &[u8; WINDOW], bitness: u32, info: &mut InstructionInfoFactory) -> bool {
    let Some(skimmed) = skim(bytes, 0, bitness) else { return false };
    let mut decoder = Decoder::with_ip(bitness, bytes, 0, DecoderOptions::NONE);
    let instruction = decoder.decode();
    let fields = decoder.get_constant_offsets(&instruction);
    let is_relative = instruction.is_ip_rel_memory_operand();
    let is_special = is_nop(&instruction) || is_zeros(&instruction) || is_landing_mark(&instruction);
    let kind = match instruction.flow_control() {
        _ if instruction.is_invalid() || instruction.is_privileged() || is_special => None,
        FlowControl::Next => Some(if is_relative { Kind::Relative } else { Kind::Plain }),
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Some(Kind::Return),
        _ if instruction.is_call_near() => Some(Kind::Call),
        _ if instruction.is_jcc_short_or_near() => Some(Kind::Branch),
        _ => instruction.is_jmp_short_or_near().then_some(Kind::Jump),
    };
    let has_word = fields.displacement_size().max(fields.immediate_size()) >= 4;
    let found = (Some(skimmed.kind()), skimmed.len as usize, skimmed.has_word());
    assert_eq!(found, (kind, instruction.len(), has_word), "{bytes:02x?} in {bitness} bits");

    let relative = match is_direct_branch(&instruction) {
        true => Some((fields.immediate_offset(), fields.immediate_size(), instruction.near_branch_target())),
        false => is_relative.then(|| (fields.displacement_offset(), 4, instruction.ip_rel_memory_address())),
    };
    if let Some((offset, size, target)) = relative {
        let found = (skimmed.relative_field(), (skimmed.distance() + i64::from(skimmed.len)) as u32);
        assert_eq!(found, ((offset as u32, size as u32), target as u32), "{bytes:02x?} in {bitness} bits");
    }
    let is_on_stack = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && matches!(instruction.memory_base().full_register(), Register::RSP | Register::RBP);
    let pops = matches!(instruction.mnemonic(), Mnemonic::Pop | Mnemonic::Leave);
    assert!(skimmed.may_read_stack() || !(is_on_stack || pops), "{bytes:02x?} in {bitness} bits");
    for used in info.info(&instruction).used_registers().iter().map(|used| used.register().full_register()) {
        assert!(!used.is_gpr() || skimmed.may_use(used), "{used:?} of {bytes:02x?} in {bitness} bits");
    }
    true
}

/// Every prefix, escape, opcode and ModRM byte, and SIB bytes with every base.
#[test]
fn every_answer_is_that_of_iced() {
    let (mut answers, mut info) = (0, InstructionInfoFactory::new());
    for (bitness, rex) in [(32, &[][..]), (64, &[]), (64, &[0x41]), (64, &[0x46]), (64, &[0x4a]), (64, &[0x4d])] {
        for prefix in [&[][..], &[0x66], &[0xf2], &[0xf3]] {
            for escape in [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]] {
                let head = [prefix, rex, escape].concat();
                let mut bytes = [0; WINDOW];
                bytes[..head.len()].copy_from_slice(&head);
                for [opcode, modrm] in (0..=u16::MAX).map(u16::to_le_bytes) {
                    let sibs = if modrm & 7 == 4 && modrm < 0xc0 {
                        &[0x00, 0x0e, 0x19, 0x23, 0x24, 0x25, 0x26, 0x5a, 0xad, 0xff][..]
                    } else {
                        &[0x25]
                    };
                    for &sib in sibs {
                        let numbers = if modrm & 0x40 == 0 { [0x91, 0xa2, 0xb3, 0xc4] } else { [0; 4] };
                        bytes[head.len()..][..3].copy_from_slice(&[opcode, modrm, sib]);
                        bytes[head.len() + 3..][..4].copy_from_slice(&numbers);
                        answers += usize::from(agrees_with_iced(&bytes, bitness, &mut info));
                    }
                }
            }
        }
    }
    assert!(answers > 1_000_000, "{answers}");
}
