//! Passes that are written with snippets, as a user of the library would, judged by running their output.

use padfn::iced_x86::code_asm::{al, byte_ptr, dword_ptr, eax, get_gpr32, get_gpr64, ptr, rax, rbx, rcx, rsp};
use padfn::iced_x86::{Code, IcedError, Mnemonic, OpKind, Register};
use padfn::{
    Assembler, Data, Edit, Filter, Function, Inst, Object, Operand, Outcome, Pass, Pipeline, Program, ProgramPass,
    Reason, Snippet, Target,
};
use padfn_tests::platforms::HOOKS;
use padfn_tests::{MACHINE, SHAPES, Scratch, root};

const RED_ZONE: i32 = 128;

struct Edits<F>(F);

impl<F: Fn(&Function) -> Vec<Edit> + Send + Sync> Pass for Edits<F> {
    fn name(&self) -> &'static str {
        "test"
    }

    fn run(&self, function: &Function) -> Outcome {
        let mut outcome = Outcome::default();
        outcome.edits = self.0(function);
        outcome
    }
}

fn pass(edits: impl Fn(&Function) -> Vec<Edit> + Send + Sync + 'static) -> Box<dyn Pass> {
    Box::new(Edits(edits))
}

/// A pass that may make an edit at each instruction that control reaches, but for `endbr` and NOPs.
fn each(edit: impl Fn(&Function, &Inst) -> Option<Edit> + Send + Sync + 'static) -> Box<dyn Pass> {
    pass(move |function| reached(function).filter_map(|inst| edit(function, inst)).collect())
}

fn reached<'f>(function: &'f Function) -> impl Iterator<Item = &'f Inst> {
    let code = function.cfg().blocks().iter().flat_map(|block| block.instructions());
    code.filter(|inst| !inst.is_nop() && !matches!(inst.decoded().mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64))
}

/// Rewrites `in` into `out`. Tells how many functions changed, and which were left alone.
fn rewrite(scratch: &Scratch, passes: Vec<Box<dyn Pass>>) -> (u64, Vec<(String, Reason)>) {
    let pipeline = Pipeline::new(passes, Filter::default());
    let findings = padfn::rewrite(scratch.path("in"), scratch.path("out"), &pipeline).unwrap().remove(0).findings;
    let left_alone = findings.functions.into_iter().filter_map(|it| Some((it.name, it.left_alone?)));
    (findings.statistics.functions_changed, left_alone.collect())
}

/// Rewrites a sample, as an object or as a program, which then has to print the same. Tells which functions were left alone.
fn same_output(compiler: &str, sample: &str, is_linked: bool, passes: Vec<Box<dyn Pass>>) -> Vec<(String, Reason)> {
    println!("{compiler} {sample}, linked: {is_linked}");
    let (scratch, run) = (Scratch::default(), if compiler.contains("mingw") { "wine " } else { "./" });
    scratch.ok(&format!("{compiler} -c {sample} -o in; {compiler} in -o in.exe"));
    scratch.ok(if is_linked { "cp -p in.exe in" } else { "true" });
    let (changed, left_alone) = rewrite(&scratch, passes);
    assert!(changed > 0, "{left_alone:?}");
    scratch.ok(&if is_linked { "cp out out.exe".into() } else { format!("{compiler} out -o out.exe") });
    assert_eq!(scratch.ok(&format!("{run}out.exe")), scratch.ok(&format!("{run}in.exe")));
    left_alone
}

/// Five instructions that change nothing, with a label and with the stack pointer moved.
fn probe(code: &mut Assembler) -> Result<(), IcedError> {
    let (mut over, is_wide) = (code.create_label(), code.bitness() == 64);
    let stack = if is_wide { Register::RSP } else { Register::ESP };
    let step = |code: &mut Assembler, size: i32| match get_gpr64(stack) {
        Some(stack) => code.lea(stack, ptr(stack + size)),
        None => get_gpr32(stack).map_or(Ok(()), |stack| code.lea(stack, ptr(stack + size))),
    };
    step(code, -RED_ZONE)?;
    if is_wide { code.pushfq() } else { code.pushfd() }?;
    code.jmp(over)?;
    code.ud2()?;
    code.set_label(&mut over)?;
    if is_wide { code.popfq() } else { code.popfd() }?;
    step(code, RED_ZONE)
}

