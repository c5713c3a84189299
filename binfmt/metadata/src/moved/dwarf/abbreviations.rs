//! Tables of abbreviations, and the substitutes that let an entry describe scattered code in as many bytes as before.
//!
//! `DW_AT_low_pc` and `DW_AT_high_pc` take more room than `DW_AT_ranges`. What is left over goes to a string of spaces under a
//! vendor attribute, which readers skip. A block would not do, as `dwz` refuses one whose attribute it does not know. Nor would a
//! longer spelling of the abbreviation's code, as LLVM misreads such an entry.

use foldhash::HashMap;
use gimli::constants::*;
use padfn_format::bytes::{Cursor, push_shortest_uleb};
use padfn_format::error::{Result, damaged, unsupported};

/// Has no meaning, and the form `DW_FORM_string`.
const FILLER: DwAt = DW_AT_hi_user;

#[derive(Clone, Copy)]
pub(super) struct Specification {
    pub name: DwAt,
    pub form: DwForm,
}

pub(super) struct Abbreviation<'a> {
    pub tag: DwTag,
    pub has_children: bool,
    pub specifications: Vec<Specification>,
    /// The bytes of each specification.
    spellings: Vec<&'a [u8]>,
    pub substitute: Option<Substitute>,
}

/// An abbreviation with the attributes of another, less those for which [`Substitute::omits`] holds, and then those named here
/// and the filler.
#[derive(Clone, Copy)]
pub(super) struct Substitute {
    pub code: u64,
    pub has_ranges: bool,
    pub has_entry_pc: bool,
    /// The next code is the same without the filler, for an entry whose last spare byte goes to a longer code.
    pub has_tight_twin: bool,
}

impl Substitute {
    pub fn omits(name: DwAt) -> bool {
        matches!(name, DW_AT_low_pc | DW_AT_high_pc | DW_AT_call_pc | DW_AT_call_return_pc)
    }
}

impl Abbreviation<'_> {
    pub fn form_of(&self, name: DwAt) -> Option<DwForm> {
        self.specifications.iter().find(|specification| specification.name == name).map(|found| found.form)
    }

    /// A pair of addresses gives way to ranges. A lone address gives way to nothing, which only one in `.debug_addr` may need.
    fn plan_substitute(&self, code: u64, offset_size: u8) -> Option<Substitute> {
        let (low, high) = (self.form_of(DW_AT_low_pc), self.form_of(DW_AT_high_pc));
        if low.is_some() && high.is_some() {
            let is_direct = low == Some(DW_FORM_addr);
            let has_room = is_direct && offset_size == 4 && matches!(high, Some(DW_FORM_addr | DW_FORM_data8));
            let is_entered = matches!(self.tag, DW_TAG_subprogram | DW_TAG_inlined_subroutine);
            let has_entry_pc = has_room && is_entered && self.form_of(DW_AT_entry_pc).is_none();
            return Some(Substitute { code, has_ranges: true, has_entry_pc, has_tight_twin: !is_direct });
        }
        let is_indexed = |it: &Specification| Substitute::omits(it.name) && it.form != DW_FORM_addr;
        let substitute = Substitute { code, has_ranges: false, has_entry_pc: false, has_tight_twin: true };
        self.specifications.iter().any(is_indexed).then_some(substitute)
    }
}

/// Where a table stands, and what else its substitutes depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableKey {
    pub offset: u64,
    pub offset_size: u8,
    /// The form of an offset into another section.
    pub offset_form: DwForm,
}

pub(super) struct Table<'a> {
    key: TableKey,
    /// Without the zero at the end.
    bytes: &'a [u8],
    pub abbreviations: Vec<Abbreviation<'a>>,
    /// The positions of those whose codes do not count up from one.
    irregular: HashMap<u64, usize>,
}

impl<'a> Table<'a> {
    pub fn read(mut cursor: Cursor<'a>, key: TableKey) -> Result<Self> {
        let constant = |number: u64| u16::try_from(number).map_err(|_| unsupported!("the DWARF constant {number:#x}"));
        let all = cursor.rest();
        let mut table = Self { key, bytes: &[], abbreviations: Vec::new(), irregular: HashMap::default() };
        let mut last_code = 0;
        while !cursor.is_empty() {
            let code = cursor.uleb()?;
            if code == 0 {
                break;
            }
            last_code = last_code.max(u64::from(constant(code)?));
            let (tag, has_children) = (DwTag(constant(cursor.uleb()?)?), cursor.u8()? != 0);
            let (mut specifications, mut spellings) = (Vec::new(), Vec::new());
            loop {
                let rest = cursor.rest();
                let (name, form) = (DwAt(constant(cursor.uleb()?)?), DwForm(constant(cursor.uleb()?)?));
                match form {
                    DW_FORM_null => break,
                    DW_FORM_implicit_const => _ = cursor.sleb()?,
                    _ => {}
                }
                specifications.push(Specification { name, form });
                spellings.push(&rest[..rest.len() - cursor.rest().len()]);
            }
            if code != table.abbreviations.len() as u64 + 1 || !table.irregular.is_empty() {
                table.irregular.insert(code, table.abbreviations.len());
            }
            table.abbreviations.push(Abbreviation { tag, has_children, specifications, spellings, substitute: None });
            table.bytes = &all[..all.len() - cursor.rest().len()];
        }
        for abbreviation in &mut table.abbreviations {
            abbreviation.substitute = abbreviation.plan_substitute(last_code + 1, key.offset_size);
            last_code += abbreviation.substitute.map_or(0, |it| 1 + u64::from(it.has_tight_twin));
        }
        Ok(table)
    }

    pub fn get(&self, code: u64) -> Result<&Abbreviation<'a>> {
        let index = self.irregular.get(&code).copied().unwrap_or((code as usize).wrapping_sub(1));
        self.abbreviations.get(index).ok_or_else(|| damaged!("an entry has the unknown abbreviation {code}"))
    }

    /// Appends the table with its substitutes.
    pub fn write_extended(&self, out: &mut Vec<u8>) {
        out.extend(self.bytes);
        for abbreviation in &self.abbreviations {
            let Some(substitute) = abbreviation.substitute else { continue };
            self.write_substitute(abbreviation, substitute, true, out);
            if substitute.has_tight_twin {
                self.write_substitute(abbreviation, Substitute { code: substitute.code + 1, ..substitute }, false, out);
            }
        }
        out.push(0);
    }

    fn write_substitute(&self, old: &Abbreviation, substitute: Substitute, has_filler: bool, out: &mut Vec<u8>) {
        push_shortest_uleb(out, substitute.code);
        push_shortest_uleb(out, old.tag.0.into());
        out.push(old.has_children.into());
        let attributes = old.specifications.iter().zip(&old.spellings);
        attributes.filter(|(old, _)| !Substitute::omits(old.name)).for_each(|(_, spelling)| out.extend(*spelling));
        let added = [
            (substitute.has_ranges, DW_AT_ranges, self.key.offset_form),
            (substitute.has_entry_pc, DW_AT_entry_pc, DW_FORM_addr),
            (has_filler, FILLER, DW_FORM_string),
            (true, DW_AT_null, DW_FORM_null),
        ];
        for (_, name, form) in added.into_iter().filter(|&(is_there, ..)| is_there) {
            push_shortest_uleb(out, name.0.into());
            push_shortest_uleb(out, form.0.into());
        }
    }
}
