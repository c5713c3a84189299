//! `padfn instrument`: its counts are exact, they add up, and a profile that cannot be written harms nothing.

use std::collections::HashMap;

use padfn::{Object, Program};
use padfn_binfmt::flow::FlowGraph;
use padfn_passes::counts::Counts;
use padfn_tests::{MACHINE, SHAPES, Scratch};

/// How often `busy.c` calls `work` in one worker, and how many workers it may add.
const CALLS: u64 = 200_000;
const WORKERS: u64 = 4;

fn with_busy(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "gcc -O2 -pthread {flags} $ROOT/tests/optimize/busy.c -o in; padfn instrument in -o counting --profile profile"
    ));
    scratch
}

/// Looks at the file `in` with its profile.
fn inspect<T>(scratch: &Scratch, look: impl FnOnce(&[padfn::Function], &Counts) -> T) -> T {
    let bytes = scratch.read("in");
    let object = Object::read(&bytes).unwrap();
    let program = Program::lift(&object).unwrap();
    let functions = program.functions();
    look(&functions, &Counts::read(&scratch.read("profile"), String::from_utf8_lossy, &functions).unwrap())
}

fn entries(scratch: &Scratch, name: &str) -> u64 {
    inspect(scratch, |functions, counts| {
        let function = functions.iter().find(|function| function.has_name(name)).unwrap();
        counts.count_at(function.address(function.entry()))
    })
}

/// How often each instruction of `in` runs, by Valgrind.
fn by_valgrind(scratch: &Scratch) -> HashMap<u64, u64> {
    scratch.ok("valgrind -q --tool=callgrind --dump-instr=yes --dump-line=no --compress-pos=no --compress-strings=no \
        --skip-plt=no --callgrind-out-file=counts ./in > /dev/null");
    let (text, mut counts) = (String::from_utf8(scratch.read("counts")).unwrap(), HashMap::new());
    let (mut is_ours, mut is_call_cost) = (false, false);
    for line in text.lines() {
        if let Some(file) = line.strip_prefix("ob=") {
            is_ours = file == "???" || file.ends_with("/in");
        } else if let Some((address, count)) = line.strip_prefix("0x").and_then(|rest| rest.split_once(' ')) {
            let count: u64 = if is_ours && !is_call_cost { count.parse().unwrap() } else { 0 };
            *counts.entry(u64::from_str_radix(address, 16).unwrap()).or_default() += count;
        }
        is_call_cost = line.starts_with("calls=");
    }
    counts
}

#[test]
#[ignore = "needs Valgrind"]
fn the_counts_of_blocks_and_branches_equal_valgrinds() {
    let thrower = "$ROOT/tests/cases/untrained_throw.cc";
    for build in [
        format!("gcc -O2 {MACHINE}"),
        format!("gcc -O0 {MACHINE}"),
        format!("g++ -O2 {SHAPES}"),
        format!("g++ -O2 {thrower}"),
    ] {
        let scratch = Scratch::default();
        scratch.ok(&format!(
            "{build} -no-pie -s -o in; padfn instrument in -o counting --profile profile; ./counting | cmp - <(./in)"
        ));
        let wanted = by_valgrind(&scratch);
        let compared = inspect(&scratch, |functions, counts| {
            let mut compared = 0;
            for graph in FlowGraph::of(functions, |_| true) {
                let ends =
                    graph.blocks.iter().flat_map(|block| [Some(block.start), block.jumps().then_some(block.last)]);
                for address in ends.flatten().map(|offset| graph.address(offset)) {
                    let count = wanted.get(&address).copied().unwrap_or(0);
                    assert_eq!(counts.count_at(address), count, "{build}: at {address:#x}");
                    compared += usize::from(count > 0);
                }
            }
            compared
        });
        assert!(compared > 30, "{build}: only {compared} blocks ran");
    }
}