fn probe_and_copy(function: &Function, inst: &Inst) -> Option<Edit> {
    Some(Snippet::new(function, |code| probe(code).and_then(|()| code.copy(inst))).instead_of(inst.id()))
}

fn probe_before(function: &Function, inst: &Inst) -> Option<Edit> {
    Some(Snippet::new(function, probe).before(inst.id()))
}

#[test]
fn every_instruction_can_be_replaced() {
    for (compiler, sample) in
        [("gcc -O2 -g", MACHINE), ("gcc -O0 -fno-pie -no-pie", MACHINE), ("g++ -O2 -fPIC -fno-plt", SHAPES)]
    {
        // The second pass edits within the snippets of the first.
        assert_eq!(same_output(compiler, sample, false, vec![each(probe_and_copy), each(probe_before)]), []);
        let left_alone = same_output(compiler, sample, true, vec![each(probe_and_copy)]);
        // The cases of a switch whose jump is replaced are entered through their old code. The PLT has no names, and stays.
        let is_expected = |(name, reason): &(String, Reason)| *reason == Reason::OldCodeRuns || name.starts_with("0x");
        assert!(left_alone.iter().all(is_expected), "{left_alone:?}");
    }
}

#[test]
#[ignore = "needs 32-bit libraries, MinGW and Wine"]
fn every_instruction_can_be_replaced_elsewhere() {
    for (compiler, sample) in [("gcc -O2 -m32 -fno-pie -no-pie", MACHINE), ("g++ -O2 -m32 -fno-pie -no-pie", SHAPES)] {
        assert_eq!(same_output(compiler, sample, false, vec![each(probe_and_copy), each(probe_before)]), []);
    }
    // Nothing may come between a call that tells i386 code its address and the `add` that makes that the GOT's.
    for compiler in ["gcc -O2 -m32 -fPIC", "clang-22 -O2 -m32 -fPIC"] {
        let is_no_thunk =
            |function: &Function, inst: &Inst| probe_before(function, inst).filter(|_| function.is_ordinary());
        let left_alone = same_output(compiler, MACHINE, false, vec![each(is_no_thunk)]);
        assert!(left_alone.iter().any(|(name, _)| name == "main"), "{left_alone:?}");
    }
    let mingw = "x86_64-w64-mingw32-g++ -O2 -static";
    let copy = |function: &Function, inst: &Inst| {
        let decoded = inst.decoded();
        let is_plain =
            decoded.is_call_near() || !decoded.is_stack_instruction() && decoded.op0_register() != Register::RSP;
        (is_plain && function.may_insert_before(inst.id()))
            .then(|| Snippet::new(function, |code| code.copy(inst)).instead_of(inst.id()))
    };
    assert_eq!(same_output(mingw, SHAPES, false, vec![each(copy)]), []);

    let scratch = Scratch::default();
    scratch.ok(&format!("{mingw} -c {SHAPES} -o in"));
    let (changed, left_alone) =
        rewrite(&scratch, vec![pass(|function| Snippet::new(function, probe).at_entry(function))]);
    assert!(
        changed == 0 && !left_alone.is_empty() && left_alone.iter().all(|it| it.1 == Reason::UnwindInfo),
        "{left_alone:?}"
    );
}

#[test]
fn an_operand_can_be_used_again() {
    let load_in_two_steps = |function: &Function, inst: &Inst| {
        let load = inst.decoded();
        let is_load =
            matches!(load.code(), Code::Mov_r32_rm32 | Code::Mov_r64_rm64) && load.op1_kind() == OpKind::Memory;
        let address = get_gpr64(load.op0_register().full_register())
            .filter(|&it| is_load && !load.has_segment_prefix() && it != rsp)?;
        let snippet = Snippet::new(function, |code| {
            let memory = code.memory_of(inst);
            code.lea(address, memory + 3)?;
            match get_gpr32(load.op0_register()) {
                Some(half) => code.mov(half, ptr(address - 3)),
                None => code.mov(address, ptr(address - 3)),
            }
        });
        Some(snippet.instead_of(inst.id()))
    };
    for compiler in ["gcc -O2", "gcc -O0 -fno-pie -no-pie", "gcc -O2 -fPIC"] {
        assert_eq!(same_output(compiler, MACHINE, false, vec![each(load_in_two_steps)]), []);
        same_output(compiler, MACHINE, true, vec![each(load_in_two_steps)]);
    }
}

