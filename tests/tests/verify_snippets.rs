//! The check before each write objects to a hook that is missing, doubled or aimed elsewhere.

use padfn::{Data, Edit, Function, Moving, Object, Operand, Program, Snippet, Target};
use padfn_tests::Scratch;

const SOURCE: &str = "
    volatile int sink;
    void hook(void *function) { sink = 1; }
    void other_hook(void *function) { sink = 2; }
    __attribute__((noipa)) int first(int x) { return x * sink + 3; }
    __attribute__((noipa)) int second(int x) { return x * sink + 5; }
    int main(void) { return first(1) + second(2); }";

/// The edits of one function, given that and `main`.
type Edits = fn(&Function, &Function) -> Vec<Edit>;

fn hook(function: &Function, name: &str, operand: Target) -> Edit {
    Snippet::new(function, |code| code.call_out(Target::symbol(name), &[Operand::Address(operand)]))
        .before(function.entry())
}

fn proper(function: &Function) -> Edit {
    hook(function, "hook", Target::function(function))
}

fn edited<'p>(program: &'p Program, edits: Edits) -> Vec<Function<'p>> {
    let mut functions = program.functions();
    let main = functions.iter().find(|function| function.has_name("main")).unwrap().unedited();
    for function in functions.iter_mut().filter(|function| function.has_name("first") || function.has_name("second")) {
        function.apply(edits(function, &main)).unwrap();
    }
    functions
}

/// Whether an output that has the edits `made` passes for one that has those `declared`.
fn passes(input: &[u8], declared: Edits, made: Edits) -> bool {
    let object = Object::read(input).unwrap();
    let program = Program::lift(&object).unwrap();
    let rewritten = padfn_binfmt::rewrite(&program, &edited(&program, made), &[], Moving::Auto).unwrap();
    assert_eq!(rewritten.refused, []);
    padfn_binfmt::verify_edits(&program, &edited(&program, declared), rewritten.bytes.as_deref().unwrap_or(input))
        .is_none()
}

fn objects_to_wrong_hooks(command: &str) {
    let scratch = Scratch::default();
    scratch.write("in.c", SOURCE);
    scratch.ok(&format!("{command} -O2 in.c -o in"));
    let (input, declared): (_, Edits) = (scratch.read("in"), |function, _| vec![proper(function)]);
    assert!(passes(&input, declared, declared));
    let faults: [(&str, Edits); 7] = [
        ("missing", |_, _| Vec::new()),
        ("missing in one", |function, _| Vec::from_iter(function.has_name("first").then(|| proper(function)))),
        ("doubled", |function, _| vec![proper(function), proper(function)]),
        ("another hook", |function, _| vec![hook(function, "other_hook", Target::function(function))]),
        ("another operand", |function, main| vec![hook(function, "hook", Target::function(main))]),
        ("data for an operand", |function, _| vec![hook(function, "hook", (&Data::zeroed(8)).into())]),
        ("behind the first instruction", |function, _| {
            let operands = [Operand::Address(Target::function(function))];
            vec![
                Snippet::new(function, |code| code.call_out(Target::symbol("hook"), &operands)).after(function.entry()),
            ]
        }),
    ];
    for (fault, made) in faults {
        assert!(!passes(&input, declared, made), "{command}: {fault}");
    }

    // These differ in nothing but the target of a field.
    fn call(function: &Function, name: &str) -> Vec<Edit> {
        let call = Snippet::new(function, |code| {
            let label = code.label(Target::symbol(name));
            code.call(label)
        });
        vec![call.before(function.entry())]
    }
    let declared: Edits = |function, _| call(function, "hook");
    assert!(passes(&input, declared, declared));
    assert!(!passes(&input, declared, |function, _| call(function, "other_hook")), "{command}");
    let declared: Edits = |function, _| vec![hook(function, "hook", (&Data::new(vec![1])).into())];
    assert!(passes(&input, declared, declared));
    assert!(!passes(&input, declared, |function, _| vec![hook(function, "hook", (&Data::new(vec![2])).into())]));
    assert!(!passes(&input, declared, |function, _| vec![hook(function, "hook", (&Data::constant(vec![1])).into())]));
}

#[test]
fn in_an_object() {
    objects_to_wrong_hooks("gcc -c");
}

#[test]
fn in_a_program() {
    objects_to_wrong_hooks("gcc");
}

#[test]
#[ignore = "needs MinGW"]
fn in_other_objects() {
    ["gcc -m32 -fno-pie -c", "x86_64-w64-mingw32-gcc -c", "i686-w64-mingw32-gcc -c"]
        .into_iter()
        .for_each(objects_to_wrong_hooks);
}
