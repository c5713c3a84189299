//! Bad input and failed writes: exit 2, one line that names the file and the cause, and nothing lost.

use padfn_tests::{MACHINE, SHAPES, Scratch, with_object};

/// Runs a script in which padfn must fail with `words`, and must leave the folder as it found it.
#[track_caller]
fn fails(scratch: &Scratch, script: &str, words: &str) {
    scratch.write("out.o", "an older output");
    let folder = || scratch.ok("find . -type f -exec cksum {} + | sort");
    let before = folder();
    let ran = scratch.says(script, 2, words);
    assert!(ran.stderr.starts_with("padfn: ") && ran.stderr.lines().count() == 1, "{ran:?}");
    assert_eq!(folder(), before, "{script}");
}

#[track_caller]
fn is_refused(scratch: &Scratch, bytes: &[u8], cause: &str) {
    scratch.write("bad.o", bytes);
    for command in ["bad.o -o out.o", "bad.o --in-place", "verify bad.o in.o", "verify in.o bad.o"] {
        fails(scratch, &format!("padfn {command}"), &format!("bad.o: {cause}"));
    }
}

fn with_bytes(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&file[..at], bytes, &file[at + bytes.len()..]].concat()
}

#[test]
fn a_file_that_is_no_object() {
    let scratch = with_object();
    for bytes in [&b""[..], b"int main() {}\n", b"/* GNU ld script */\nGROUP ( libc.so.6 )\n", &[0; 4096], b"\x7fEL"] {
        is_refused(&scratch, bytes, "not an object file");
    }
}

#[test]
fn another_architecture() {
    let scratch = with_object();
    let object = scratch.read("in.o");
    is_refused(&scratch, &with_bytes(&object, 18, &[183, 0]), "built for another architecture (EM_AARCH64)");
    let big_endian = with_bytes(&with_bytes(&object, 5, &[2]), 18, &[0, 21]);
    is_refused(&scratch, &big_endian, "built for another architecture (EM_PPC64)");
}

#[test]
fn a_truncated_file() {
    let scratch = with_object();
    scratch.ok("ar rcs in.a in.o");
    for file in ["in.o", "in.a"].map(|name| scratch.read(name)) {
        for length in [10, 40, 70, 2000, file.len() / 2, file.len() - 2] {
            is_refused(&scratch, &file[..length], "damaged file");
        }
    }
}

#[test]
fn a_damaged_header_or_table() {
    let scratch = with_object();
    let object = scratch.read("in.o");
    let headers = u64::from_le_bytes(object[40..48].try_into().unwrap()) as usize;
    let field = |section: usize, at: usize| headers + 64 * section + at;
    let relocations = u64::from_le_bytes(object[field(2, 24)..][..8].try_into().unwrap()) as usize;
    for (at, bytes, cause) in [
        (47, &[0x7f][..], ""),
        (field(1, 28), &[1], "section .text lies past the end of the file"),
        (field(1, 39), &[0x7f], "the sections hold more bytes than the file"),
        (field(1, 48), &[3], "section .text has the alignment 3"),
        (field(2, 44), &[200], "a relocation table applies to section 200"),
        (relocations + 2, &[1], "relocation 0 lies outside section .text"),
        (relocations + 14, &[1], "relocation 0 of .text names a symbol that does not exist"),
    ] {
        is_refused(&scratch, &with_bytes(&object, at, bytes), &format!("damaged file: {cause}"));
    }
}

#[test]
fn damaged_metadata_is_named() {
    for section in [".eh_frame", ".debug_info", ".debug_line", ".debug_aranges", ".debug_loclists"] {
        let scratch = Scratch::default();
        scratch.write("in.s", format!(".type f, @function; f: ret; .section {section}; .long 1000, 5\n"));
        scratch.ok("as in.s -o bad.o");
        fails(&scratch, "padfn bad.o -o out.o", &format!("bad.o: damaged file: {section}"));
    }
}

#[test]
#[ignore = "needs MinGW"]
fn the_reserved_directory_of_an_image_is_ignored() {
    let scratch = Scratch::default();
    scratch.ok(&format!("x86_64-w64-mingw32-gcc -O2 -s {MACHINE} -o in.exe"));
    let image = scratch.read("in.exe");
    let directories = u32::from_le_bytes(image[60..64].try_into().unwrap()) as usize + 136;
    scratch.write("odd.exe", with_bytes(&image, directories + 15 * 8, &[1]));
    scratch.ok("padfn odd.exe -o out.exe; padfn verify odd.exe out.exe");
}

#[test]
fn a_payload_behind_the_last_section() {
    let scratch = with_object();
    scratch.ok("echo '~Module signature appended~' >> in.o");
    fails(&scratch, "padfn in.o -o out.o", "in.o: data follows the last section");
}

#[test]
fn a_compressed_section_that_claims_too_much() {
    let scratch = Scratch::default();
    scratch.write("in.s", ".section .zdebug_info; .ascii \"ZLIB\"; .byte 0, 0, 1, 0, 0, 0, 0, 0, 0x78, 0x9c\n");
    scratch.ok("as in.s -o bad.o");
    fails(&scratch, "padfn bad.o -o out.o", "bad.o: the compressed sections unpack to more than the limit");
}

