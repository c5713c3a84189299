//! Random edits of every kind to a [random program](crate::random_assembly), made twice: by padfn in the object, and
//! by plain means in the source.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use padfn::{Edit, Function, Inst, InstId, Object, Place, Program, Snippet};

use crate::random_assembly::straight_code;
use crate::random_snippets::{Source, Writer, stops};

const NOP: u8 = 0x90;
const INT3: u8 = 0xcc;

/// The label of each instruction, by its section and offset.
pub type Sites = HashMap<(String, u32), String>;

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
    /// Nothing was taken out or aligned, and there are no snippets, so the assembler has no choice that padfn lacks.
    pub only_adds: bool,
    code: HashMap<String, Source>,
}

/// The edits to one function.
#[derive(Debug, Default)]
struct Draft {
    code: HashMap<String, Source>,
    requests: Vec<(Place, Request)>,
    kinds: Vec<&'static str>,
    /// The instructions that this round's snippets may jump to, each with its label.
    targets: Vec<(InstId, String)>,
}

impl Draft {
    /// Takes one of `instructions`, which are all that stand at a site, for a target of jumps.
    fn add_target(&mut self, site: &str, instructions: &[Inst], random: &mut Rng) {
        let (at, old) = (random.usize(..instructions.len()), InstId::original(instructions[0].id().place()));
        let id = instructions[at].id();
        if id < old {
            let label = format!(".Ladded{}", random.u64(..));
            self.code.get_mut(site).unwrap().labels[at].push(label.clone());
            self.targets.push((id, label));
        } else if id == old && (self.targets.is_empty() || random.u8(..16) == 0) {
            self.targets.push((id, site.into()));
        }
    }

    /// Puts a snippet at one of the instructions that stand at a site.
    fn snippet(&mut self, function: &Function, site: &str, instructions: &[Inst], random: &mut Rng) -> Edit {
        let code = self.code.entry(site.into()).or_insert_with(|| Source::of([None]));
        assert_eq!(code.instructions.len(), instructions.len(), "the instructions at {site}");
        let (at, position) = (random.usize(..instructions.len()), random.u8(..3));
        let old = &instructions[at];
        let mut writer = Writer { random, targets: &self.targets, source: Source::of([]), kinds: &mut self.kinds };
        if position == 0 {
            let text = code.instructions[at].clone();
            let snippet = Snippet::new(function, |code| writer.replacement(code, old, text));
            let count = writer.source.instructions.len();
            code.insert(at, writer.source, true);
            code.remove(at + count);
            self.kinds.push("snippet instead");
            return snippet.instead_of(old.id());
        }
        let snippet = Snippet::new(function, |code| writer.statements(code));
        let is_after = position == 1 && !stops(old.decoded()) && !old.decoded().is_stack_instruction();
        code.insert(at + usize::from(is_after), writer.source, !is_after);
        self.kinds.push(if is_after { "snippet after" } else { "snippet before" });
        self.kinds.extend((instructions.len() > 1).then_some("snippet in added code"));
        if is_after { snippet.after(old.id()) } else { snippet.before(old.id()) }
    }

    /// Makes another kind of edit there.
    fn edit(&mut self, function: &Function, site: &str, instructions: &[Inst], random: &mut Rng, kinds: u8) -> Edit {
        let code = self.code.entry(site.into()).or_insert_with(|| Source::of([None]));
        assert_eq!(code.instructions.len(), instructions.len(), "the instructions at {site}");
        let at = random.usize(..instructions.len());
        let id = instructions[at].id();
        let most = random.choice([1, 4, 8, 8, 20, 150]).unwrap();
        let size = random.usize(1..=most);
        let stops = |inst: &Inst| stops(inst.decoded());
        let mut new = straight_code(random, size);
        let (kind, edit) = match random.u8(..kinds) {
            0 => {
                new = vec![vec![NOP]; size];
                ("delay", Edit::Delay { before: id, nops: size as u32, from: Vec::new(), nops_per_jump: 2 })
            }
            1 if stops(&instructions[at]) || !instructions[at].decoded().is_stack_instruction() => {
                if instructions[..=at].iter().any(stops) {
                    new = vec![vec![INT3]];
                }
                ("append", Edit::Append { after: id, bytes: new.concat() })
            }
            3 if function.may_delete(id) => ("replace", Edit::Replace { id, bytes: new.concat() }),
            4 if function.may_delete(id) => {
                new.clear();
                ("delete", Edit::Delete { id })
            }
            choice @ (5 | 6) if instructions.len() == 1 && id == InstId::original(id.place()) => {
                let (site, boundary) = (site.to_owned(), random.choice([16, 32, 64]).unwrap());
                let (kind, edit, request) = if choice == 5 {
                    ("align", Edit::Align { id, boundary }, Request::Align { site, boundary: boundary.into() })
                } else {
                    let edit = Edit::AvoidBoundary { first: id, last: id, boundary };
                    ("avoid boundary", edit, Request::AvoidBoundary { site, boundary: boundary.into() })
                };
                self.requests.push((id.place(), request));
                new.clear();
                (kind, edit)
            }
            _ => ("insert", Edit::Insert { before: id, bytes: new.concat() }),
        };
        let is_after = matches!(edit, Edit::Append { .. });
        code.insert(at + usize::from(is_after), Source::of_bytes(&new), !is_after);
        if matches!(edit, Edit::Replace { .. } | Edit::Delete { .. }) {
            code.remove(at + new.len());
        }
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
                let (instructions, section) = (function.own_instructions(), function.section_name().into_owned());
                let groups = instructions.chunk_by(|one, next| one.id().place() == next.id().place());
                let proved = groups.filter(|group| function.is_proved(group[0].id()));
                let groups: Vec<_> = proved
                    .filter_map(|group| Some((sites.get(&(section.clone(), group[0].id().place().offset))?, group)))
                    .collect();
                draft.targets.clear();
                groups.iter().for_each(|(site, group)| draft.add_target(site, group, random));
                let mut edits = Vec::new();
                for (site, group) in groups {
                    let chances = if draft.code.contains_key(site) { 2 } else { rarity };
                    let has_request = draft.requests.iter().any(|request| request.0 == group[0].id().place());
                    if has_request || random.u32(..chances) > 0 {
                        continue;
                    }
                    edits.push(match !only_adds && !draft.targets.is_empty() && random.bool() {
                        true => draft.snippet(function, site, group, random),
                        false => draft.edit(function, site, group, random, if only_adds { 3 } else { 7 }),
                    });
                }
                function.apply(edits).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            }
            drafts.push(draft);
        }

        let rewritten = padfn_binfmt::rewrite(&program, &functions, &[], padfn::Moving::Never)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{drafts:x?}"));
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
                if rewritten.unmet.iter().any(|unmet| unmet.place == place) {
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
            text += &code.text(lines.next().unwrap());
        }
        text
    }
}
