//! padfn beside other tools, on the same input.

use crate::workshop::{LIBRARIES, Workshop, verdict};

const ROUNDS: usize = 11;
const REGIONS: usize = 1000;
/// The crate that has Lua's source.
const LUA: &str = "lua-src@551.1.1";
const COMPILE: &str = "clang-22 -w -march=atom -O2 -g -c";
/// Objects as a compiler makes them that does not pad.
const UNPADDED: &str = "-Xclang -target-feature -Xclang -pad-short-functions";

pub fn run(workshop: &Workshop) -> bool {
    make_inputs(workshop);
    let recompile = format!("{COMPILE} lua/lapi.c -o out");
    let races = [
        ("one object, recompiling", 60.0, "padfn lapi.o -o out", &*recompile),
        ("debug object, llvm-objcopy", 1.0, "padfn gtest.o -o out", "llvm-objcopy-22 gtest.o out"),
        ("libcrypto.a, llvm-objcopy", 2.0, "padfn libcrypto.a -o out", "llvm-objcopy-22 libcrypto.a out"),
        ("libcrypto.a, one thread", 1.5, "padfn -j 2 libcrypto.a -o out", "padfn -j 1 libcrypto.a -o out"),
        ("libcrypto.so, BOLT", 50.0, "padfn libcrypto.so -o out", "llvm-bolt-22 --allow-stripped libcrypto.so -o out"),
        ("audit, objdump", 50.0, "padfn audit libcrypto.so", "objdump -d libcrypto.so"),
        (
            "many regions, llvm-mca",
            15.0,
            "padfn mca --model llvm -mcpu=skylake regions.s",
            "llvm-mca-22 -mcpu=skylake regions.s",
        ),
        (
            "one long run, llvm-mca",
            30.0,
            "padfn mca --model llvm -mcpu=skylake -iterations=100000 loop.s",
            "llvm-mca-22 -mcpu=skylake -iterations=100000 loop.s",
        ),
    ];
    println!("\n{:28} {:>10} {:>10} {:>8} {:>7}", "Work and peer", "padfn", "peer", "ratio", "wanted");
    let missed = races.into_iter().filter(|&(name, wanted, ours, peer)| {
        let [ours, peer] = workshop.race([ours, peer], ROUNDS).map(|seconds| seconds * 1000.0);
        let ratio = peer / ours;
        println!("{name:28} {ours:7.1} ms {peer:7.1} ms {ratio:8.1} {wanted:7}{}", verdict(ratio >= wanted));
        ratio < wanted
    });
    missed.count() == 0
}

fn make_inputs(workshop: &Workshop) {
    let folder = LUA.replace('@', "-");
    workshop.shell(&format!(
        r#"cp {LIBRARIES}/libcrypto.{{a,so}} .
        cargo info -q {LUA} >/dev/null
        lua=("${{CARGO_HOME:-$HOME/.cargo}}"/registry/src/*/{folder}/lua-5.4.9)
        ln -s "$lua" lua
        {COMPILE} {UNPADDED} lua/lapi.c -o lapi.o
        gtest=/usr/src/googletest/googletest
        {COMPILE} {UNPADDED} -I$gtest -I$gtest/include $gtest/src/gtest-all.cc -o gtest.o"#
    ));
    let blocks = blocks(&workshop.shell("llvm-objdump-22 -d --no-show-raw-insn --no-leading-addr gtest.o"));
    assert!(blocks.len() >= REGIONS, "only {} blocks", blocks.len());
    let regions = blocks[..REGIONS].iter().map(|block| format!("# LLVM-MCA-BEGIN\n{block}# LLVM-MCA-END\n"));
    workshop.write("regions.s", &regions.collect::<String>());
    workshop.write("loop.s", blocks.iter().find(|block| block.lines().count() == 10).expect("a block of ten"));
}

/// The runs of three instructions or more between the branches and NOPs of a listing.
fn blocks(listing: &str) -> Vec<String> {
    let lines: Vec<_> = listing.lines().map(|line| line.trim_start_matches(' ')).collect();
    let is_plain = |line: &&str| {
        let others = ["j", "call", "ret", "nop", "ud2", "lock", "rep"];
        line.strip_prefix('\t').is_some_and(|text| !others.iter().any(|start| text.starts_with(start)))
    };
    lines.split(|line| !is_plain(line)).filter(|block| block.len() >= 3).map(|block| block.join("\n") + "\n").collect()
}
