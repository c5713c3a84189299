//! The code of one counter, and where it goes.
//!
//! A locked increment takes about 18 cycles, which would make most programs three times slower. So each counter has two words.
//! The profile's [owner](super::runtime), which is one thread, adds to the first with no lock. All others share the second.
//!
//! A counter that stands for a jump ends in one anyway, so there the owner takes no other.
//!
//! ```text
//! In line                         For a jump
//!     cmp %rsp, key(%rip)             cmp %rsp, key(%rip)
//!     jns 1f                          js 2f
//!     lock incq shared(%rip)          incq own(%rip)
//!     jmp 2f                      1:  jmp target
//! 1:  incq own(%rip)              2:  lock incq shared(%rip)
//! 2:                                  jmp 1b
//! ```

use iced_x86::code_asm::{ptr, qword_ptr, rsp};
use padfn_binfmt::flow::{Exit, FlagReader, Flags, FlowGraph};
use padfn_binfmt::{Aim, Edit, Fixup, Form, Function, InstId, Snippet};

use super::RED_ZONE;
use super::runtime::Runtime;
use crate::counts::stored::{Node, WORD};

/// One form of the code above, and where its displacements start.
struct Template {
    code: &'static [u8],
    key: usize,
    own: usize,
    shared: usize,
    target: Option<usize>,
}

#[rustfmt::skip]
const IN_LINE: Template = Template {
    code: &[
        0x48, 0x39, 0x25, 0, 0, 0, 0,
        0x79, 10,
        0xf0, 0x48, 0xff, 0x05, 0, 0, 0, 0,
        0xeb, 7,
        0x48, 0xff, 0x05, 0, 0, 0, 0,
    ],
    key: 3, shared: 13, own: 22, target: None,
};
#[rustfmt::skip]
const FOR_JUMP: Template = Template {
    code: &[
        0x48, 0x39, 0x25, 0, 0, 0, 0,
        0x78, 12,
        0x48, 0xff, 0x05, 0, 0, 0, 0,
        0xe9, 0, 0, 0, 0,
        0xf0, 0x48, 0xff, 0x05, 0, 0, 0, 0,
        0xeb, -15_i8 as u8,
    ],
    key: 3, own: 12, target: Some(17), shared: 25,
};
const SHORT_BRANCH: u8 = 0x70;

pub(super) struct Counter {
    at: InstId,
    site: Site,
    keeps_flags: bool,
}

#[derive(Clone, Copy)]
enum Site {
    Before,
    After,
    /// On the way of a conditional jump that is taken.
    Taken {
        condition: u8,
        target: u64,
    },
}

/// The counters of a graph, in the order that the profile has them.
pub(super) fn place(graph: &FlowGraph, nodes: &[Node], flags: &mut FlagReader) -> Vec<Counter> {
    const MARK_SIZE: u32 = 4;
    let mut counters = Vec::new();
    // `next` is the address of the instruction that runs behind the counter.
    let mut add = |at: u32, site: Site, next: u64| {
        counters.push(Counter { at: graph.instruction(at), site, keeps_flags: flags.may_be_read(next, Flags::STATUS) });
    };
    for (block, node) in graph.blocks.iter().zip(nodes) {
        match node.is_counted {
            true if block.has_landing_mark => add(block.start, Site::After, graph.address(block.start + MARK_SIZE)),
            true => add(block.start, Site::Before, node.code.start),
            false => {}
        }
        for edge in node.edges.iter().flatten().filter(|edge| edge.is_counted) {
            let is_mark = block.has_landing_mark && block.last == block.start;
            match block.exit {
                Exit::Branch(condition) if edge.is_taken => {
                    add(block.last, Site::Taken { condition, target: block.target }, block.target)
                }
                // The last instruction may move the stack pointer, and then nothing can be appended to it.
                Exit::Jump | Exit::Falls if !is_mark => add(block.last, Site::Before, node.last),
                _ => add(block.last, Site::After, node.code.end),
            }
        }
    }
    counters
}

impl Counter {
    pub fn edit(&self, function: &Function, runtime: &Runtime, number: u64) -> Edit {
        let offset = (number * WORD) as i32;
        let snippet =
            if self.keeps_flags { self.keeping_flags(function, runtime, offset) } else { self.plain(runtime, offset) };
        match self.site {
            Site::Before => snippet.placed_by_graph().before(self.at),
            Site::After => snippet.placed_by_graph().after(self.at),
            Site::Taken { .. } => snippet.placed_by_graph().instead_of(self.at),
        }
    }

    /// There are millions, so it is put together from bytes.
    fn plain(&self, runtime: &Runtime, offset: i32) -> Snippet {
        let (mut bytes, mut fixups) = (Vec::with_capacity(2 + FOR_JUMP.code.len()), Vec::with_capacity(4));
        let template = if matches!(self.site, Site::Taken { .. }) { &FOR_JUMP } else { &IN_LINE };
        let ahead = |field: usize| (template.code.len() - field) as u32;
        if let (Site::Taken { condition, target }, Some(field)) = (self.site, template.target) {
            bytes.extend([SHORT_BRANCH | condition ^ 1, template.code.len() as u8]);
            fixups.push(Fixup::displacement(ahead(field), Form::Branch, Aim::Address(target), 0));
        }
        bytes.extend(template.code);
        for (field, offset) in
            [(template.key, runtime.key), (template.own, offset), (template.shared, runtime.shared + offset)]
        {
            fixups.push(Fixup::displacement(ahead(field), Form::Relative, Aim::Data(runtime.mapped.clone()), offset));
        }
        Snippet::from_parts(bytes, fixups, true)
    }

    /// Such counters are few, so they always take the lock.
    fn keeping_flags(&self, function: &Function, runtime: &Runtime, offset: i32) -> Snippet {
        Snippet::new(function, |code| {
            let counter = qword_ptr(code.memory(&runtime.mapped) + (runtime.shared + offset));
            const SIZE: u8 = 5 + 1 + 8 + 1 + 8 + 5;
            if let Site::Taken { condition, .. } = self.site {
                code.db(&[SHORT_BRANCH | condition ^ 1, SIZE])?;
            }
            code.lea(rsp, ptr(rsp - RED_ZONE))?;
            code.pushfq()?;
            code.lock().inc(counter)?;
            code.popfq()?;
            code.lea(rsp, ptr(rsp + RED_ZONE))?;
            let Site::Taken { target, .. } = self.site else { return Ok(()) };
            let target = code.label(Aim::Address(target));
            code.jmp(target)
        })
    }
}
