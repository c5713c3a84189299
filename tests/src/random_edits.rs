//! Random edits of every kind to a [random program](crate::random_assembly), made twice: by padfn in the object, and
//! by plain means in the source.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use padfn::iced_x86::FlowControl;
use padfn::{Edit, Function, Inst, Object, Place, Program};

use crate::random_assembly::{byte_directive, straight_code};

const NOP: u8 = 0x90;
const INT3: u8 = 0xcc;

/// The label of each instruction, by its section and offset.
pub type Sites = HashMap<(String, u32), String>;

/// What stands at a label after the edits: new instructions as their bytes, and the old one as `None`.
type Code = Vec<Option<Vec<u8>>>;

/// What layout was asked for, and did not report as unmet.
#[derive(Debug)]
pub enum Request {
    Align { site: String, boundary: u64 },
    AvoidBoundary { site: String, boundary: u64 },
}

/// An edited object, and the same edits in terms of its source.
pub struct Edited {
    pub object: Vec<u8>,
    pub requests: Vec<Request>,
    /// How many edits of each kind were made, and how many in all were `refused`.
    pub counts: BTreeMap<&'static str, usize>,
    /// Nothing was taken out or aligned, so the assembler has no choice that padfn lacks.
    pub only_adds: bool,
    code: HashMap<String, Code>,
}

/// The edits to one function.
#[derive(Debug, Default)]
struct Draft {
    code: HashMap<String, Code>,
    requests: Vec<(Place, Request)>,
    kinds: Vec<&'static str>,
}

impl Draft {
    /// Edits one of `instructions`, which are all that stand at a site.
    fn edit(&mut self, function: &Function, site: &str, instructions: &[Inst], random: &mut Rng, kinds: u8) -> Edit {
        let code = self.code.entry(site.into()).or_insert_with(|| vec![None]);
        assert_eq!(code.len(), instructions.len(), "the instructions at {site}");
        let at = random.usize(..code.len());
        let id = instructions[at].id();
        let most = random.choice([1, 4, 8, 8, 20, 150]).unwrap();
        let size = random.usize(1..=most);
        let stops = |inst: &Inst| {
            use FlowControl::*;
            matches!(inst.decoded().flow_control(), Return | UnconditionalBranch | IndirectBranch)
        };
        let mut new = straight_code(random, size);
        let (kind, replaced, edit) = match random.u8(..kinds) {
            0 => {
                new = vec![vec![NOP]; size];
                ("delay", at..at, Edit::Delay { before: id, nops: size as u32, from: Vec::new(), nops_per_jump: 2 })
            }
            1 if stops(&instructions[at]) || !instructions[at].decoded().is_stack_instruction() => {
                if instructions[..=at].iter().any(stops) {
                    new = vec![vec![INT3]];
                }
                ("append", at + 1..at + 1, Edit::Append { after: id, bytes: new.concat() })
            }
            3 if function.may_delete(id) => ("replace", at..at + 1, Edit::Replace { id, bytes: new.concat() }),
            4 if function.may_delete(id) => {
                new.clear();
                ("delete", at..at + 1, Edit::Delete { id })
            }
            choice @ (5 | 6) if code[..] == [None] => {
                let (site, boundary) = (site.to_owned(), random.choice([16, 32, 64]).unwrap());
                let (kind, edit, request) = if choice == 5 {
                    ("align", Edit::Align { id, boundary }, Request::Align { site, boundary: boundary.into() })
                } else {
                    let edit = Edit::AvoidBoundary { first: id, last: id, boundary };
                    ("avoid boundary", edit, Request::AvoidBoundary { site, boundary: boundary.into() })
                };
                self.requests.push((id.place(), request));
                new.clear();
                (kind, at..at, edit)
            }
            _ => ("insert", at..at, Edit::Insert { before: id, bytes: new.concat() }),
        };
        code.splice(replaced, new.into_iter().map(Some));
        self.kinds.push(kind);
        edit
    }
}

impl Edited {
    /// Edits in two rounds, as two passes would. The second has a liking for what the first put in.
    pub fn new(input: &[u8], sites: &Sites, seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let object = Object::read(input).unwrap();
        let program = Program::lift(&object).unwrap();
        let mut functions = program.functions();
        let (rarity, only_adds) = (random.choice([4, 30, 100]).unwrap(), random.u8(..3) == 0);
        let mut drafts = Vec::new();
        for function in &mut functions {
            let mut draft = Draft::default();
            for _ in 0..2 {
                let mut edits = Vec::new();
                for group in function.own_instructions().chunk_by(|one, next| one.id().place() == next.id().place()) {
                    let (id, place) = (group[0].id(), group[0].id().place());
                    let Some(site) = sites.get(&(function.section_name().into_owned(), place.offset)) else { continue };
                    let chances = if draft.code.contains_key(site) { 2 } else { rarity };
                    let has_request = draft.requests.iter().any(|request| request.0 == place);
                    if function.is_proved(id) && !has_request && random.u32(..chances) == 0 {
                        edits.push(draft.edit(function, site, group, random, if only_adds { 3 } else { 7 }));
                    }
                }
                function.apply(edits).unwrap();
            }
            drafts.push(draft);
        }

        let rewritten =
            program.rewrite(&functions, &[]).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{drafts:x?}"));
        let (code, requests, counts) = Default::default();
        let object = rewritten.bytes.unwrap_or_else(|| input.to_vec());
        let mut edited = Self { object, requests, counts, only_adds, code };
        for (index, draft) in drafts.into_iter().enumerate() {
            if rewritten.refused.iter().any(|refusal| refusal.0 == index) {
                *edited.counts.entry("refused").or_default() += draft.kinds.len();
                continue;
            }
            draft.kinds.iter().for_each(|kind| *edited.counts.entry(kind).or_default() += 1);
            edited.code.extend(draft.code);
            for (place, request) in draft.requests {
                if rewritten.unmet.iter().any(|unmet| unmet.1 == place) {
                    *edited.counts.entry("unmet").or_default() += 1;
                } else {
                    edited.requests.push(request);
                }
            }
        }
        edited
    }

    /// The source with the edits in it, but for the requests.
    pub fn source(&self, old: &str) -> String {
        let (mut lines, mut text) = (old.lines(), String::new());
        while let Some(line) = lines.next() {
            text += &format!("{line}\n");
            let Some(code) = line.strip_suffix(':').and_then(|label| self.code.get(label)) else { continue };
            let instruction = lines.next().unwrap();
            for piece in code {
                text += &format!("{}\n", piece.as_deref().map_or_else(|| instruction.into(), byte_directive));
            }
        }
        text
    }
}
