//! `padfn optimize`: its outputs work, trained or not, and it takes every kind of profile or says what is wrong with one.

use padfn_tests::{MACHINE, SHAPES, Scratch};

/// A loop in which the compiler has put the likely side out of line.
const SKEWED: &str = "
    #include <stdio.h>
    volatile int sink;
    __attribute__((noipa)) void rare(void) { puts(\"rare\"); sink = 7; }
    __attribute__((noipa)) int step(int x) {
        if (__builtin_expect(x % 100 != 0, 0)) sink = x * 3; else sink = x / 7 + sink;
        if (__builtin_expect(x < 0, 1)) rare();
        return sink;
    }
    int main(int argc, char **argv) {
        long sum = 0;
        for (int i = 1 - argc; i < 100000; i++) sum += step(i);
        printf(\"%ld\\n\", sum);
    }";

fn with_skewed(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("in.c", SKEWED);
    scratch.ok(&format!("gcc -O2 {flags} in.c -o in; padfn instrument in -o counting --profile profile; ./counting"));
    scratch
}

/// The figures before and after, in one line of the summary.
fn figures(summary: &str, label: &str) -> [u64; 2] {
    let line =
        summary.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_else(|| panic!("{label}: {summary}"));
    let words: Vec<_> = line.split_whitespace().collect();
    [words[0], words[2]].map(|word| word.parse().unwrap())
}

/// The address of each instruction of a function, with its mnemonic.
fn instructions(scratch: &Scratch, file: &str, function: &str) -> Vec<(u64, String)> {
    let listing = scratch.ok(&format!("objdump -d --no-show-raw-insn --disassemble={function} {file}"));
    let rows = listing.lines().filter_map(|line| line.trim().split_once(":\t"));
    rows.map(|(address, text)| (u64::from_str_radix(address, 16).unwrap(), text.into())).collect()
}

#[test]
fn programs_print_the_same_and_survive_strip_and_a_second_run() {
    for flags in ["-O2 -s", "-O0", "-O2 -g", "-Os -fno-pie -no-pie -s", "-O2 -fcf-protection=full", "-O2 -static -s"] {
        for (compiler, source) in [("gcc", MACHINE), ("g++", SHAPES)] {
            let summary = Scratch::default().ok(&format!(
                "{compiler} {flags} {source} -o in; ./in > wanted
                padfn optimize in -o once -- sh -c '{{}} > /dev/null'; ./once | cmp - wanted; if cmp -s in once; then false; fi
                padfn optimize once -o twice -- {{}} > /dev/null; strip twice; ./twice | cmp - wanted
                padfn once -o shuffled --passes shuffle; ./shuffled | cmp - wanted; test -z \"$(ls -d .padfn*)\""
            ));
            let [before, after] = figures(&summary, "taken branches");
            assert!(after <= before, "{compiler} {flags}: {summary}");
        }
    }
}

#[test]
fn code_that_training_never_reached_works_as_before() {
    for source in ["untrained_throw.cc", "changing_table.c", "function_identity.c", "tight_entries.S"] {
        let compiler = if source.ends_with(".cc") { "g++" } else { "gcc" };
        for flags in ["-O2 -rdynamic", "-O2 -s -fno-pie -no-pie -rdynamic"] {
            Scratch::default().ok(&format!(
                "{compiler} {flags} $ROOT/tests/cases/{source} -o in; padfn optimize in -o out -- {{}} train; ./out"
            ));
        }
    }
}

#[test]
fn only_what_ran_is_copied_and_the_likely_side_falls_through() {
    let scratch = with_skewed("");
    let summary =
        scratch.ok("padfn optimize in -o out --profile profile --stats --remarks remarks.yaml --report page.html");
    let [before, after] = figures(&summary, "taken branches");
    assert!(before >= 190_000 && after < 110_000, "{summary}");
    assert!(summary.contains("functions reordered (order-blocks)"), "{summary}");
    assert!(instructions(&scratch, "out", "step").iter().all(|(_, text)| !text.starts_with("call")));
    scratch.ok("./out | cmp - <(./in); ./out rare | cmp - <(./in rare); grep -q 'Pass: *order-blocks' remarks.yaml");
    scratch.ok("test $(grep -o '<svg' page.html | wc -l) = 2; grep -q '<rect' page.html");
    // The figure is true of the output: counting that finds as many.
    let again = scratch.ok("padfn optimize out -o again -- sh -c '{} > /dev/null'");
    assert!(figures(&again, "taken branches")[0].abs_diff(after) < 100, "{summary}{again}");
}

#[test]
fn profiles_add_up_serve_a_stripped_copy_and_give_one_output_on_any_threads() {
    let scratch = with_skewed("");
    let once = scratch.ok("strip in; padfn optimize in -o 1 --profile profile -j1");
    let twice = scratch.ok("padfn optimize in -o 2 --profile profile --profile profile -j3; cmp 1 2");
    assert_eq!(figures(&twice, "taken branches"), figures(&once, "taken branches").map(|count| 2 * count));
}

#[test]
fn a_bad_profile_is_an_error_that_says_which() {
    let scratch = with_skewed("");
    scratch.ok("gcc -O1 in.c -o other; : > empty; head -c 5000 profile > short; echo 'some notes' > notes
        cp profile flipped; printf x | dd of=flipped bs=1 seek=70 conv=notrunc status=none
        cp profile later; printf '\\2' | dd of=later bs=1 seek=8 conv=notrunc status=none
        cp profile idle; truncate -s 4096 idle; truncate -r profile idle; gcc -c in.c");
    for (arguments, words) in [
        ("other --profile profile", "profile: the profile is of another build"),
        ("in --profile empty", "empty: the profile is empty"),
        ("in --profile idle", "idle: the profile is empty"),
        ("in --profile short", "short: the profile is damaged: it is cut short"),
        ("in --profile flipped", "flipped: the profile is damaged"),
        ("in --profile later", "version 2, which needs a later padfn"),
        ("in --profile notes", "notes: it is no profile with addresses"),
        ("in --profile missing", "missing: "),
        ("in.o --profile profile", "in.o: it is not linked"),
    ] {
        scratch.fails(&format!("padfn optimize -o out.o {arguments}"), words);
    }
    scratch.fails("padfn other -o out.o --profile profile", "of another build");
}

#[test]
fn a_training_command_that_fails_or_never_runs_the_file_writes_nothing() {
    let scratch = with_skewed("");
    scratch.fails("padfn optimize in -o out.o -- sh -c '{}; exit 3'", "the training command failed");
    scratch.fails("padfn optimize in -o out.o -- ./in", "the training command never ran it");
    scratch.fails("padfn optimize in -o out.o -- ./missing {}", "the training command cannot be run");
}

#[test]
fn a_library_is_trained_by_its_name_and_a_program_finds_its_files() {
    let scratch = Scratch::default();
    scratch.write("in.c", SKEWED.replace("int main", "int run"));
    scratch.write("main.c", "int run(int, char **); int main(int argc, char **argv) { run(argc, argv); }");
    let summary = scratch.ok("mkdir bin lib fast; gcc -O2 -shared -fPIC in.c -Wl,-soname,libx.so.1 -o lib/libx.so.1.2
        ln -s libx.so.1.2 lib/libx.so.1; gcc main.c lib/libx.so.1 '-Wl,-rpath,$ORIGIN/../lib' -o bin/main
        padfn optimize bin/main -o main -- {} > /dev/null
        padfn optimize lib/libx.so.1.2 -o fast/libx.so.1 --stats -- bin/main
        LD_LIBRARY_PATH=fast bin/main rare | cmp - <(bin/main rare)");
    assert!(summary.contains("functions reordered (order-blocks)"), "{summary}");
}

const ELSEWHERE: u64 = 0x2000_0000_0000;

/// The conditional jump that leads `step` to its likely side, and the return from there, to a caller in another file.
fn likely_jumps(scratch: &Scratch) -> [(u64, u64); 2] {
    let code = instructions(scratch, "in", "step");
    let jumps = code.iter().filter(|(_, text)| text.starts_with('j'));
    let jumps: Vec<_> = jumps
        .map(|(from, text)| (*from, u64::from_str_radix(text.split_whitespace().nth(1).unwrap(), 16).unwrap()))
        .collect();
    [jumps[0], (code.iter().find(|(at, text)| *at > jumps[0].1 && text.starts_with("ret")).unwrap().0, ELSEWHERE)]
}

#[test]
fn branch_stacks_and_fdata_order_blocks_as_counts_do() {
    const BASE: u64 = 0x55d0_c0de_0000;
    let scratch = with_skewed("");
    let (entry, [out, back]) = (instructions(&scratch, "in", "step")[0].0, likely_jumps(&scratch));
    let stack =
        [back, out, (ELSEWHERE, entry)].map(|(from, to)| format!("{:#x}/{:#x}/P/-/-/0", from + BASE, to + BASE));
    let mapping =
        format!("in 7 0.1: PERF_RECORD_MMAP2 7/7: [{:#x}(0x1000) @ 0x1000 fe:01 9 0]: r-xp /bin/in\r\n", BASE + 0x1000);
    scratch.write("stacks", mapping + &format!("    {:x} {}\r\n", BASE + entry, stack.join("  ")).repeat(50));
    let record = |(from, to): (u64, u64)| format!("1 step {:x} 1 step {:x} 0 50\n", from - entry, to - entry);
    scratch.write("fdata", format!("0 [unknown] 0 1 step 0 0 50\n{}", record(out)));
    scratch.ok("strip in -o stripped");
    for arguments in ["in --profile fdata", "in --profile stacks", "stripped --profile stacks"] {
        let summary =
            scratch.ok(&format!("padfn optimize -o out {arguments} --stats; ./out rare | cmp - <(./in rare)"));
        // The likely side now falls through, and the calls from outside take the jump at the old entry.
        assert_eq!(figures(&summary, "taken branches"), [50, 50], "{arguments}: {summary}");
        assert!(summary.contains("2  blocks left behind"), "{arguments}: {summary}");
        scratch.ok("objdump -d -j .padfn.text out | grep jbe");
    }
    scratch
        .fails("padfn optimize stripped -o out.o --profile fdata", "none of the symbols that it names is in this file");
    for arguments in ["in --profile fdata", "stripped --profile stacks"] {
        let statistics = scratch.ok(&format!("padfn -o out --passes shuffle --stats {arguments}"));
        assert!(statistics.contains(" 1  functions moved"), "{arguments}: {statistics}");
    }
    let statistics = scratch.ok("padfn stripped -o out --passes shuffle --stats --profile profile --profile-cutoff 99");
    assert!(statistics.contains(" 2  functions moved"), "{statistics}");
}

#[test]
fn plain_samples_of_a_stripped_file_are_placed_with_no_help() {
    const BASES: [u64; 2] = [0x55d0_c0de_0000, 0x5612_3456_7000];
    let scratch = Scratch::default();
    scratch.ok(&format!("gcc -O2 {MACHINE} -o in; strip in -o stripped; gcc -O1 -s {MACHINE} -o other"));
    let code = instructions(&scratch, "in", "main");
    let addresses = || {
        BASES.iter().flat_map(|base| code.iter().filter(|(_, text)| !text.contains("nop")).map(move |it| base + it.0))
    };
    scratch.write(
        "full",
        addresses()
            .map(|at| format!("app 7 1.5: 250000 cpu-clock:u: {at:16x} [unknown] (/bin/app)\n"))
            .collect::<String>(),
    );
    scratch.write("bare", addresses().map(|at| format!(" {at:16x}\n")).collect::<String>());
    for profile in ["full", "bare"] {
        let summary = scratch.ok(&format!("padfn optimize stripped -o out --profile {profile}; ./out | cmp - <(./in)"));
        assert!(summary.contains("100.0% of the profile, in 1 function"), "{summary}");
        let statistics = scratch.ok(&format!("padfn stripped -o out --passes shuffle --stats --profile {profile}"));
        assert!(statistics.contains(" 1  functions moved"), "{statistics}");
        scratch
            .fails(&format!("padfn optimize other -o out.o --profile {profile}"), "its samples do not fit this file");
    }
}
