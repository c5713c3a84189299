//! Csmith's random programs print the same checksum after every pass, as objects and linked, and once their code has moved.

use std::collections::BTreeMap;

use fastrand::Rng;
use padfn_tests::{Scratch, seeds};

/// Many small functions, so that a good share of them is short, and the compiler is quick.
const CSMITH: &str = "csmith --max-funcs 6 --max-block-depth 3 --max-expr-complexity 4 --max-array-dim 2 --no-argc";
const PASSES: [&str; 5] = ["pad-short", "unpad", "align-branches", "align-functions", "harden-sls"];
/// The status of a program that has used up its second of processor time: a shell's for `SIGXCPU`.
const OUT_OF_TIME: i32 = 152;
const SEGMENTATION_FAULT: i32 = 128 + 11;
/// Under Wine a program watches its own time, since `ulimit` would also bind the server that other tests share.
const WATCHDOG: &str = "#include <windows.h>
    static DWORD WINAPI watch(void *unused) {
        FILETIME created, ended, kernel, user = {0};
        for (; user.dwLowDateTime < 10000000; Sleep(50)) GetProcessTimes(GetCurrentProcess(), &created, &ended, &kernel, &user);
        return TerminateProcess(GetCurrentProcess(), OUT_OF_TIME);
    }
    __attribute__((constructor)) static void start(void) { CreateThread(0, 0, watch, 0, 0, 0); }";

/// The seed counts through the compilers, levels, widths and models, so that any 40 in a row have each combination.
fn compiler(seed: u64, random: &mut Rng) -> String {
    let counted: [&[&str]; 4] =
        [&["gcc", "clang-22"], &["-O0", "-O1", "-O2", "-O3", "-Os"], &["-m64", "-m32"], &["-fPIC", "-fno-pic -no-pie"]];
    let drawn: [&[&str]; 3] = [
        &["", "-g", "-gdwarf-4", "-g -gsplit-dwarf"],
        &["", "-ffunction-sections", "-falign-functions=1", "-fcf-protection=full"],
        &["", "-fno-inline", "-fno-inline -fno-omit-frame-pointer"],
    ];
    let mut rest = seed as usize;
    let counted = counted.map(|choices| (choices[rest % choices.len()], rest /= choices.len()).0);
    [&counted[..], &drawn.map(|choices| *random.choice(choices).unwrap())].concat().join(" ")
}

/// Rewrites a program with one pass and with all, each as an object and linked. `runner` starts a program.
fn compare(seed: u64, compiler: &str, runner: &str, totals: &mut BTreeMap<&str, usize>) {
    let random = &mut Rng::with_seed(!seed);
    let mut all = PASSES;
    random.shuffle(&mut all);
    let (threshold, policy) = (random.choice([4, 10, 32]).unwrap(), random.choice(["shortest", "llvm"]).unwrap());
    let pad = format!("padfn --threshold {threshold} --policy {policy} --passes");
    println!("seed {seed}: {compiler}, {pad} {}", all.join(","));
    let scratch = Scratch::default();
    scratch.ok(&format!(
        "{CSMITH} --seed {seed} > random.c
         {compiler} -w -I/usr/include/csmith -c random.c -o in.o; {compiler} -w in.o -o plain.exe"
    ));
    // Some of Csmith's programs never end. A limit on processor time picks the same ones however busy the machine is.
    let plain = if runner.is_empty() {
        scratch.run("ulimit -c 0; ulimit -S -t 1; ./plain.exe || exit")
    } else {
        scratch.write("watchdog.c", WATCHDOG);
        scratch.ok(&format!("{compiler} -DOUT_OF_TIME={OUT_OF_TIME} in.o watchdog.c -o watched.exe"));
        scratch.run(&format!("{runner} ./watched.exe"))
    };
    if plain.status == Some(OUT_OF_TIME) {
        println!("seed {seed} is skipped: it runs for over a second");
        return;
    }
    if plain.status == Some(SEGMENTATION_FAULT) {
        println!("seed {seed} is skipped: it crashes as the compiler made it");
        return;
    }
    assert_eq!(plain.status, Some(0), "seed {seed}: {plain:?}");
    *totals.entry("programs").or_default() += 1;
    // There is nothing to unpad until something has been padded.
    for passes in [all[0].replace("unpad", "pad-short,unpad"), all.join(",")] {
        scratch.ok(&format!(
            "{pad} {passes} in.o -o out.o; padfn verify in.o out.o; {compiler} -w out.o -o padded.exe
             {pad} {passes} plain.exe -o patched.exe; padfn verify plain.exe patched.exe"
        ));
        for (program, kind) in [("padded.exe", "changed as objects"), ("patched.exe", "changed when linked")] {
            assert_eq!(scratch.ok(&format!("timeout 60 {runner} ./{program}")), plain.stdout, "{program}, {passes}");
            let (old, new) = if program == "padded.exe" { ("in.o", "out.o") } else { ("plain.exe", program) };
            *totals.entry(kind).or_default() += usize::from(scratch.read(old) != scratch.read(new));
        }
    }
    if runner.is_empty() && compiler.contains("-m64") {
        let strip = if random.bool() { "strip plain.exe" } else { "true" };
        scratch.ok(&format!("{strip}; padfn plain.exe -o shuffled.exe --passes shuffle --seed {seed}"));
        assert_eq!(scratch.ok("timeout 60 ./shuffled.exe"), plain.stdout, "shuffled");
        *totals.entry("shuffled").or_default() +=
            usize::from(scratch.read("plain.exe") != scratch.read("shuffled.exe"));
    }
}

#[track_caller]
fn assert_something_changed(totals: &BTreeMap<&str, usize>) {
    println!("{totals:?}");
    assert!(totals.len() >= 3 && totals.values().all(|&count| count > 0), "{totals:?}");
}

#[test]
#[ignore = "needs Csmith, LLVM and 32-bit libraries"]
fn on_linux() {
    let mut totals = BTreeMap::new();
    // The step spreads even a few seeds over the combinations, and has no factor in common with their number.
    for seed in seeds(8).map(|seed| 7 * seed) {
        compare(seed, &compiler(seed, &mut Rng::with_seed(seed)), "", &mut totals);
    }
    assert_something_changed(&totals);
}

#[test]
#[ignore = "needs Csmith, MinGW and Wine"]
fn on_windows() {
    let mut totals = BTreeMap::new();
    for seed in seeds(1) {
        let level = ["-O2", "-O0", "-O1", "-O3", "-Os"][seed as usize % 5];
        compare(seed, &format!("x86_64-w64-mingw32-gcc {level} -g -fno-inline"), "wine", &mut totals);
    }
    assert_something_changed(&totals);
}