fn unwinds_through_probes(compiler: &str, is_linked: bool) {
    let scratch = Scratch::default();
    let steps = |script: &str| -> u32 { scratch.ok(script).trim().parse().unwrap() };
    let plain = steps(&format!("{compiler} -c {HOOKS}/step.c -o in; {compiler} in -o plain; ./plain"));
    scratch.ok(if is_linked { "cp -p plain in" } else { "true" });
    let is_stepped = |function: &Function| ["leaf", "framed", "pushes"].iter().any(|name| function.has_name(name));
    let probes = each(move |function, inst| probe_and_copy(function, inst).filter(|_| is_stepped(function)));
    assert_eq!(rewrite(&scratch, vec![probes]), (3, Vec::new()));
    let added =
        steps(&if is_linked { "./out".into() } else { format!("{compiler} out -o program; ./program") }) - plain;
    // A dozen of the steps are outside those functions.
    assert!(added % 5 == 0 && (plain - 12..plain).contains(&(added / 5)), "{plain} steps and {added} more");
}

#[test]
fn a_snippet_that_pushes_unwinds_at_each_instruction() {
    [false, true].into_iter().for_each(|is_linked| unwinds_through_probes("gcc -O2", is_linked));
}

#[test]
#[ignore = "needs 32-bit libraries"]
fn a_snippet_that_pushes_unwinds_at_each_instruction_on_i386() {
    unwinds_through_probes("gcc -O2 -m32 -fno-pie -no-pie", false);
}

/// Runs a pass on some C, as an object and as a program. Both have to print `wanted`.
fn prints(source: &str, make_pass: impl Fn() -> Box<dyn Pass>, wanted: &str) {
    let scratch = Scratch::default();
    scratch.write("in.c", source);
    for (build, run) in [("-c", "gcc out -o program; ./program"), ("", "./out")] {
        scratch.ok(&format!("gcc -O2 {build} in.c -o in"));
        assert_eq!(rewrite(&scratch, vec![make_pass()]).1, []);
        assert_eq!(scratch.ok(run), wanted);
    }
}

#[test]
fn data_symbols_and_operands() {
    let source = r#"#include <stdio.h>
        int total = 5;
        void show(const char *text, long constant, long argument, long *counts) {
            printf("%s %lx %ld %ld %d\n", text, constant, argument, *counts, total);
        }
        __attribute__((noipa)) void watched(long argument) { fflush(stdout); }
        int main(void) { watched(7); watched(-8); }"#;
    let make_pass = || {
        let (text, counts, far) =
            (Data::constant(b"text\0".into()), Data::new(40u64.to_le_bytes().into()), Data::zeroed(1 << 20));
        pass(move |function| {
            let snippet = Snippet::new(function, |code| {
                let (count, last, total) =
                    (code.memory(&counts), code.memory(&far) + 0xf_ffff, code.memory(Target::symbol("total")));
                code.inc(byte_ptr(last))?;
                code.mov(al, last)?;
                code.add(count, al)?;
                code.shl(dword_ptr(total), 1)?;
                let (text, counts) = (Operand::Address((&text).into()), Operand::Address((&counts).into()));
                code.call_out(
                    Target::symbol("show"),
                    &[text, Operand::Constant(1 << 40), Operand::Register(Register::RDI), counts],
                )
            });
            if function.has_name("watched") { snippet.at_entry(function) } else { Vec::new() }
        })
    };
    prints(source, make_pass, "text 10000000000 7 41 10\ntext 10000000000 -8 43 20\n");
}

struct CountCalls {
    calls: Data,
}

