//! `.debug_aranges`: for each unit, pairs of a relocated address and a plain length.

use padfn_format::bytes::Cursor;
use padfn_format::error::{Result, unsupported};
use padfn_format::place::SectionId;

use crate::{Form, Point, Scan};

pub(super) fn describe(scan: &mut Scan, host: SectionId) -> Result<()> {
    let object = scan.object;
    let mut cursor = Cursor::new(&object.section(host).data, 0)?;
    while !cursor.is_empty() {
        let set_start = cursor.offset();
        let record = cursor.record()?;
        let mut body = record.body;
        let version = body.uint(2)?;
        body.uint(record.offset_size)?;
        let (size, segment_size) = (body.u8()?, body.u8()?);
        if version > 3 || segment_size != 0 || !matches!(size, 4 | 8) {
            return Err(unsupported!("address ranges of an unknown kind"));
        }
        let (header, pair) = (body.offset() - set_start, 2 * u32::from(size));
        body.take((header.next_multiple_of(pair) - header).into())?;
        while body.rest().len() >= pair as usize {
            let start = object.address_at(host.at(body.offset())).map(Point::start);
            body.uint(size)?;
            let (field, length) = body.spanned(|body| body.uint(size))?;
            if let Some(start) = start {
                scan.length(host, field, Form::Fixed, start, start.range_end(length));
            }
        }
    }
    Ok(())
}
