//! `padfn counters`, and the pass in a rewrite.

#[path = "../inspect/samples.rs"]
mod samples;

use padfn_tests::listing::{LLVM_OBJDUMP, Listing};
use padfn_tests::{MACHINE, SHAPES};
use samples::{HOSTILE, column, hostile, json, samples};
use serde_json::json;

#[test]
fn assembly_with_known_answers() {
    let scratch = samples();
    let found = json(&scratch, "as counted.s -o counted.o && padfn counters counted.o --format json", 0);
    let source = String::from_utf8(scratch.read("counted.s")).unwrap();
    let wants: Vec<_> = source.lines().filter_map(|line| line.strip_prefix("# want: ")).collect();
    let functions = found["functions"].as_array().unwrap();
    assert_eq!(functions.len(), wants.len());
    for (function, want) in functions.iter().zip(wants) {
        let names = want.split(' ').map(|pair| pair.split_once('=').unwrap().0);
        let have: Vec<_> = names.map(|name| format!("{name}={}", function["counters"][name])).collect();
        assert_eq!(have.join(" "), want, "{}", function["name"]);
    }
    for (name, total) in found["total"].as_object().unwrap() {
        let outside = if name == "bytes" { found["bytes_outside_functions"].as_u64().unwrap() } else { 0 };
        let counts = functions.iter().map(|function| function["counters"][name].as_u64().unwrap());
        assert_eq!(*total, counts.sum::<u64>() + outside);
    }
    assert_eq!(found["extensions"], json!({"bmi1": 1, "fma": 1, "fpu": 3, "popcnt": 1, "sse": 5, "sse2": 10}));
    assert!(scratch.ok("padfn counters counted.o").ends_with("extensions that Atom lacks: bmi1 1, fma 1, popcnt 1\n"));
}

#[test]
#[ignore = "needs LLVM 22 and gcc-multilib"]
fn totals_are_those_of_llvm_objdump() {
    let scratch = samples();
    for build in [
        format!("gcc -O2 {MACHINE}"),
        format!("gcc -O0 -m32 -fPIC {MACHINE}"),
        format!("g++ -O2 {SHAPES}"),
        format!("clang++-22 -O3 -march=haswell {SHAPES}"),
    ] {
        // With no alignment there is no fill between functions, which objdump would count.
        scratch.ok(&format!("{build} -ffunction-sections -falign-functions=1 -c -o in.o"));
        let listing = Listing::new(&scratch, LLVM_OBJDUMP, "in.o");
        let count =
            |wanted: &dyn Fn(&str) -> bool| listing.instructions().filter(|inst| wanted(&inst.mnemonic)).count();
        let wanted = json!({
            "insts": count(&|_| true),
            "branches": count(&|name| name.starts_with('j') && !name.starts_with("jmp")),
            "calls": count(&|name| name.starts_with("call")),
            "returns": count(&|name| name.starts_with("ret")),
            "nops": listing.instructions().filter(|inst| inst.is_nop() && !inst.operands.starts_with("%e")).count(),
        });
        let found = json(&scratch, "padfn counters in.o --format json --select insts,branches,calls,returns,nops", 0);
        assert_eq!(found["total"], wanted, "{build}");
    }
}

#[test]
fn counters_are_selected_sorted_and_limited_by_name() {
    let scratch = samples();
    scratch.ok("as counted.s -o counted.o");
    let text = scratch.ok("padfn counters counted.o --select Atomic,fma --sort atomic --only 'fl*' --only ordering");
    assert_eq!(
        text,
        "atomic  fma  function\n     3    0  ordering\n     0    0  flow\n     0    1  floats\n     3    1  total\n"
    );
    scratch.ok("padfn counters counted.o --limit atomic=3,avx2=0 --function-limit insts=18");
    scratch.says("padfn counters counted.o --limit non_atom=0", 1, "non_atom is 2, above the limit of 0");
    scratch.says("padfn counters counted.o --function-limit insts=17", 1, "counted.o: stack: insts is 18");
    scratch.says("padfn counters counted.o --sort brnches", 2, "the nearest is `branches`");
    scratch.says("padfn counters counted.o --limit insts", 2, "COUNTER=N");
}

#[test]
fn a_diff_shows_what_changed() {
    let scratch = samples();
    scratch.ok("sed s/slow/renamed/ short.c > new.c && gcc -O2 -fcf-protection=none -c new.c && padfn new.o --in-place --only zero");
    let diff = json(&scratch, "padfn counters --diff short.o new.o --format json", 0);
    assert_eq!(column(&diff["functions"], "name"), ["zero", "renamed", "slow"]);
    assert_eq!(column(&diff["functions"], "change"), ["changed", "added", "removed"]);
    assert_eq!(
        [&diff["old"]["nops"], &diff["new"]["nops"], &diff["total"]["nops"], &diff["total"]["ints"]],
        [0, 6, 6, 0]
    );
    let text = scratch.ok("padfn counters --diff new.o short.o --select nops");
    assert_eq!(text, "nops  function\n  -6  zero\n   6  old total\n   0  new total\n  -6  change\n");
    scratch.says("padfn counters --diff short.o new.o --limit insts=5", 1, "insts grew by 6");
    assert_eq!(json(&scratch, "padfn counters --diff new.o new.o --format json", 0)["functions"], json!([]));
    scratch.says("padfn counters --diff short.o absent.o", 2, "absent.o");
}