impl Pass for CountCalls {
    fn name(&self) -> &'static str {
        "count-calls"
    }

    #[rustfmt::skip]
    fn run(&self, function: &Function) -> Outcome {
        if function.has_name("report") {
            return Outcome::default();
        }
        let count = Snippet::new(function, |code| {
            let (calls, mut done) = (code.memory(&self.calls), code.create_label());
            code.inc(byte_ptr(calls))?;
            code.jnz(done)?;
            code.call_out(Target::symbol("report"), &[Operand::Address(Target::function(function))])?;
            code.set_label(&mut done)
        });
        let mut outcome = Outcome::default();
        if function.is_ordinary() && !function.liveness_by_convention().before(function.entry()).has_status_flags() {
            outcome.edits = count.at_entry(function);
        }
        outcome
    }
}

#[test]
fn the_tutorials_snippet() {
    let page = std::fs::read_to_string(root().join("docs/tutorial.md")).unwrap();
    let (body, _) = page.split_once("```rust,ignore\n").unwrap().1.split_once("```").unwrap();
    assert!(
        include_str!("snippets.rs").contains(&body.lines().map(|line| format!("        {line}\n")).collect::<String>())
    );
    let source = r#"#include <stdio.h>
        __attribute__((noipa)) int often(int x) { return x * 3 + 1; }
        void report(void *function) { putchar(function == often ? 'y' : 'n'); }
        int main(void) { for (int i = 0; i < 1000; i++) often(i); }"#;
    let scratch = Scratch::default();
    scratch.write("in.c", source);
    for (build, run) in [("-c", "gcc out -o program; ./program"), ("", "./out")] {
        scratch.ok(&format!("gcc -O2 {build} in.c -o in"));
        rewrite(&scratch, vec![Box::new(CountCalls { calls: Data::zeroed(1) })]);
        assert_eq!(scratch.ok(run), "yyy");
    }
}

#[test]
fn what_is_dead_by_convention_can_be_overwritten() {
    let overwrite = |function: &Function| {
        let liveness = function.liveness_by_convention();
        let edit = |inst: &Inst| {
            let live = liveness.before(inst.id());
            let dead =
                (0..16).map(|nth| Register::RAX + nth).filter(|&it| !live.has_register(it)).filter_map(get_gpr64);
            let snippet = Snippet::new(function, |code| {
                dead.into_iter().try_for_each(|register| code.mov(register, -77i64))?;
                if live.has_status_flags() { Ok(()) } else { code.cmp(rsp, 1) }
            });
            snippet.before(inst.id())
        };
        reached(function).map(edit).collect()
    };
    for (compiler, sample) in [("gcc -O2", MACHINE), ("gcc -Os -fPIC", MACHINE), ("g++ -O2", SHAPES)] {
        assert_eq!(same_output(compiler, sample, false, vec![pass(overwrite)]), []);
        same_output(compiler, sample, true, vec![pass(overwrite)]);
    }
}

/// A scratch folder with some functions of assembly as the object `in`.
fn assembled(flags: &str, functions: &[(&str, &str)]) -> Scratch {
    let function = |(name, code): &(&str, &str)| {
        format!(
            ".globl {name}; .type {name}, @function; {name}: .cfi_startproc; {code}; .cfi_endproc; .size {name}, . - {name}\n"
        )
    };
    let (scratch, source) = (Scratch::default(), functions.iter().map(function).collect::<String>());
    scratch.write("in.s", format!(".ident \"GCC: (GNU)\"\n{source}.section .note.GNU-stack, \"\", @progbits\n"));
    scratch.ok(&format!("gcc {flags} in.s -o in"));
    scratch
}

