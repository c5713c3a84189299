//! Optimising a compiler from a profile, beside BOLT. padfn gets the program stripped, and BOLT gets it with its relocations.

use crate::workshop::{Workshop, verdict};

const ROUNDS: usize = 15;
const BOLT_FLAGS: &str =
    "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh -icf=1";
/// Training compiles other files than timing does.
const TRAINING: [&str; 2] = ["gtest-port", "gtest-printers"];
const TIMING: &str = "gtest-death-test";
/// Compiles a file of bitcode with LLVM's optimiser and code generator.
const PROGRAM: &str = r#"
#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
int main(int count, char **words) {
    char *triple = "x86_64-linux-gnu", *error;
    LLVMMemoryBufferRef bytes;
    LLVMModuleRef module;
    LLVMTargetRef target;
    LLVMInitializeX86TargetInfo(), LLVMInitializeX86Target(), LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter(), LLVMInitializeX86AsmParser();
    if (count != 3 || LLVMCreateMemoryBufferWithContentsOfFile(words[1], &bytes, &error) || LLVMParseBitcode2(bytes, &module) ||
        LLVMGetTargetFromTriple(triple, &target, &error))
        return 1;
    LLVMTargetMachineRef machine =
        LLVMCreateTargetMachine(target, triple, "", "", LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
    return LLVMRunPasses(module, "default<O2>", machine, LLVMCreatePassBuilderOptions()) ||
           LLVMTargetMachineEmitToFile(machine, module, words[2], LLVMObjectFile, &error);
}"#;

/// What a tool took, and what it made.
struct Outcome {
    seconds: f64,
    mebibytes: f64,
    training: f64,
    speedup: f64,
}

/// `steps` make `counting` and then `fast`. `merge` joins the profiles of the training runs.
fn outcome(workshop: &Workshop, steps: [&str; 2], merge: &str) -> Outcome {
    let cost = |step: &str| {
        let seconds = workshop.seconds(&format!("time -f %M -o peak {step}"));
        (seconds, workshop.shell("cat peak").parse::<f64>().expect("kibibytes") / 1024.0)
    };
    let compile = |program: &str, input: &str| format!("{} {input}.bc {program}.o", workshop.path(program).display());
    let train = |program: &str| TRAINING.iter().map(|input| workshop.seconds(&compile(program, input))).sum::<f64>();
    let first = cost(steps[0]);
    let training = train("counting") / train("stripped");
    workshop.shell(merge);
    let second = cost(steps[1]);
    let [before, after] = workshop.race([&compile("stripped", TIMING), &compile("fast", TIMING)], ROUNDS);
    workshop.shell("cmp stripped.o fast.o");
    Outcome { seconds: first.0 + second.0, mebibytes: first.1.max(second.1), training, speedup: before / after }
}

pub fn run(workshop: &Workshop) -> bool {
    workshop.write("optimizer.c", PROGRAM);
    workshop.shell(&format!(
        "clang++-22 -O2 -fuse-ld=lld -I/usr/lib/llvm-22/include -xc optimizer.c -L/usr/lib/llvm-22/lib -lz -lzstd -o relocatable \
            -Wl,--gc-sections,--emit-relocs $(llvm-config-22 --link-static --libs x86codegen x86asmparser passes bitreader)
        llvm-strip-22 relocatable -o stripped; cd /usr/src/googletest/googletest
        for name in {} {TIMING}; do
            clang++-22 -O2 -fPIC -I. -Iinclude -c -emit-llvm -Xclang -disable-llvm-passes src/$name.cc -o $OLDPWD/$name.bc
        done",
        TRAINING.join(" ")
    ));
    let ours = [
        "padfn instrument stripped -o counting --profile profile",
        "padfn optimize stripped -o fast --profile profile",
    ];
    let ours = outcome(workshop, ours, "true");
    let theirs = [
        "llvm-bolt-22 relocatable -instrument -instrumentation-file=run -instrumentation-file-append-pid -o counting",
        &format!("llvm-bolt-22 relocatable -data=all {BOLT_FLAGS} -o fast"),
    ];
    let theirs = outcome(workshop, theirs, "merge-fdata-22 run.* -o all 2> /dev/null");
    println!("\n{:28} {:>10} {:>10}   wanted", "Optimising a compiler", "padfn", "BOLT");
    let row = |name: &str, ours: f64, theirs: f64, wanted: &str, is_met: bool| {
        println!("{name:28} {ours:10.2} {theirs:10.2}   {wanted}{}", verdict(is_met));
        is_met
    };
    row(
        "times faster",
        ours.speedup,
        theirs.speedup,
        "80% of its gain",
        ours.speedup - 1.0 >= 0.8 * (theirs.speedup - 1.0),
    ) & row("training, times slower", ours.training, theirs.training, "2", ours.training <= 2.0)
        & row("the tool's seconds", ours.seconds, theirs.seconds, "a tenth", 10.0 * ours.seconds <= theirs.seconds)
        & row(
            "the tool's peak MiB",
            ours.mebibytes,
            theirs.mebibytes,
            "a fifth",
            5.0 * ours.mebibytes <= theirs.mebibytes,
        )
}
