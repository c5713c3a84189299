//! The bytes that new fill is made of. They follow the habit of the fill that is there.

use padfn_format::bytes::usizes;
use padfn_lift::decode::INT3;
use padfn_lift::text::CodeSection;

/// The NOPs that Intel's and AMD's manuals recommend, by length. None has the four prefixes that stall Atom's decoder.
const LONG_NOPS: [&[u8]; 10] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x2e, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

/// For 32-bit processors that lack those: `lea 0(%esi), %esi` in several encodings.
const CLASSIC_NOPS: [&[u8]; 7] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x8d, 0x76, 0x00],
    &[0x8d, 0x74, 0x26, 0x00],
    &[0x8d, 0x74, 0x26, 0x00, 0x90],
    &[0x8d, 0xb6, 0x00, 0x00, 0x00, 0x00],
    &[0x8d, 0xb4, 0x26, 0x00, 0x00, 0x00, 0x00],
];

/// `size` bytes in place of dead fill that starts with `old`.
pub(crate) fn dead_filler(old: u8, size: usize) -> Vec<u8> {
    let mut out = Vec::new();
    Filler::LONG_NOPS.write(&mut out, &[old], size, false);
    out
}

pub(crate) struct Filler {
    /// Functions are parted by traps.
    traps: bool,
    live_nops: &'static [&'static [u8]],
}

impl Filler {
    pub const LONG_NOPS: Self = Self { traps: false, live_nops: &LONG_NOPS };

    pub fn new(bitness: u32, data: &[u8], text: &CodeSection) -> Self {
        let fills =
            || text.fills.iter().filter(|fill| !fill.range.is_empty()).map(|fill| (fill, &data[usizes(&fill.range)]));
        let has_long_nops =
            bitness == 64 || fills().any(|(_, bytes)| bytes.windows(2).any(|pair| pair == [0x0f, 0x1f]));
        Self {
            traps: fills().any(|(fill, bytes)| !fill.live && bytes[0] == INT3),
            live_nops: if has_long_nops { &LONG_NOPS } else { &CLASSIC_NOPS },
        }
    }

    /// Appends `size` bytes in place of the fill `old`.
    pub fn write(&self, out: &mut Vec<u8>, old: &[u8], size: usize, live: bool) {
        let end = out.len() + size;
        if !live && old.first().map_or(self.traps, |&byte| byte == INT3) {
            return out.resize(end, INT3);
        }
        let nops = if live { self.live_nops } else { &LONG_NOPS };
        while out.len() < end {
            out.extend(nops[(end - out.len()).min(nops.len()) - 1]);
        }
    }
}
