//! What a ModRM byte says of the bytes that follow it.

#[derive(Clone, Copy)]
#[repr(align(4))]
pub(super) struct Operands {
    /// One bit: that of the byte's middle field, in the low half for an operand in memory and in the high half for a register.
    pub form: u16,
    /// The bytes of the SIB byte and the displacement.
    pub size: u8,
    /// One if the displacement stands alone. In 64-bit code it then counts from the instruction's end.
    pub has_no_base: u8,
}

pub(super) static OPERANDS: [Operands; 256] = {
    let (mut table, mut modrm) = ([Operands { form: 0, size: 0, has_no_base: 0 }; 256], 0);
    while modrm < 256 {
        let (mode, middle, base) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
        let has_no_base = mode == 0 && base == 5;
        table[modrm] = Operands {
            form: 1 << (middle + if mode == 3 { 8 } else { 0 }),
            size: (mode != 3 && base == 4) as u8 + if has_no_base { 4 } else { [0, 1, 4, 0][mode] },
            has_no_base: has_no_base as u8,
        };
        modrm += 1;
    }
    table
};