#[test]
fn the_convention_frees_only_what_no_caller_can_count_on() {
    let functions = [
        ("leaf", "mov $1, %ecx; ret"),
        ("keeps", "mov $2, %r11d; call leaf; mov %r11, %rax; ret"),
        ("opaque", "cld; call elsewhere; ret"),
        ("descriptor", "mov $2, %r11d; call *(%rax); add %r11, %rax; ret"),
    ];
    let bytes = assembled("-c", &functions).read("in");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let live = |name: &str, nth: usize| {
        let function = program.functions().into_iter().find(|function| function.has_name(name)).unwrap();
        let id = function.own_instructions()[nth].id();
        assert!(function.liveness().before(id).has_status_flags());
        let live = function.liveness_by_convention().before(id);
        assert!(!live.has_status_flags() && live.has_register(Register::RBX));
        [Register::RCX, Register::RSI, Register::R11].map(|register| live.has_register(register))
    };
    assert_eq!(live("leaf", 1), [false, true, true]);
    assert_eq!(live("keeps", 1), [true, true, true]);
    assert_eq!(live("opaque", 1), [true, true, false]);
    assert_eq!(live("opaque", 2), [false, false, false]);
    assert_eq!(live("descriptor", 1), [true, true, true]);
}

#[test]
fn each_invalid_snippet_names_its_instruction_and_its_rule() {
    type Writer = fn(&mut Assembler, &[Inst]) -> Result<(), IcedError>;
    const PUSH: usize = 0;
    const CALL: usize = 1;
    const POP: usize = 2;
    const ADD: usize = 3;
    const RET: usize = 4;
    let bytes = assembled("-c", &[("f", "push %rbx; call g; pop %rbx; add %ecx, %eax; ret")]).read("in");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let error = |nth: usize, place: fn(Snippet, padfn::InstId) -> Edit, write: Writer| {
        let mut function = program.functions().remove(0);
        let code = function.own_instructions();
        let edit = place(Snippet::new(&function, |assembler| write(assembler, &code)), code[nth].id());
        let message = function.apply(vec![edit]).unwrap_err().to_string();
        assert!(
            message.contains("f, at .text+") && message.contains(&function.unedited().text(&code[nth])),
            "{message}"
        );
        message
    };
    let ahead_of_add: [(Writer, &str); 16] = [
        (|code, _| code.load_address(rax, &Data::zeroed(u64::MAX)), "past the limit of 1 GiB"),
        (|code, _| code.push(rax), "`push %rax` leaves the stack pointer elsewhere"),
        (|code, _| code.and(rsp, -16).and_then(|()| code.nop()), "by an amount that is no constant"),
        (|code, _| code.xchg(rax, rsp).and_then(|()| code.nop()), "by an amount that is no constant"),
        (|code, _| code.jmp(0x1234), "names a plain address"),
        (|code, old| code.add_instruction(*old[CALL].decoded()), "has to be added with `copy`"),
        (|code, _| code.db(&[0x06]), "cannot be decoded"),
        (|code, _| code.call_out(Target::symbol("g"), &vec![Operand::ReturnAddress; 5]), "at most four operands"),
        (|code, _| code.call_out(Target::symbol("g"), &[Operand::Register(Register::XMM0)]), "only general registers"),
        (|code, _| code.load_address(rax, Target::symbol("")), "no name of a symbol"),
        (
            |code, old| {
                let memory = code.memory_of(&old[ADD]);
                code.mov(eax, memory)
            },
            "has no memory operand",
        ),
        (
            |code, _| {
                let memory = code.memory(&Data::zeroed(8));
                code.mov(eax, memory + rcx * 2)
            },
            "takes only a constant",
        ),
        (
            |code, _| {
                let label = code.label(Target::symbol("g"));
                code.mov(eax, ptr(label))
            },
            "use `memory`",
        ),
        (
            |code, old| {
                let label = code.label(Target::code(old[RET].id()));
                code.push(rax)?;
                code.jz(label)?;
                code.pop(rax)
            },
            "jumps into the function with the stack pointer moved",
        ),
        (
            |code, _| {
                let mut label = code.create_label();
                code.jz(label)?;
                code.push(rax)?;
                code.set_label(&mut label)?;
                code.ud2()
            },
            "joins a path",
        ),
        (
            |code, _| {
                let mut label = code.create_label();
                code.call(label)?;
                code.nop()?;
                code.set_label(&mut label)?;
                code.nop()
            },
            "calls a label of the snippet",
        ),
    ];
    let messages = ahead_of_add.map(|(write, rule)| (error(ADD, Snippet::before, write), rule));
    let others = [
        (error(CALL, Snippet::after, |code, _| code.nop()), "nothing can be appended to a call"),
        (error(PUSH, Snippet::instead_of, |_, _| Ok(())), "nothing takes its place"),
        (error(POP, Snippet::instead_of, |code, _| code.push(rbx)), "leaves the stack pointer elsewhere"),
        (error(RET, Snippet::instead_of, |code, _| code.nop()), "may not run off the end"),
    ];
    for (message, rule) in messages.into_iter().chain(others) {
        assert!(message.contains(rule), "wanted {rule:?}: {message}");
    }

    let mut function = program.functions().remove(0);
    function.apply(vec![Edit::Append { after: function.own_instructions()[ADD].id(), bytes: vec![0xf8] }]).unwrap();
    let appended = Target::code(function.own_instructions()[ADD + 1].id());
    let edit = Snippet::new(&function, |code| code.load_address(rax, appended)).before(function.entry());
    assert!(function.apply(vec![edit]).unwrap_err().to_string().contains("is no target"));
}

