//! Compressed sections: the standard `SHF_COMPRESSED` kind, and GNU's older `.zdebug_*`.

use std::io::{self, Read, Write};
use std::mem::offset_of;

use object::read::elf::{CompressionHeader, FileHeader, SectionHeader};
use object::{LittleEndian, elf, pod};

use super::LE;
use crate::bytes::write_uint;
use crate::error::{Result, damaged, unsupported};
use crate::place::SECTION_LIMIT;

/// The most that the compressed sections of one object may unpack to.
pub(super) const FILE_LIMIT: u64 = SECTION_LIMIT;
/// GNU's header is this, and the size in eight big-endian bytes.
const GNU_MAGIC: &[u8] = b"ZLIB";
const GNU_HEADER_SIZE: usize = 12;

type Header32 = elf::CompressionHeader32<LittleEndian>;
type Header64 = elf::CompressionHeader64<LittleEndian>;

pub(super) struct Packed<'a> {
    header: &'a [u8],
    stream: &'a [u8],
    method: elf::CompressionType,
    size: u64,
}

pub(super) fn detect<'a, Elf: FileHeader<Endian = LittleEndian>>(
    section: &Elf::SectionHeader,
    name: &[u8],
    stored: &'a [u8],
) -> Result<Option<Packed<'a>>> {
    let cut_short = || damaged!("the compression header is cut short");
    let is_loaded = section.sh_flags(LE).contains(elf::SHF_ALLOC) || section.sh_flags(LE).contains(elf::SHF_EXECINSTR);
    if section.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
        if is_loaded {
            return Err(damaged!("it is compressed, which nothing that is loaded may be"));
        }
        let (header, stream) = pod::from_bytes::<Elf::CompressionHeader>(stored).map_err(|()| cut_short())?;
        let (method, size) = (header.ch_type(LE), header.ch_size(LE).into());
        return Ok(Some(Packed { header: pod::bytes_of(header), stream, method, size }));
    }
    let Some(rest) = stored.strip_prefix(GNU_MAGIC).filter(|_| name.starts_with(b".zdebug_") && !is_loaded) else {
        return Ok(None);
    };
    let (size, stream) = rest.split_first_chunk().ok_or_else(cut_short)?;
    Ok(Some(Packed {
        header: &stored[..GNU_HEADER_SIZE],
        stream,
        method: elf::ELFCOMPRESS_ZLIB,
        size: u64::from_be_bytes(*size),
    }))
}

impl Packed<'_> {
    pub fn unpack(&self, budget: &mut u64) -> Result<Vec<u8>> {
        *budget = (budget.checked_sub(self.size))
            .ok_or_else(|| unsupported!("the compressed sections unpack to more than the limit of 1 GiB"))?;
        // The buffer grows with what the stream yields, whatever the header claims.
        let mut data = Vec::new();
        let mut read = |decoder: &mut dyn Read| decoder.take(self.size + 1).read_to_end(&mut data);
        let outcome = match self.method {
            elf::ELFCOMPRESS_ZLIB => read(&mut flate2::bufread::ZlibDecoder::new(self.stream)),
            elf::ELFCOMPRESS_ZSTD => zstd::Decoder::with_buffer(self.stream).and_then(|mut stream| read(&mut stream)),
            other => return Err(unsupported!("a section is compressed by the unknown method {}", other.0)),
        };
        match outcome {
            Ok(size) if size as u64 == self.size => Ok(data),
            Ok(_) => Err(damaged!("it does not unpack to its stated size")),
            Err(error) => Err(damaged!("{error}")),
        }
    }

    /// Compresses other contents in the same way.
    pub fn repack(&self, data: &[u8]) -> Result<Vec<u8>> {
        self.compress(data).map_err(|error| unsupported!("cannot compress a section: {error}"))
    }

    fn compress(&self, data: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = self.header.to_vec();
        let size = data.len() as u64;
        if out.starts_with(GNU_MAGIC) {
            out[GNU_MAGIC.len()..].copy_from_slice(&size.to_be_bytes());
        } else if out.len() == size_of::<Header32>() {
            write_uint(&mut out[offset_of!(Header32, ch_size)..][..size_of::<u32>()], size);
        } else {
            write_uint(&mut out[offset_of!(Header64, ch_size)..][..size_of::<u64>()], size);
        }
        if self.method == elf::ELFCOMPRESS_ZSTD {
            out.extend(zstd::bulk::compress(data, zstd::DEFAULT_COMPRESSION_LEVEL)?);
            return Ok(out);
        }
        let mut encoder = flate2::write::ZlibEncoder::new(out, flate2::Compression::default());
        encoder.write_all(data)?;
        encoder.finish()
    }
}