#[test]
fn the_pass_counts_before_and_after_a_rewrite() {
    let scratch = samples();
    let nops = |input: &str| {
        let text = scratch.ok(&format!("padfn {input} -o out.o --passes counters,pad-short,counters"));
        let line = text.lines().find(|line| line.ends_with(" nops")).unwrap();
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u32>>()
    };
    assert_eq!(nops("short.o"), [0, 10]);
    scratch.ok("padfn short.o -o same.o --passes counters && cmp short.o same.o");
    // An edit that layout refuses is not counted.
    scratch.ok("echo '.type f, @function; f: ret; .type g, @function; g: .byte 0x06' | as -o odd.o");
    assert_eq!(nops("odd.o"), [0, 0]);
}

#[test]
fn names_stay_text_in_csv() {
    let scratch = hostile();
    let text = scratch.ok("padfn counters hostile.o --format csv --select returns");
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    let wanted = HOSTILE.map(|name| name.replace("=1", "'=1").replace('\x1b', "\\u{1b}"));
    assert_eq!(rows.iter().map(|row| &row[2]).take(7).collect::<Vec<_>>(), wanted);
    assert_eq!(rows[7], vec!["", "", "total", "", "", "7", ""]);
    assert!(!scratch.ok("padfn counters hostile.o").contains('\x1b'));
}

#[test]
fn bytes_are_the_sizes_of_symbols_and_of_sections() {
    let scratch = samples();
    let number = |script: &str| scratch.ok(script).trim().parse::<i64>().unwrap();
    let code = |file: &str| number(&format!("size -A {file} | awk '/^.text/ {{ sum += $2 }} END {{ print sum }}'"));
    let found = json(&scratch, &format!("gcc -O2 -c {MACHINE} -o in.o && padfn counters in.o --format json"), 0);
    assert_eq!(found["total"]["bytes"], code("in.o"));
    for function in found["functions"].as_array().unwrap() {
        let size = format!("nm -S -t d in.o | awk '$4 == {} {{ print $2 + 0 }}'", function["symbol"]);
        assert_eq!(function["counters"]["bytes"], number(&size), "{function}");
    }
    // Only the fill between the functions grows.
    scratch.ok("padfn in.o -o out.o --passes align-functions --function-alignment 1024");
    let growth = code("out.o") - code("in.o");
    let ran =
        scratch.says("padfn counters --diff in.o out.o --limit bytes=1000", 1, &format!("bytes grew by {growth},"));
    assert!(ran.stdout.contains(&format!("+{growth}  (outside functions)\n")), "{ran:?}");
    assert_eq!(json(&scratch, "padfn counters short.o --only zero --format json", 0)["total"]["bytes"], 3);
}

#[test]
fn a_level_names_the_instructions_that_need_more() {
    let scratch = samples();
    let functions = [
        ("plain", "endbr64; cmove %eax, %ebx; paddd %xmm0, %xmm1; rep bsf %eax, %eax; rdtsc; fld1"),
        ("second", "popcnt %eax, %eax; popcnt %ebx, %ebx; lahf; pshufb %xmm0, %xmm1; cmpxchg16b (%rdi)"),
        ("third", "vpaddd %ymm0, %ymm1, %ymm2; lzcnt %eax, %eax; movbe (%rdi), %eax; shlx %eax, %eax, %eax"),
        ("fourth", "vpaddb %ymm17, %ymm1, %ymm2"),
        ("beyond", "aesenc %xmm0, %xmm1"),
    ];
    scratch.write(
        "levels.s",
        functions.map(|(name, code)| format!(".type {name}, @function\n{name}: {code}; ret\n")).concat(),
    );
    scratch.ok("as levels.s -o levels.o");
    for (passing, level) in (1..).zip(["x86-64", "x86-64-v2", "X86_64_V3", "v4"]) {
        let found = json(&scratch, &format!("padfn counters levels.o --max-level {level} --format json"), 1);
        let above = column(&found["functions"], "above_level").into_iter().map(|found| !found.is_null());
        assert!(above.eq((0..functions.len()).map(|nth| nth >= passing)), "{level}: {found}");
    }
    let wanted = "\
padfn: levels.o: second: `popcnt %eax, %eax` at 0x14 needs popcnt (x86-64-v2); 1 other like it
padfn: levels.o: second: `lahf` at 0x1c needs lahf_sahf (x86-64-v2)
padfn: levels.o: second: `pshufb %xmm0, %xmm1` at 0x1d needs ssse3 (x86-64-v2)
padfn: levels.o: second: `cmpxchg16b (%rdi)` at 0x22 needs cmpxchg16b (x86-64-v2)
padfn: 1 function above x86-64-v1
";
    assert_eq!(scratch.says("padfn counters levels.o --max-level v1 --only second", 1, "").stderr, wanted);
    scratch.says("padfn counters levels.o --max-level v4", 1, "needs aes (in no level)");
    scratch.says("padfn counters --diff levels.o levels.o --max-level v3", 1, "2 functions above x86-64-v3");
    scratch.ok(
        "padfn counters levels.o --max-level v4 --skip beyond; padfn counters --diff levels.o short.o --max-level v1",
    );
    scratch.says("padfn counters levels.o --max-level v5", 2, "the levels are");
    scratch.says("padfn counters levels.o --max-level v1 --only absent", 2, "no function is selected");
}

#[test]
fn what_gcc_compiles_for_a_level_passes_it() {
    let scratch = samples();
    for level in 2..=4 {
        scratch
            .ok(&format!("gcc -O3 -march=x86-64-v{level} -c loops.c && padfn counters loops.o --max-level v{level}"));
        scratch.says(&format!("padfn counters loops.o --max-level v{}", level - 1), 1, &format!("(x86-64-v{level})"));
    }
}