#[test]
fn a_missing_or_wrong_path() {
    let scratch = with_object();
    scratch.ok("mkdir folder");
    fails(&scratch, "padfn absent.o -o out.o", "absent.o: No such file or directory");
    fails(&scratch, "padfn folder -o out.o", "folder: Is a directory");
    fails(&scratch, "padfn in.o -o folder", "folder: Is a directory");
    fails(&scratch, "padfn in.o -o absent/out.o", "absent/out.o: No such file or directory");
    fails(&scratch, "padfn in.o --out-dir out.o/new", "out.o/new: Not a directory");
    fails(&scratch, "padfn verify in.o absent.o", "absent.o: No such file or directory");
}

#[test]
fn a_full_disk() {
    let scratch = with_object();
    scratch.ok(&format!("gcc -O2 -g -gsplit-dwarf -c {MACHINE} -o split.o; test $(stat -c %s split.dwo) -lt 14336"));
    fails(&scratch, "padfn in.o -o /dev/full", "/dev/full: No space left on device");
    // A limit on the size of files makes a write fail halfway, as a full disk does. The `.dwo` file is within it.
    let limit = "trap '' XFSZ; ulimit -f 14";
    fails(&scratch, &format!("{limit}; padfn in.o -o out.o"), "out.o: File too large");
    fails(&scratch, &format!("{limit}; padfn in.o --in-place"), "in.o: File too large");
    fails(&scratch, &format!("{limit}; padfn split.o --in-place"), "split.o: File too large");
}

#[test]
fn death_in_mid_write_leaves_the_old_file_whole() {
    let scratch = with_object();
    let ran = scratch.run("cp in.o kept; ulimit -c 0 -f 4; exec padfn in.o --in-place");
    assert_eq!(ran.status, None, "the signal for too large a file should end it");
    scratch.ok("cmp in.o kept");
}

#[test]
fn one_bad_input_does_not_stop_the_others() {
    let scratch = with_object();
    scratch.says("padfn absent.o in.o --out-dir new", 2, "absent.o");
    scratch.ok("padfn in.o -o out.o; cmp out.o new/in.o");
}

/// Changes a few bytes of a file, with a liking for the values that break arithmetic.
fn mutate(file: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = file.to_vec();
    for _ in 0..1 << random.u32(0..4) {
        let at = random.usize(..bytes.len());
        let end = bytes.len().min(at + (1 << random.u32(0..4)));
        match random.u32(0..5) {
            0 => bytes[at] ^= 1 << random.u32(0..8),
            1 => bytes[at] = bytes[at].wrapping_add_signed(random.i8(-4..=4)),
            2 => bytes[at..end].fill(random.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
            3 => bytes[at..end].copy_from_slice(&file[random.usize(..=file.len() - (end - at))..][..end - at]),
            _ => bytes[at] = random.u8(..),
        }
    }
    bytes
}

/// `builds` each make the file `in`. `PADFN_MUTANTS` asks for more mutants of each than the default.
fn survives_mutation(builds: &[String]) {
    let count = std::env::var("PADFN_MUTANTS").map_or(25, |count| count.parse().unwrap());
    let mut faults = Vec::new();
    for build in builds {
        let scratch = Scratch::default();
        scratch.ok(build);
        let file = scratch.read("in");
        for seed in 0..count {
            scratch.write("mutant", mutate(&file, &mut fastrand::Rng::with_seed(seed)));
            let ran = scratch.run(
                "ulimit -v 2000000 -t 5
                 padfn mutant -o out --threshold 12 || [ $? = 2 ]
                 padfn verify mutant in || [ $? -le 2 ]
                 padfn verify in mutant || [ $? -le 2 ]",
            );
            if ran.status != Some(0) {
                faults.push(format!("{build}, seed {seed}: {:?} {}", ran.status, ran.stderr));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn random_damage_causes_no_panic_and_no_hang() {
    survives_mutation(&[
        format!("gcc -O2 -fPIC -c {MACHINE} -o in"),
        format!("gcc -O2 -g -c {MACHINE} -o in"),
        format!("g++ -O2 -c {SHAPES} -o in"),
        format!("g++ -O2 -Wl,-z,noseparate-code,-z,norelro {SHAPES} -o in"),
        "gcc -c \"$ROOT\"/tests/cases/{odd_control_flow,data_in_text}.S; ar rcs in *.o".to_owned(),
    ]);
}

#[test]
#[ignore = "needs LLVM, MinGW and a compiler for i386"]
fn random_damage_to_the_other_formats() {
    survives_mutation(&[
        format!("gcc -O2 -m32 -fPIC -gdwarf-4 -c {MACHINE} -o in"),
        format!("clang-22 -O2 -g -gsplit-dwarf=single -Wa,--crel,--allow-experimental-crel -c {MACHINE} -o in"),
        format!("x86_64-w64-mingw32-g++ -O2 -c {SHAPES} -o in"),
        format!("clang-22 --target=x86_64-windows-msvc -O2 -g -c {SHAPES} -o in"),
        format!("gcc -Os -g -m32 -shared -fPIC -Wl,-z,noseparate-code,-z,norelro {MACHINE} -o in"),
        format!(
            "x86_64-w64-mingw32-gcc -Os -s -shared -nostdlib -Dmain=run {MACHINE} -lmsvcrt -Wl,-e,zero -o in.dll; mv in.dll in"
        ),
    ]);
}
