//! What ten times as much of one thing costs. The smaller input of each pair is large enough for start-up not to hide it.

use crate::workshop::{Workshop, verdict};

const ALLOWED: f64 = 12.0;
const ROUNDS: usize = 5;
const ASSEMBLE: &str = "as in.s -o in";
const LINK: &str = "as in.s -o in.o; ld -shared in.o -o in";

struct Shape {
    name: &'static str,
    count: usize,
    assembly: fn(usize) -> String,
    /// Makes `in` from `in.s`. It knows `$COUNT`.
    build: &'static str,
    /// A row of `--stats` that has to grow with the count, if the input is what it is meant to be.
    statistic: &'static str,
    passes: &'static str,
}

const SHAPES: [Shape; 9] = [
    Shape {
        name: "functions, moved",
        count: 20_000,
        assembly: functions,
        build: LINK,
        statistic: "functions moved",
        passes: "shuffle",
    },
    Shape {
        name: "blocks, moved",
        count: 50_000,
        assembly: blocks,
        build: "as in.s -o in.o; objcopy --globalize-symbol=f in.o; ld -e f in.o -o in",
        statistic: "bytes added",
        passes: "shuffle",
    },
    Shape {
        name: "functions",
        count: 20_000,
        assembly: functions,
        build: ASSEMBLE,
        statistic: "functions changed",
        passes: "pad-short",
    },
    Shape {
        name: "functions, linked",
        count: 20_000,
        assembly: functions,
        build: LINK,
        statistic: "functions changed",
        passes: "pad-short",
    },
    Shape {
        name: "sections",
        count: 10_000,
        assembly: sections,
        build: ASSEMBLE,
        statistic: "functions changed",
        passes: "pad-short",
    },
    Shape {
        name: "relocations",
        count: 200_000,
        assembly: relocations,
        build: ASSEMBLE,
        statistic: "functions changed",
        passes: "pad-short",
    },
    Shape {
        name: "members",
        count: 2_000,
        assembly: |_| functions(4),
        build: "as in.s -o m.o; rm -f in; printf 'm.o\\n%.0s' $(seq $COUNT) >list; llvm-ar-22 qc in @list",
        statistic: "functions changed",
        passes: "pad-short",
    },
    Shape {
        name: "blocks in one function",
        count: 50_000,
        assembly: blocks,
        build: ASSEMBLE,
        statistic: "blocks padded",
        passes: "pad-short",
    },
    Shape {
        name: "chained widenings",
        count: 20_000,
        assembly: chain,
        build: ASSEMBLE,
        statistic: "branches widened",
        passes: "pad-short",
    },
];

pub fn run(workshop: &Workshop) -> bool {
    println!("\n{:28} {:>10} {:>10} {:>8} {:>8}", "Ten times the", "from", "at first", "time", "memory");
    SHAPES.iter().filter(|shape| !measure(workshop, shape)).count() == 0
}

fn measure(workshop: &Workshop, &Shape { name, count, assembly, build, statistic, passes }: &Shape) -> bool {
    for (file, count) in [("small", count), ("large", 10 * count)] {
        workshop.write("in.s", &assembly(count));
        let row = workshop.shell(&format!(
            "COUNT={count}; {build}; mv in {file}; $PADFN {file} -o out --passes {passes} --stats | grep '{statistic}'"
        ));
        let done: usize = row.split_whitespace().next().and_then(|number| number.parse().ok()).expect(&row);
        assert!(done >= count / 100, "{name}: {row}");
    }
    let commands = ["small", "large"].map(|file| format!("padfn {file} -o out-{file} --passes {passes}"));
    let commands = commands.each_ref().map(String::as_str);
    let ([small, large], peaks) =
        (workshop.race(commands, ROUNDS), commands.map(|command| workshop.peak(command) as f64));
    let (time, memory) = (large / small, peaks[1] / peaks[0]);
    let is_met = time.max(memory) <= ALLOWED;
    println!("{name:28} {count:10} {:7.1} ms {time:8.1} {memory:8.1}{}", small * 1000.0, verdict(is_met));
    is_met
}

fn function(name: &str, body: &str) -> String {
    format!(
        ".p2align 4\n.type {name}, @function\n{name}:\n.cfi_startproc\n{body}.cfi_endproc\n.size {name}, .-{name}\n"
    )
}

const SHORT: &str = "mov %edi, %eax\nret\n";

fn functions(count: usize) -> String {
    (0..count).map(|nth| format!(".globl f{nth}\n") + &function(&format!("f{nth}"), SHORT)).collect()
}

fn sections(count: usize) -> String {
    (0..count).map(|nth| format!(".section .text.f{nth}, \"ax\"\n") + &function(&format!("f{nth}"), SHORT)).collect()
}

/// Pointers to functions that move.
fn relocations(count: usize) -> String {
    let code = (0..count / 100).map(|nth| function(&format!("f{nth}"), "mov $1, %eax\nmovabs $1, %rdx\nret\n"));
    let pointers = (0..count).map(|nth| format!(".quad f{}\n", nth % (count / 100)));
    code.chain([".data\n".into()]).chain(pointers).collect()
}

/// A switch, each case of which returns at once or runs on into the next.
fn blocks(count: usize) -> String {
    let cases = (0..count).map(|nth| format!(".L{nth}:\n{}\n", if nth % 2 == 0 { "inc %eax" } else { "ret" }));
    let table = (0..count).map(|nth| format!(".quad .L{nth}\n"));
    let body = ["mov .Ltable(,%rdi,8), %rax\njmp *%rax\n".into()].into_iter().chain(cases).collect::<String>();
    [function("f", &body), ".section .rodata\n.Ltable:\n".into()].into_iter().chain(table).collect()
}

/// Jumps at the end of their reach, each across the next. The last crosses a function that is padded.
fn chain(count: usize) -> String {
    let link = |nth: usize| format!("jne .L{}\n.fill 27, 1, 0xf8\n.L{nth}:\n.fill 71, 1, 0xf8\n", nth + 1);
    let links: String = (0..count).map(link).collect();
    format!(
        ".type f, @function\nf:\n{links}jmp .Lend\n.size f, .-f\n.type g, @function\ng:\nret\n.size g, .-g\n\
         .type h, @function\nh:\n.Lend:\n.fill 26, 1, 0xf8\n.L{count}:\n.fill 8, 1, 0xf8\nret\n.size h, .-h\n"
    )
}
