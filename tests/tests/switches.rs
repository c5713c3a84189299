//! Jump tables in linked files. An object's relocations tell each table exactly, so its graphs are the reference.

use std::collections::{BTreeMap, BTreeSet};

use padfn::{BlockId, Function, Input, Object, Program};
use padfn_tests::Scratch;

/// In an object, the note of a static probe makes its NOP the start of a block.
const PROBED: [&str; 3] = ["__cxa_begin_catch", "__cxa_throw", "__cxa_rethrow"];

/// A block, in terms that linking leaves alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Block {
    /// So many bytes from the entry.
    At(u32),
    /// In a cold part, with so many successors.
    Cold(usize),
}

#[derive(Debug, PartialEq)]
struct Graph {
    edges: BTreeSet<(Block, Block)>,
    blocks: usize,
    is_complete: bool,
}

impl Graph {
    fn of(function: &Function) -> Self {
        let (cfg, entry) = (function.cfg(), function.entry().place());
        let name = |id: BlockId| {
            let first = cfg.block(id).instructions()[0].id().place();
            match first.section == entry.section && function.range().contains(&first.offset) {
                true => Block::At(first.offset - entry.offset),
                false => Block::Cold(cfg.block(id).successors().len()),
            }
        };
        let edges = cfg.ids().flat_map(|id| cfg.block(id).successors().iter().map(move |&to| (name(id), name(to))));
        Self { edges: edges.collect(), blocks: cfg.blocks().len(), is_complete: cfg.is_complete() }
    }

    fn own_edges(&self) -> impl Iterator<Item = &(Block, Block)> {
        self.edges.iter().filter(|edge| matches!(edge, (Block::At(_), Block::At(_))))
    }
}

fn has_indirect_jump(function: &Function) -> bool {
    function.own_instructions().iter().any(|inst| inst.decoded().is_jmp_near_indirect())
}

fn each_function(bytes: &[u8], visit: &mut impl FnMut(&Function)) {
    let mut lift = |object: &Object| Program::lift(object).unwrap().functions().iter().for_each(&mut *visit);
    match Input::read(bytes).unwrap() {
        Input::Object(object) => lift(&object),
        Input::Archive(archive) => archive.members().iter().for_each(|member| each_function(member.data(), visit)),
        _ => {}
    }
}

/// Holds each function of `objects` whose name is its own against its linked self, with symbols and stripped. Tells how many
/// of those that were compared jump indirectly.
fn compare(scratch: &Scratch, objects: &str, linked: &str) -> usize {
    let mut by_name = BTreeMap::<String, Vec<(Graph, bool)>>::new();
    each_function(&scratch.read(objects), &mut |function| {
        by_name.entry(function.name().into()).or_default().push((Graph::of(function), has_indirect_jump(function)));
    });
    by_name
        .retain(|name, namesakes| namesakes.len() == 1 && !name.contains(".cold") && !PROBED.contains(&name.as_str()));
    let mut by_address = BTreeMap::<String, Vec<u64>>::new();
    each_function(&scratch.read(linked), &mut |function| {
        by_address.entry(function.name().into()).or_default().push(function.address(function.entry()));
    });
    let pairs = by_address.iter().filter(|(_, addresses)| addresses.len() == 1);
    let wanted: BTreeMap<_, _> =
        pairs.filter_map(|(name, addresses)| Some((addresses[0], (name, &by_name.get(name)?[0])))).collect();
    scratch.ok(&format!("strip {linked} -o stripped"));
    let mut differences = Vec::new();
    for file in [linked, "stripped"] {
        each_function(&scratch.read(file), &mut |function| {
            let Some((name, (old, _))) = wanted.get(&function.address(function.entry())) else { return };
            let new = Graph::of(function);
            // With no symbols, a cold part that only plain jumps lead to cannot be told from a function.
            let is_same = if file == linked {
                (&new.edges, new.blocks) == (&old.edges, old.blocks)
            } else {
                new.own_edges().eq(old.own_edges())
            };
            if old.is_complete && !(is_same && new.is_complete) {
                let lost: Vec<_> = old.edges.difference(&new.edges).take(3).collect();
                let gained: Vec<_> = new.edges.difference(&old.edges).take(3).collect();
                let (blocks, complete) = ((old.blocks, new.blocks), (old.is_complete, new.is_complete));
                differences.push(format!(
                    "{file}: {name}: blocks {blocks:?}, complete {complete:?}, lost {lost:?}, gained {gained:?}"
                ));
            }
        });
    }
    assert!(differences.is_empty(), "{objects}:\n{}", differences.join("\n"));
    wanted.values().filter(|(_, (graph, jumps))| *jumps && graph.is_complete).count()
}