#[test]
fn a_jump_to_the_end_of_a_replacement_goes_on_with_the_next_instruction() {
    let scratch = assembled("", &[("main", "mov $1, %eax; inc %eax; add $40, %eax; ret")]);
    let jump_to_end = |function: &Function, inst: &Inst| {
        let snippet = Snippet::new(function, |code| {
            let mut end = code.create_label();
            code.jmp(end)?;
            code.set_label(&mut end)
        });
        (function.has_name("main") && inst.decoded().mnemonic() == Mnemonic::Inc).then(|| snippet.instead_of(inst.id()))
    };
    // Each instruction is a part of its own, in the opposite order.
    let reverse = |function: &Function| {
        let part = |(rank, inst): (u64, &Inst)| Edit::Order { blocks: vec![inst.id()], rank };
        let code = function.own_instructions();
        (0..).zip(code.iter().rev()).filter(|_| function.has_name("main")).map(part).collect()
    };
    assert_eq!(rewrite(&scratch, vec![pass(reverse), each(jump_to_end)]).1, []);
    assert_eq!(scratch.run("./out").status, Some(41));
}

#[test]
fn a_jump_into_added_code_that_is_taken_out_reaches_what_follows() {
    let is_main = |function: &Function| function.has_name("main");
    let insert = move |function: &Function, inst: &Inst| {
        (is_main(function) && inst.decoded().mnemonic() == Mnemonic::Add)
            .then(|| Edit::Insert { before: inst.id(), bytes: vec![0xf8] })
    };
    let jump_and_delete = move |function: &Function| {
        let (true, [_, inc, added, ..]) = (is_main(function), &function.own_instructions()[..]) else {
            return Vec::new();
        };
        let jump = Snippet::new(function, |code| {
            let label = code.label(Target::code(added.id()));
            code.jmp(label)
        });
        vec![jump.before(inc.id()), Edit::Delete { id: added.id() }]
    };
    for (flags, run) in [("-c", "gcc out -o program; ./program"), ("", "./out")] {
        let scratch = assembled(flags, &[("main", "mov $1, %eax; inc %eax; add $40, %eax; ret")]);
        assert_eq!(rewrite(&scratch, vec![each(insert), pass(jump_and_delete)]).1, []);
        assert_eq!(scratch.run(run).status, Some(41));
    }
}

/// `first` writes a snippet at the entry. A later pass that makes `second` at any one of its instructions is either refused or
/// harmless. Tells at which it is refused.
fn refused_within(
    flags: &str,
    first: fn(&mut Assembler) -> Result<(), IcedError>,
    second: fn(&Function, &Inst) -> Edit,
) -> Vec<Mnemonic> {
    let scratch = assembled(flags, &[("f", "ret")]);
    let bytes = scratch.read("in");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let prepared = || {
        let mut function = program.functions().remove(0);
        function.apply(Snippet::new(&function, first).at_entry(&function)).unwrap();
        function
    };
    let is_refused = |inst: &&Inst| {
        let mut function = prepared();
        function.apply(vec![second(&function, inst)]).unwrap();
        !padfn_binfmt::rewrite(&program, &[function], &[], padfn::Moving::Never).unwrap().refused.is_empty()
    };
    let code = prepared().own_instructions();
    code[..code.len() - 1].iter().filter(is_refused).map(|inst| inst.decoded().mnemonic()).collect()
}

