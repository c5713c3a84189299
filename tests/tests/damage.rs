//! Files of every format with random damage: each command ends by itself, within 5 seconds and 2 GB.

use fastrand::Rng;
use padfn_tests::{MACHINE, SHAPES, Scratch, seeds};

/// What is run on a damaged file of machine code, in turn.
const COMMANDS: [&str; 9] = [
    "in -o out --threshold 12",
    "in -o out --passes unpad,harden-sls,pad-short,align-functions,align-branches",
    "in -o out --remarks remarks --report report.json",
    "verify in sound",
    "verify sound in",
    "audit in",
    "counters in",
    "cfg in",
    "mca -mcpu=skylake -iterations=2 -skip-unsupported-instructions=any in",
];

/// Changes a few bytes of a file, with a liking for its headers and for the values that break arithmetic.
fn damage(file: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = file.to_vec();
    for _ in 0..1 << random.u32(0..4) {
        // The tables of sections stand at a file's start or at its end.
        let near = random.usize(..bytes.len().min(1500));
        let choices = [near, bytes.len() - 1 - near, random.usize(..bytes.len()), random.usize(..bytes.len())];
        let at = random.choice(choices).unwrap();
        let end = bytes.len().min(at + (1 << random.u32(0..4)));
        match random.u32(0..6) {
            0 => bytes[at] ^= 1 << random.u32(0..8),
            1 => bytes[at] = bytes[at].wrapping_add_signed(random.i8(-4..=4)),
            2 => bytes[at..end].fill(random.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
            3 => bytes[at..end].copy_from_slice(&file[random.usize(..=file.len() - (end - at))..][..end - at]),
            // A count that would take gigabytes.
            4 => bytes[(at | 3).min(file.len() - 1)] = random.choice([0x10, 0x3f, 0x7f]).unwrap(),
            _ => bytes[at] = random.u8(..),
        }
    }
    if random.u32(0..16) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

/// `build` makes `file`, and whatever else the commands need.
fn survives(build: &str, file: &str, commands: &[&str]) {
    let (scratch, mut faults) = (Scratch::default(), Vec::new());
    scratch.ok(&format!("{build}; cp {file} sound"));
    let sound = scratch.read("sound");
    for (seed, command) in seeds(27).zip(commands.iter().cycle()) {
        scratch.write(file, damage(&sound, &mut Rng::with_seed(seed)));
        let ran = scratch.run(&format!("ulimit -v 2000000 -t 5; exec timeout 60 padfn {command}"));
        let has_findings = ran.status == Some(1) && (command.starts_with("verify") || command.starts_with("audit"));
        // A mistake in the command would be status 2 as well.
        let is_refused = ran.status == Some(2) && ran.stderr.starts_with("padfn: ");
        if ran.status != Some(0) && !has_findings && !is_refused {
            faults.push(format!("{build}, seed {seed}: {command}: {:?} {}", ran.status, ran.stderr));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn elf_and_archives() {
    for build in [
        format!("gcc -O2 -fPIC -c {MACHINE} -o in"),
        format!("gcc -O2 -g -c {MACHINE} -o in"),
        format!("gcc -O2 -g -gz -c {MACHINE} -o in"),
        format!("g++ -O2 -c {SHAPES} -o in"),
        format!("g++ -O2 -Wl,-z,noseparate-code,-z,norelro {SHAPES} -o in"),
        "gcc -c \"$ROOT\"/tests/cases/{odd_control_flow,data_in_text}.S; ar rcs in *.o".to_owned(),
    ] {
        survives(&build, "in", &COMMANDS);
    }
    survives(&format!("gcc -O2 -g -gsplit-dwarf -c {MACHINE} -o in.o"), "in.dwo", &["in.o -o out.o"]);
}

#[test]
fn text() {
    let object = format!("gcc -O2 -g -c {MACHINE} -o in.o");
    survives(
        &format!("{object}; padfn in.o -o out.o --remarks in"),
        "in",
        &["opt-report in", "opt-report --compat in"],
    );
    survives(&format!("{object}; padfn audit in.o --format json > in || true"), "in", &["audit in.o --baseline in"]);
    survives(&format!("{object}; nm -j in.o | sed 's/$/ 7/' > in"), "in", &["audit in.o --profile in --skip @in"]);
    survives("padfn mca -mcpu=btver2 --dump-model -o in", "in", &["mca --model-file in --hex 480107e2fb -all-views"]);
    survives("cp \"$ROOT\"/tests/mca/kernels.s in", "in", &["mca -mcpu=haswell -iterations=2 in"]);
}

#[test]
#[ignore = "needs LLVM, MinGW and a compiler for i386"]
fn the_other_formats() {
    let (msvc, short) = ("clang-22 --target=x86_64-windows-msvc -O2 -g -c", "\"$ROOT\"/tests/inspect/short.c");
    for build in [
        format!("gcc -O2 -m32 -fPIC -gdwarf-4 -c {MACHINE} -o in"),
        format!("clang-22 -O2 -g -gsplit-dwarf=single -Wa,--crel,--allow-experimental-crel -c {MACHINE} -o in"),
        format!("x86_64-w64-mingw32-g++ -O2 -c {SHAPES} -o in"),
        format!("{msvc} {SHAPES} -o in"),
        format!("{msvc} {short} -o in.obj; llvm-lib-22 in.obj /out:in"),
        format!("gcc -Os -g -m32 -shared -fPIC -Wl,-z,noseparate-code,-z,norelro {MACHINE} -o in"),
        format!(
            "x86_64-w64-mingw32-gcc -Os -s -shared -nostdlib -Dmain=run {MACHINE} -lmsvcrt -Wl,-e,zero -o in.dll; mv in.dll in"
        ),
    ] {
        survives(&build, "in", &COMMANDS);
    }
    let link = "lld-link-22 /dll /noentry /debug /export:zero in.obj";
    survives(&format!("{msvc} {short} -o in.obj; {link}"), "in.pdb", &["audit in.dll"]);
    let record = format!("clang-22 -O2 -c {short} -fsave-optimization-record=bitstream");
    survives(&record, "short.opt.bitstream", &["opt-report short.opt.bitstream"]);
}