#[test]
fn each_function_of_the_cxx_library_has_the_same_graph_once_linked() {
    let scratch = Scratch::default();
    scratch.write("main.c", "int main(void) { return 0; }");
    scratch.ok("cp $(g++ -print-file-name=libstdc++.a) lib.a; gcc main.c -Wl,--whole-archive lib.a -Wl,--no-whole-archive -lm -o linked");
    assert!(compare(&scratch, "lib.a", "linked") > 100);
}

/// Builds the sample in each way. Its graphs are those of its object, and hardening reaches each of its returns.
fn check_sample(compiler: &str) {
    let scratch = Scratch::default();
    for level in ["-O0", "-O1", "-O2", "-O3 -fcf-protection", "-Os"] {
        for (code, link) in [("-fPIE", "-pie"), ("-fno-pic", "-no-pie")] {
            scratch.ok(&format!(
                "{compiler} {level} {code} -c $ROOT/tests/linked/switches.c -o in.o; {compiler} {link} in.o -o app"
            ));
            assert!(compare(&scratch, "in.o", "app") >= 4, "{level} {code}");
            let hardened = scratch.ok("padfn cfg app; padfn audit app --passes harden-sls || true");
            assert!(
                !hardened.contains("incomplete") && !hardened.contains("nothing is seen to reach"),
                "{level} {code}: {hardened}"
            );
            scratch.ok("padfn app --passes harden-sls -o hard; ./app > old; ./hard > new; cmp old new");
        }
    }
}

#[test]
fn the_switches_of_gcc_are_followed() {
    check_sample("gcc");
}

#[test]
#[ignore = "needs clang"]
fn the_switches_of_clang_are_followed() {
    check_sample("clang-22");
}

/// A program whose function `f` has four cases, two in each of the tables `low` and `high`.
const FRAME: &str = r#"
    .section .rodata
low:  .long .La - low, .Lb - low
high: .long .Lc - high, .Ld - high
    .text
    .globl main; .type main, @function
main: ret
    .size main, 1
    .type f, @function
f:  BODY
.La: mov $1, %eax; ret
.Lb: mov $2, %eax; ret
.Lc: mov $3, %eax; ret
.Ld: mov $4, %eax; ret
    .size f, . - f
    .section .note.GNU-stack, "", @progbits
"#;

#[test]
fn a_jump_has_the_cases_of_every_path_or_is_said_to_be_unknown() {
    let scratch = Scratch::default();
    let dispatch = "movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax";
    for (body, cases) in [
        ("lea low(%rip), %rdx", Some(2)),
        // Two switches share the jump.
        ("lea low(%rip), %rdx; test %esi, %esi; jz 1f; lea high(%rip), %rdx; 1:", Some(4)),
        ("lea low(%rip), %rdx; lea high(%rip), %rcx; test %esi, %esi; cmovz %rcx, %rdx", Some(4)),
        // The base is spilled, and the stack pointer moves.
        ("lea low(%rip), %rax; mov %rax, -16(%rsp); push %rbx; xor %eax, %eax; mov -8(%rsp), %rdx; pop %rbx", Some(2)),
        // None of these is a bound of one.
        ("lea low(%rip), %rdx; movb $0, 1(%rsi); movzbl (%rsi), %edi", Some(2)),
        ("lea low(%rip), %rdx; cmpl $0, (%rsi); ja 1f; incl (%rcx); mov (%rsi), %edi; jmp 2f; 1: ret; 2:", Some(2)),
        ("lea low(%rip), %rdx; cmp $0, %edi; jbe 1f; mov %esi, %edi; 1:", Some(2)),
        // This is.
        ("lea low(%rip), %rdx; mov %esi, %edi; cmp $0, %esi; jbe 1f; ret; 1:", Some(1)),
        // On one path the caller gives the table.
        ("test %esi, %esi; jz 1f; lea low(%rip), %rdx; 1:", None),
    ] {
        scratch.write("in.s", FRAME.replace("BODY", &format!("{body}; {dispatch}")));
        scratch.ok("gcc in.s -o app");
        let mut found = None;
        each_function(&scratch.read("app"), &mut |function| {
            let jump = function.own_instructions().into_iter().find(|inst| inst.decoded().is_jmp_near_indirect());
            if function.name() == "f" && function.cfg().is_complete() {
                found = jump.map(|jump| function.targets(&jump).len());
            }
        });
        assert_eq!(found, cases, "{body}");
        for format in ["text", "dot"] {
            let shown = scratch.ok(&format!("padfn cfg app --function f --format {format}"));
            assert_eq!(shown.contains("incomplete"), cases.is_none(), "{shown}");
        }
    }
}