#[test]
fn a_later_edit_cannot_part_a_call_from_what_counts_on_its_return_address() {
    use Mnemonic::{Call, Lea, Nop, Pop};
    let call_out =
        |code: &mut Assembler| code.call_out(Target::symbol("g"), &[Operand::Constant(1), Operand::Constant(2)]);
    let insert = |_: &Function, inst: &Inst| Edit::Insert { before: inst.id(), bytes: vec![0xf8] };
    assert_eq!(refused_within("-c", call_out, insert), [Nop, Nop]);
    assert_eq!(refused_within("-c", call_out, |_, inst| Edit::Delete { id: inst.id() }), [Lea, Call, Nop, Nop, Lea]);
    let copy_and_more = |function: &Function, inst: &Inst| {
        Snippet::new(function, |code| code.copy(inst).and_then(|()| code.clc())).instead_of(inst.id())
    };
    assert_eq!(refused_within("-c", call_out, copy_and_more), [Call, Nop, Nop]);
    assert_eq!(refused_within("-m32 -c", |code| code.load_address(eax, &Data::zeroed(4)), insert), [Pop, Lea]);
}

#[test]
fn shared_code_takes_one_snippet_once() {
    let functions = [("main", "xor %eax, %eax; jmp 1f"), ("other", "neg %eax; 1: ret")];
    let add_at_return = |amount: fn(&Function) -> i32| {
        each(move |function, inst| {
            let is_ours =
                inst.decoded().mnemonic() == Mnemonic::Ret && (function.has_name("main") || function.has_name("other"));
            is_ours.then(|| Snippet::new(function, |code| code.add(eax, amount(function))).before(inst.id()))
        })
    };
    for (flags, run) in [("-c", "gcc out -o program; ./program"), ("", "./out")] {
        let scratch = assembled(flags, &functions);
        assert_eq!(rewrite(&scratch, vec![add_at_return(|_| 3)]).1, []);
        assert_eq!(scratch.run(run).status, Some(3));
        let left_alone = rewrite(&scratch, vec![add_at_return(|function| function.name().len() as i32)]).1;
        assert_eq!(left_alone, [("other".into(), Reason::SharedCode)]);
        assert_eq!(scratch.run(run).status, Some(4));
    }
}

/// Places the functions in the order of their names, with their blocks backwards.
struct ByName;

impl ProgramPass for ByName {
    fn name(&self) -> &'static str {
        "by-name"
    }

    fn plan(&self, functions: &[Function]) -> Box<dyn Pass> {
        let mut names: Vec<_> = functions.iter().map(|function| function.name().into_owned()).collect();
        names.sort();
        pass(move |function| {
            let blocks = function.cfg().blocks().iter().rev().map(|block| block.instructions()[0].id()).collect();
            vec![Edit::Order { blocks, rank: names.binary_search(&function.name().into_owned()).unwrap() as u64 }]
        })
    }
}

#[test]
fn a_pass_over_the_whole_program_orders_functions_and_blocks() {
    let steps = "test %edi, %edi; jz 1f; mov $0x111, %eax; jmp 2f; 1: mov $0x222, %eax; 2: add $0x333, %eax; ret";
    let functions = [("main", "jmp zebra"), ("zebra", "inc %edi; jmp apple"), ("apple", steps)];
    let (scratch, pipeline) =
        (assembled("", &functions), Pipeline::new(Vec::new(), Filter::default()).then_program(Box::new(ByName)));
    padfn::rewrite(scratch.path("in"), scratch.path("out"), &pipeline).unwrap();
    assert_eq!(scratch.run("./out").status, Some(0x44));
    assert_eq!(scratch.ok("nm -n out | grep -oE ' (main|zebra|apple)$' | tr -d '\\n'"), " apple main zebra");
    assert_eq!(
        scratch.ok("objdump --disassemble=apple out | grep -oE '0x(111|222|333),' | tr -d '\\n'"),
        "0x333,0x222,0x111,"
    );

    scratch.ok("gcc -c in.s -o in");
    let error = padfn::rewrite(scratch.path("in"), scratch.path("out"), &pipeline).unwrap_err();
    assert!(error.to_string().contains("its code cannot move"), "{error}");

    // The call of a hook may have a landing pad, and so end a block. Its operands stay behind it all the same.
    let source = "int main(int count, char **) { try { if (count) throw 1; } catch (int) { return 0; } return 1; }
        extern \"C\" void check(long number) { if (number != 5) __builtin_trap(); }";
    scratch.write("in.cc", source);
    scratch.ok("g++ -O0 in.cc -o in");
    let check = |function: &Function, inst: &Inst| {
        let snippet = Snippet::new(function, |code| code.call_out(Target::symbol("check"), &[Operand::Constant(5)]));
        (function.has_name("main") && function.landing_pad(inst).is_some()).then(|| snippet.before(inst.id()))
    };
    assert_eq!(rewrite(&scratch, vec![each(check)]), (1, Vec::new()));
    padfn::rewrite(scratch.path("out"), scratch.path("ordered"), &pipeline).unwrap();
    scratch.ok("./out; ./ordered; nm ordered | grep -c padfn.old.main | grep 2");
}