#[test]
fn runs_add_up_over_threads_forks_and_processes_at_once() {
    for flags in ["", "-static", "-static-pie", "-no-pie -fcf-protection=full"] {
        let scratch = with_busy(flags);
        scratch.ok("./counting threads; ./counting forks
            for way in threads forks alone alone; do ./counting $way & done; wait");
        assert_eq!(entries(&scratch, "work"), CALLS * (4 * (WORKERS + 1) + 2), "{flags}");
        assert_eq!(entries(&scratch, "never"), 0, "{flags}");
    }
}

#[test]
fn nothing_is_lost_to_a_crash_or_before_start_up() {
    for flags in ["-Wl,-z,now", "-static"] {
        let scratch = with_busy(flags);
        assert_ne!(scratch.run("./counting alone crash").status, Some(0));
        assert_eq!([entries(&scratch, "work"), entries(&scratch, "early")], [CALLS, 1], "{flags}");
    }
}

#[test]
fn the_targets_of_indirect_calls_are_counted() {
    let scratch = Scratch::default();
    scratch.write(
        "in.c",
        "volatile int sink; void one(void) { sink = 1; } void two(void) { sink = 2; }
        void (*volatile table[])(void) = {one, two, two};
        int main(void) { for (int i = 0; i < 300; i++) table[i % 3](); }",
    );
    scratch.ok("gcc -O1 in.c -o in; padfn instrument in -o counting --profile profile; ./counting; ./counting");
    let targets = inspect(&scratch, |functions, counts| {
        let named = |name| functions.iter().find(|function| function.has_name(name)).unwrap();
        let call =
            named("main").own_instructions().into_iter().find(|it| it.decoded().is_call_near_indirect()).unwrap();
        ["one", "two"]
            .map(|name| counts.taken(named("main").address(call.id()), named(name).address(named(name).entry())))
    });
    assert_eq!(targets, [200, 400]);
}

#[test]
fn counters_keep_the_flags_and_the_red_zone() {
    let scratch = Scratch::default();
    scratch.ok(
        "gcc $ROOT/tests/optimize/flags.S -o in; ./in; padfn instrument in -o counting --profile profile; ./counting",
    );
    assert_eq!([entries(&scratch, "is_five"), entries(&scratch, "was_equal")], [2, 1]);
}

#[test]
fn a_library_counts_even_with_no_initializer() {
    for flags in ["", "-nostartfiles"] {
        let scratch = Scratch::default();
        // The tables of its exports make room for more program headers.
        let exports: String = (0..40).map(|nth| format!("int export{nth};")).collect();
        scratch.write("library.c", exports + "volatile int sink; int work(int x) { sink = x; return x * 3 + sink; }");
        scratch.write("main.c", "int work(int); int main(void) { return work(1) + work(2) != 12; }");
        scratch.ok(&format!(
            "gcc -O2 -shared -fPIC {flags} library.c -o in; padfn instrument in -o libwork.so --profile profile
            gcc main.c -L. -lwork -o main; LD_LIBRARY_PATH=. ./main"
        ));
        assert_eq!(entries(&scratch, "work"), 2, "{flags}");
    }
}

#[test]
fn a_profile_that_cannot_be_written_is_said_so_once_and_the_program_runs_on() {
    let scratch = with_busy("");
    for (setup, cause) in [
        ("mkdir profile", "it cannot be written"),
        ("ulimit -f 1", "it cannot be written"),
        ("echo 'some notes' > profile", "it is another build's, or no profile"),
    ] {
        let ran = scratch.says(&format!("rm -rf profile; {setup}; ./counting forks never"), 0, cause);
        assert_eq!((ran.stderr.lines().count(), &*ran.stdout), (1, "never\n"), "{ran:?}");
    }
    assert_eq!(scratch.read("profile"), b"some notes\n");
    scratch.says("padfn instrument in -o counting --profile profile", 0, "no run is counted until it is removed");
    scratch.fails("padfn instrument in -o out --profile in", "the profile needs a file of its own");
}

#[test]
#[ignore = "needs root"]
fn a_set_user_id_program_writes_no_file() {
    let scratch = with_busy("");
    let run = "chmod 755 .; setpriv --reuid 65534 --regid 65534 --clear-groups ./counting alone";
    scratch.says(&format!("chmod u+s counting; {run}"), 0, "the program runs with privileges");
    scratch.says(&format!("chmod u-s counting; setcap cap_dac_override+ep counting; {run}"), 0, "with privileges");
    assert!(!scratch.path("profile").exists());
}
