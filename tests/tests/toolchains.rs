//! Objects as other tools make them, and LLVM's own pass as the judge of `--policy llvm`.

use padfn_tests::listing::{GNU_OBJDUMP, LLVM_OBJDUMP, Listing};
use padfn_tests::{MACHINE, SHAPES, Scratch, assert_same_lines};

/// Pads `input` to `output`, after which no function may be short, and both programs must print the same.
fn works_padded(scratch: &Scratch, objdump: &str, [input, output]: [&str; 2], link: &str) {
    scratch.ok(&format!("padfn --strict {input} -o {output}; padfn verify {input} {output}"));
    let [before, after] = [input, output].map(|file| Listing::new(scratch, objdump, file));
    assert!(!before.short_functions().is_empty(), "{link}");
    let is_cold = |name: &str| name == "fault" || name.contains(".cold");
    assert_eq!(after.short_functions().into_iter().find(|name| !is_cold(name)), None, "{link}");
    let printed = |file| scratch.ok(&format!("{} -o program; ./program", link.replace("{}", file)));
    assert_eq!(printed(input), printed(output), "{link}");
}

fn each_works(compiler: &str, objdump: &str, source: &str, flag_sets: &[&str]) {
    for flags in flag_sets {
        let scratch = Scratch::default();
        scratch.ok(&format!("{compiler} {flags} -c {source} -o in.o"));
        works_padded(&scratch, objdump, ["in.o", "out.o"], &format!("{compiler} {flags} {{}}"));
    }
}

#[test]
fn gcc_with_flags_that_change_the_shape_of_code() {
    let flag_sets = [
        "-O1",
        "-Os -g",
        "-O3 -fno-pic -no-pie -ffunction-sections -Wl,--gc-sections",
        "-O2 -fPIC -fno-plt -fcf-protection=full -fstack-protector-strong",
        "-O2 -fPIC -mcmodel=large",
        "-O2 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-toplevel-reorder",
        "-O2 -mharden-sls=all -falign-functions=64 -falign-loops=32",
    ];
    each_works("gcc", GNU_OBJDUMP, MACHINE, &flag_sets);
    each_works("g++", GNU_OBJDUMP, SHAPES, &["-O2 -g", "-Os -ffunction-sections"]);
}

#[test]
#[ignore = "needs LLVM and 32-bit libraries"]
fn clang_and_i386() {
    each_works("gcc -m32", LLVM_OBJDUMP, MACHINE, &["-O2 -g -fPIC", "-Os -fno-pic -no-pie"]);
    each_works("g++ -m32", LLVM_OBJDUMP, SHAPES, &["-O2 -g -fPIC"]);
    let flag_sets = ["-O2 -g", "-O2 -m32 -fPIC", "-O2 -ffunction-sections -faddrsig -Wl,--icf=safe"];
    each_works("clang-22 -w -fuse-ld=lld", LLVM_OBJDUMP, MACHINE, &flag_sets);
    each_works("clang++-22 -w -fuse-ld=lld", LLVM_OBJDUMP, SHAPES, &flag_sets);
}

#[test]
#[ignore = "needs LLVM"]
fn crel_tables_say_what_rela_tables_would() {
    let scratch = Scratch::default();
    let relocations = |flags| {
        scratch.ok(&format!("clang++-22 -O2 -g -falign-functions=1 {flags} -c {SHAPES} -o in.o"));
        let dump = "llvm-readobj-22 -r out.o | grep R_X86";
        scratch.ok(&format!("padfn --strict --threshold 32 in.o -o out.o; padfn verify in.o out.o; {dump}"))
    };
    assert_same_lines(&relocations(""), &relocations("-Wa,--crel,--allow-experimental-crel"), "CREL");
    scratch.ok("llvm-readelf-22 -S out.o | grep CREL");
}

#[test]
fn objects_merged_by_ld_r() {
    let scratch = Scratch::default();
    scratch.write("both.cc", "extern \"C\" int machine(); int shapes(); int main() { machine(); shapes(); }");
    scratch.ok(&format!(
        "gcc -O2 -gdwarf-4 -Dmain=machine -c {MACHINE}; g++ -O2 -g -c {SHAPES}
         objcopy --redefine-sym main=_Z6shapesv shapes.o; g++ -O2 -g -c both.cc; ld -r machine.o shapes.o both.o -o in.o"
    ));
    works_padded(&scratch, GNU_OBJDUMP, ["in.o", "out.o"], "g++ {}");
}

#[test]
fn a_library_from_rustc() {
    let scratch = Scratch::default();
    scratch.write(
        "tally.rs",
        "pub struct Tally(pub u32);
         impl Drop for Tally { #[inline(never)] fn drop(&mut self) { println!(\"dropped {}\", self.0) } }
         #[inline(never)] pub fn count(tally: &Tally) -> u32 { tally.0 }
         #[inline(never)] pub fn pick(items: &[u32], at: usize) -> u32 {
             if items.is_empty() { return 0; }
             let tally = Tally(items[0]);
             items[at] + count(&tally)
         }",
    );
    scratch.write(
        "main.rs",
        "fn main() { for at in [1, 9] { println!(\"{:?}\", std::panic::catch_unwind(|| tally::pick(&[3, 4], at)).ok()) } }",
    );
    scratch.ok("rustc -O -g -Cembed-bitcode=no --crate-type rlib tally.rs -o libplain.rlib");
    works_padded(
        &scratch,
        GNU_OBJDUMP,
        ["libplain.rlib", "libpadded.rlib"],
        "rustc --edition 2021 main.rs --extern tally={}",
    );
}

/// Compiles for Atom with LLVM's pass off and on. padfn must make the one from the other.
#[test]
#[ignore = "needs LLVM"]
fn policy_llvm_gives_what_clangs_pass_gives() {
    let scratch = Scratch::default();
    let describe = |file| {
        scratch.ok(&format!(
            "cp {file} twin.o; llvm-objdump-22 -dr twin.o; llvm-nm-22 -S twin.o
             llvm-dwarfdump-22 --debug-info --debug-line --eh-frame twin.o |
                 grep -oE 'pc=.*|^  0x[0-9a-f]+: CFA.*|^0x[0-9a-f]{{16}} .*|\\[0x[0-9a-f]+, +0x[0-9a-f]+\\)|DW_AT_\\w*_pc.*'"
        ))
    };
    for flags in ["-O2 -g", "-O2 -fPIC -ffunction-sections -gdwarf-4", "-O2 -g -m32 -fPIC"] {
        for source in [MACHINE, SHAPES] {
            let compile = format!("clang-22 -march=atom {flags} -c {source}");
            scratch.ok(&format!(
                "{compile} -o clangs.o; {compile} -Xclang -target-feature -Xclang -pad-short-functions -o plain.o
                 padfn --strict --policy llvm plain.o -o ours.o"
            ));
            let wanted = describe("clangs.o");
            assert!(wanted != describe("plain.o"), "clang's pass did nothing");
            assert_same_lines(&wanted, &describe("ours.o"), &compile);
        }
    }
}