#[test]
fn the_coverage_example_prints_each_block_that_runs_once() {
    let steps = "cmp $1, %edi; je 1f; many: mov $3, %ecx; again: dec %ecx; jnz again; 1: xor %eax, %eax; ret";
    let (scratch, example) =
        (assembled("", &[("main", &steps.replace("1: ", "1: last: "))]), env!("CARGO_BIN_EXE_coverage-example"));
    scratch.ok(&format!("strip in -o stripped; '{example}' stripped out"));
    let blocks = |arguments: &str| {
        let printed = scratch.says(&format!("./out {arguments}"), 0, "block").stderr;
        ["main", "many", "again", "last"].map(|label| {
            let address = scratch.ok(&format!("nm in | awk '$3 == \"{label}\" {{ print $1 }}'"));
            printed.matches(&format!("block 0x{}", address.trim_start_matches('0'))).count()
        })
    };
    assert_eq!(blocks(""), [1, 0, 0, 1]);
    assert_eq!(blocks("more"), [1, 1, 1, 1]);
    scratch
        .ok(&format!("g++ -O2 -s -fcf-protection {SHAPES} -o in; '{example}' in out; diff <(./in) <(./out 2> blocks)"));
    assert!(scratch.ok("sort blocks | uniq -d").is_empty() && scratch.ok("cat blocks").lines().count() > 30);
}

#[test]
fn the_popcnt_example_leaves_no_popcnt() {
    let (scratch, example) = (Scratch::default(), env!("CARGO_BIN_EXE_popcnt-example"));
    scratch.write(
        "in.c",
        r#"#include <stdio.h>
        unsigned long word = 0xf0f0f0f0f0f0f0f1, table[] = {0, 7, -1};
        int global(void) { int count; asm("popcnt %q1, %q0" : "=r"(count) : "m"(word)); return count; }
        int local(unsigned x) { volatile unsigned copy = x; asm("popcnt %1, %0" : "=r"(x) : "m"(copy)); return x + copy; }
        int indexed(long nth) { asm("popcnt %1, %0" : "=r"(nth) : "m"(table[nth])); return nth; }
        int plain(unsigned long x) { return __builtin_popcountl(x) * 100 + __builtin_popcount(x); }
        int main(void) { for (int n = 0; n < 3; n++) printf("%d %d %d %d,", global(), local(n * 3), indexed(n), plain(table[n])); }"#,
    );
    let wanted = "33 0 0 0,33 5 3 303,33 8 64 6432,";
    let script = format!(
        "gcc -O2 -mpopcnt -fno-inline -c in.c; gcc in.o -o in; '{example}' in.o out.o; gcc out.o -o out; ./out"
    );
    assert_eq!(scratch.ok(&script), wanted);
    assert_eq!(scratch.ok(&format!("'{example}' in out; ./out")), wanted);
    scratch.ok("objdump -d in.o | grep -c popcnt; objdump -d out.o | (! grep popcnt); objdump -dj .padfn.text out | (! grep popcnt)");
}
