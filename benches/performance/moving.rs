//! Moving all the code of a large program, beside BOLT doing the same.

use crate::workshop::{Workshop, verdict};

const WANTED_SPEED: f64 = 10.0;
const WANTED_MEMORY: f64 = 5.0;
const OURS: &str = "padfn compiler -o out --passes shuffle";
const PEER: &str = "llvm-bolt-22 compiler -o out -lite=0 -reorder-blocks=reverse";
/// It uses enough of LLVM's optimiser and code generator for the linker to keep them.
const PROGRAM: &str = "
    void LLVMInitializeX86Target(), LLVMInitializeX86TargetInfo(), LLVMInitializeX86TargetMC(), LLVMInitializeX86AsmPrinter(),
        LLVMInitializeX86AsmParser(), LLVMParseBitcode2(), LLVMRunPasses(), LLVMCreateTargetMachine(), LLVMTargetMachineEmitToFile();
    void (*volatile kept[])() = {
        LLVMInitializeX86Target, LLVMInitializeX86TargetInfo, LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter,
        LLVMInitializeX86AsmParser, LLVMParseBitcode2, LLVMRunPasses, LLVMCreateTargetMachine, LLVMTargetMachineEmitToFile,
    };
    int main(void) { return !kept[0]; }";

pub fn run(workshop: &Workshop) -> bool {
    workshop.write("compiler.c", PROGRAM);
    workshop.shell(
        "clang++-22 -O2 -fuse-ld=lld -xc compiler.c -L/usr/lib/llvm-22/lib -lz -lzstd -Wl,--gc-sections,--emit-relocs -o compiler \
         $(llvm-config-22 --link-static --libs x86codegen x86asmparser passes bitreader)",
    );
    let [ours, peer] = workshop.race([OURS, PEER], 3);
    let [our_peak, peer_peak] = [OURS, PEER].map(|command| workshop.peak(command) as f64 / f64::from(1 << 20));
    println!("\n{:28} {:>10} {:>10} {:>8} {:>7}", "Moving all code", "padfn", "BOLT", "ratio", "wanted");
    let row = |name: &str, ours: f64, peer: f64, wanted: f64| {
        let ratio = peer / ours;
        println!("{name:28} {ours:10.1} {peer:10.1} {ratio:8.1} {wanted:7}{}", verdict(ratio >= wanted));
        ratio >= wanted
    };
    row("seconds", ours, peer, WANTED_SPEED) & row("peak MiB", our_peak, peer_peak, WANTED_MEMORY)
}
