//! The recipes of docs/build-systems.md, run on the project in tests/build_systems.

use padfn_tests::{Scratch, root};

/// The first block of code below a heading, without the name of its language.
fn code_block(heading: &str) -> String {
    let page = std::fs::read_to_string(root().join("docs/build-systems.md")).unwrap();
    let section = page.split_once(&format!("\n### {heading}\n")).unwrap().1;
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1.into()
}

fn recipe(heading: &str) -> String {
    format!("export CCACHE_DIR=$PWD/cache\n{}", code_block(heading))
}

fn project() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok("cp -r \"$ROOT\"/tests/build_systems/. .");
    scratch
}

/// The program works, and has padding in `functions`: they audit clean, and `unpad` finds NOPs in each.
#[track_caller]
fn assert_padded(scratch: &Scratch, program: &str, functions: &[&str]) {
    assert_eq!(scratch.ok(program), "42\n");
    for function in functions {
        scratch.ok(&format!("padfn audit {program} --only '{function}'"));
        scratch.says(&format!("padfn audit {program} --only '{function}' --passes unpad"), 1, "");
    }
}

const BOTH: &[&str] = &["twice", "*successor*"];

#[test]
#[ignore = "needs make"]
fn make() {
    let scratch = project();
    scratch.says("make && padfn audit answer --only twice", 1, "");
    scratch.ok(&format!("rm *.o; {}", recipe("Make")));
    assert_padded(&scratch, "./answer", BOTH);
}

#[test]
#[ignore = "needs cmake and make"]
fn cmake() {
    let scratch = project();
    scratch.ok(&recipe("CMake"));
    assert_padded(&scratch, "build/answer", BOTH);
    assert!(!scratch.ok("cmake --build build").contains("Building"), "a second build has nothing to do");
}

#[test]
#[ignore = "needs cmake, ninja and ccache"]
fn cmake_with_ccache_pads_misses_and_hits_and_leaves_the_cache_plain() {
    let scratch = project();
    scratch.ok(&format!("export CCACHE_HARDLINK=1; {}", recipe("CMake with ccache")));
    assert_padded(&scratch, "build/answer", BOTH);
    let hits = scratch.ok("export CCACHE_DIR=$PWD/cache CCACHE_HARDLINK=1; mv build/answer first
        cmake --build build --clean-first >&2; cmp first build/answer
        ccache --print-stats | awk '/^(direct|preprocessed)_cache_hit/ { hits += $2 } END { print hits }'");
    assert_eq!(hits, "2\n");
    let plain = "export CCACHE_DIR=$PWD/cache CCACHE_HARDLINK=1; padfn cc ccache gcc -O2 -c short.c; rm short.o
        ccache gcc -O2 -c short.c; padfn audit short.o";
    assert!(scratch.says(plain, 1, "").stdout.contains("twice"));
}

#[test]
#[ignore = "needs meson and ninja"]
fn meson() {
    let scratch = project();
    scratch.ok(&recipe("Meson"));
    assert_padded(&scratch, "build/answer", BOTH);
}

#[test]
fn cargo() {
    let scratch = project();
    scratch.write("Cargo.toml", "[package]\nname = \"answer\"\nedition = \"2024\"\n[workspace]\n");
    scratch.ok(&format!("export CARGO_TARGET_DIR=target; {}", recipe("Cargo")));
    assert_padded(&scratch, "target/release/answer", &["twice"]);
}

/// Runs a recipe with link-time optimisation. The objects then hold no machine code, so only the link can be padded.
#[track_caller]
fn assert_padded_with_lto(heading: &str, program: &str, objects: &str) {
    let scratch = project();
    scratch.ok(&recipe(heading));
    scratch.ok(&format!("padfn audit {objects} > audit.txt; grep 'not analysed.*LTO' audit.txt"));
    assert_padded(&scratch, program, &["*successor*"]);
}

#[test]
#[ignore = "needs make"]
fn make_with_lto() {
    assert_padded_with_lto("Make with LTO", "./answer", "main.o");
}

#[test]
#[ignore = "needs cmake and make"]
fn cmake_with_lto() {
    assert_padded_with_lto("CMake with LTO", "build/answer", "build/libshort.a");
}

#[test]
#[ignore = "needs meson and ninja"]
fn meson_with_lto() {
    assert_padded_with_lto("Meson with LTO", "build/answer", "build/answer.p");
}

/// Adds a recipe's rule to a file of the project, and builds. The program then runs from moved code.
#[track_caller]
fn assert_optimized(heading: &str, file: &str, build: &str, program: &str) {
    let scratch = project();
    scratch.write(file, [scratch.read(file), code_block(heading).into()].concat());
    scratch.ok(build);
    assert_eq!(scratch.ok(program), "42\n");
    assert!(scratch.ok(&format!("objdump -t -j .padfn.text {program}")).contains("successor"));
}

#[test]
#[ignore = "needs make"]
fn make_then_optimize() {
    assert_optimized("Make, then optimize", "Makefile", "make answer.fast", "./answer.fast");
}

#[test]
#[ignore = "needs cmake and make"]
fn cmake_then_optimize_with_lto() {
    let build = "cmake -B build -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON && cmake --build build";
    assert_optimized("CMake, then optimize", "CMakeLists.txt", build, "build/answer.fast");
}
