//! The simulator through its public interface: each mechanism of the hardware models, skipping ahead, and model files.

use padfn_sim::{Analysis, Error, Fidelity, Model, Options, Statement, View, analyse};

fn block(hex: &str) -> Vec<Statement> {
    let mut address = 0;
    let statement = |word: &str| {
        let bytes: Vec<u8> =
            (0..word.len()).step_by(2).map(|at| u8::from_str_radix(&word[at..at + 2], 16).unwrap()).collect();
        address += bytes.len() as u64;
        Statement::decode(64, &bytes, address - bytes.len() as u64).unwrap()
    };
    hex.split_whitespace().map(statement).collect()
}

/// The cycles that an iteration takes once the pipeline has settled.
fn settled(cpu: &str, hex: &str) -> f64 {
    let model = Model::built_in(cpu, Fidelity::Hardware).unwrap();
    let [short, long] = [480, 960].map(|iterations| {
        let mut options = Options::default();
        options.iterations = iterations;
        analyse(&model, &block(hex), &options).unwrap().summary.unwrap().cycles
    });
    ((long - short) as f64 / 4.8).round() / 100.0
}

fn slots(cpu: &str, hex: &str) -> Vec<u32> {
    let analysis = analyse(&Model::built_in(cpu, Fidelity::Hardware).unwrap(), &block(hex), &Options::default());
    analysis.unwrap().instructions.iter().map(|info| info.uops).collect()
}

#[test]
fn the_predecoder_reads_sixteen_bytes_and_a_loop_avoids_it() {
    let long = "48b80100000001000000 ".repeat(8);
    assert_eq!(settled("skylake", &long), 5.0, "eight movabs of ten bytes");
    assert_eq!(settled("skylake", &(long + "75ae")), 2.25, "nine micro-ops, four a cycle");
    assert!(settled("skylake", "66053412") >= 3.0, "add $0x1234, %ax changes its length");
}

#[test]
fn memory_operands_fuse_unless_their_address_is_too_complex() {
    // add (%rdi), %eax; add (%rdi,%rsi), %eax; vaddps (%rdi,%rsi), %xmm0, %xmm1; mov %eax, (%rdi,%rsi); add %eax, (%rdi)
    let code = "0307 030437 c5f8580c37 890437 0107";
    assert_eq!(slots("skylake", code), [1, 1, 2, 1, 2]);
    assert_eq!(slots("ivybridge", code), [1, 2, 2, 2, 2]);
}

#[test]
fn a_comparison_fuses_with_a_branch_on_its_flags() {
    assert_eq!(slots("haswell", "39c3 75fc"), [1, 0], "cmp; jne");
    assert_eq!(slots("haswell", "39c3 78fc"), [1, 1], "cmp; js");
    assert_eq!(slots("haswell", "ffc0 72fc"), [1, 1], "inc; jb");
    assert_eq!(settled("haswell", "ffc8 75fc"), 1.0, "dec; jne");
}

#[test]
fn the_stack_engine_catches_up_when_the_pointer_is_named() {
    assert_eq!(slots("skylake", "53 4889e5 4889e0"), [1, 2, 1], "push; mov %rsp, %rbp; mov %rsp, %rax");
    assert_eq!(settled("skylake", "5b 5d"), 1.0, "two pops, on two load ports");
}

#[test]
fn a_load_waits_for_the_store_that_it_reads() {
    assert_eq!(settled("haswell", "830701"), 6.0, "addl $1, (%rdi)");
    assert!(settled("haswell", "830701 4883c704") < 2.0, "the same, moving on by four");
    assert_eq!(settled("haswell", "894704 4883c704 8b07"), 5.0, "mov %eax, 4(%rdi); add $4, %rdi; mov (%rdi), %eax");
    assert_eq!(settled("haswell", "8807 8b07"), 15.0, "a byte stored, and four loaded");
}

#[test]
fn moves_are_eliminated_and_narrow_writes_merge() {
    let chain = "4889c3 4801d8";
    assert_eq!(
        (settled("ivybridge", chain), settled("sandybridge", chain)),
        (1.0, 2.0),
        "mov %rax, %rbx; add %rbx, %rax"
    );
    assert_eq!(settled("skylake", "0fafc0 b001"), 4.0, "imul %eax, %eax; mov $1, %al");
    assert_eq!(settled("skylake", "488b00"), 4.0, "mov (%rax), %rax");
}

#[test]
fn skipping_ahead_changes_no_report() {
    let forms =
        "4801d8 0fafc8 4889c3 4889ca 31c0 88dc 8907 8b0e 0107 f20f59c1 0f28d0 f30f5ec2 53 5b 48f7f1 0faee8 39c3 7500";
    let (forms, mut random) = (block(forms), fastrand::Rng::with_seed(1));
    for cpu in ["atom", "silvermont", "skylake", "alderlake", "btver2", "bdver2", "znver4"] {
        for fidelity in [Fidelity::Llvm, Fidelity::Hardware] {
            let model = Model::built_in(cpu, fidelity).unwrap();
            for _ in 0..12 {
                let block: Vec<Statement> =
                    (0..random.usize(1..7)).map(|_| random.choice(&forms).unwrap().clone()).collect();
                let mut options = Options::default();
                options.views.extend([
                    View::Timeline,
                    View::DispatchStats,
                    View::SchedulerStats,
                    View::RetireStats,
                    View::RegisterFileStats,
                ]);
                (options.iterations, options.no_alias) = (random.u32(100..400), random.bool());
                (options.micro_op_queue, options.store_queue) = (random.u32(..2) * 6, random.u32(..3));
                let [skipped, whole] = [true, false].map(|skip_ahead| {
                    options.skip_ahead = skip_ahead;
                    analyse(&model, &block, &options).unwrap().text()
                });
                assert_eq!(skipped, whole, "{cpu} {fidelity:?} {options:?}");
            }
        }
    }
}

#[test]
fn every_model_survives_a_dump() {
    let mut seen = std::collections::HashSet::new();
    for (name, fidelity) in
        Model::built_in_names().into_iter().flat_map(|name| [(name, Fidelity::Llvm), (name, Fidelity::Hardware)])
    {
        let model = Model::built_in(name, fidelity).unwrap();
        if seen.insert((model.name().to_owned(), model.note().map(String::from))) {
            let text = model.to_string();
            assert!(Model::parse(&text).unwrap().to_string() == text, "{name}");
        }
    }
}

#[test]
fn a_wrong_model_is_refused_at_its_line() {
    let cases = [
        ("dispatch-width 0", "at least 1"),
        ("dispatch-width 4 4", "one word too many"),
        ("timing latency=99999", "at most 10000"),
        ("timing uses=HWPort0:1,HWPort0:2", "each resource once"),
        ("timing latency=1 results=op0:5", "no result can take longer"),
        ("resource Nested of=HWPort01", "a group among its members"),
        ("resource Wide units=64", "more than 64 units"),
        ("resource HWPortAny queue=0", "too little"),
        ("resource Thrice of=HWPort0,HWPort0,HWPort0", "each member once"),
        ("base skylake", "straight after"),
        ("forms Frobnicate:reg", "unknown form"),
        ("classes 1", "unknown keyword"),
        ("decoders 4", "`decoders` needs"),
        ("load-ports HWPort23", "come together"),
    ];
    for (line, words) in cases {
        let error = Model::parse(&format!("padfn-model 1\nbase haswell\n{line}\n")).unwrap_err();
        assert!(matches!(&error, Error::Model { line: 3, cause } if cause.contains(words)), "{line}: {error}");
    }
    assert!(Model::parse("padfn-model 3\n").unwrap_err().to_string().contains("version 1 and 2"));
    for early in ["name mine", "reorder-buffer 8", "timing uops=1", "registers Mine size=8"] {
        let error = Model::parse(&format!("padfn-model 1\n{early}\nbase haswell\n")).unwrap_err();
        assert!(matches!(error, Error::Model { line: 3, .. }), "{early}: {error}");
    }
}

fn model(lines: &str) -> Model {
    Model::parse(&format!("padfn-model 1\n{lines}\n")).unwrap()
}

fn run(model: &Model, hex: &str, change: impl FnOnce(&mut Options)) -> Result<Analysis, Error> {
    let mut options = Options::default();
    change(&mut options);
    analyse(model, &block(hex), &options)
}

#[test]
fn a_restated_line_changes_only_the_settings_that_it_gives() {
    let cases = [
        ("haswell\nresource HWPort01 queue=4", "resource HWPort01 ", "of=HWPort0,HWPort1 queue=4"),
        ("bdver2\nresource PdLoad queue=8", "resource PdLoad ", "units=2 queue=8 holds=loads"),
        ("bdver2\nresource PdLoad queue=none holds=none", "resource PdLoad ", "units=2"),
        ("bdver2\nresource Mine queue=8 holds=loads", "resource PdLoad ", "units=2 queue=40"),
        ("znver3\nresource Zn3Int of=Zn3ALU0,Zn3ALU1", "resource Zn3Int ", "of=Zn3ALU0,Zn3ALU1 queue=96"),
        (
            "btver2\nregisters JIntegerPRF size=9\nregisters JIntegerPRF moves=2",
            "registers JIntegerPRF ",
            "size=9 moves=2 costs=GR64:1,CCR:1 eliminates=GR64 zero-moves-only",
        ),
        (
            "btver2\nregisters JIntegerPRF eliminates=none all-moves",
            "registers JIntegerPRF ",
            "size=64 moves=0 costs=GR64:1,CCR:1",
        ),
    ];
    for (lines, start, settings) in cases {
        let dump = model(&format!("base {lines}")).to_string();
        assert_eq!(Vec::from_iter(dump.lines().filter_map(|line| line.strip_prefix(start))), [settings], "{lines}");
    }
}

#[test]
fn a_group_has_the_units_of_its_members_together() {
    let throughput = |model: &Model| run(model, "90", |_| ()).unwrap().instructions[0].reciprocal_throughput;
    let nop_on = |lines: &str, group| model(&format!("{lines}\ntiming uops=1 uses={group}:36\nforms Nop*:reg"));
    let group = "base haswell\nresource Both of=One,Three\nresource One\nresource Three units=3";
    assert_eq!(throughput(&nop_on(group, "Both")), 9.0);
    assert_eq!(throughput(&nop_on(&format!("{group}\nresource Both units=2"), "Both")), 18.0);
    // LLVM counts one of this group's eight members twice, and a dump keeps its count.
    let counted_twice = nop_on("base znver3", "Zn3Int");
    assert_eq!([&counted_twice, &Model::parse(&counted_twice.to_string()).unwrap()].map(throughput), [4.0; 2]);
}

#[test]
fn a_split_instruction_takes_its_latency_from_the_form_on_registers() {
    let latency = |form: &str, hex| {
        let model = model(&format!("base skylake hardware\ntiming latency=20 uses=SKLPort1:1\nforms {form}"));
        run(&model, hex, |_| ()).unwrap().instructions[0].latency
    };
    assert_eq!(latency("Imul_r32_rm32:reg", "0faf07"), 25, "imul (%rdi), %eax");
    assert_eq!(latency("Imul_r32_rm32:mem", "0faf07"), 8);
    assert_eq!(latency("Movbe_r32_m32:mem", "0f38f007"), 20, "movbe has no form on registers");
}

#[test]
fn a_refined_form_of_the_base_wins_over_a_plain_one() {
    let model = model("base skylake\ntiming uops=1 latency=7\nforms Xor_rm32_r32:reg Lea_r64_m:mem+scaled");
    let latency = |hex| model.latency(block(hex)[0].instruction()).unwrap();
    assert_eq!(["31d8", "31c0"].map(latency), [7, 0], "xor %ebx, %eax; xor %eax, %eax");
    assert_eq!(["488d0477", "488d447701"].map(latency), [7, 1], "lea (%rdi,%rsi,2), %rax; lea 1(%rdi,%rsi,2), %rax");
}

#[test]
fn a_run_that_would_not_end_or_fit_is_refused() {
    let refused = |outcome: Result<Analysis, Error>, words| {
        assert!(matches!(&outcome, Err(Error::Limit(cause)) if cause.contains(words)), "{outcome:?}");
    };
    let skylake = model("base skylake");
    for rate in [0, 1] {
        let growing_queue = |options: &mut Options| {
            (options.iterations, options.micro_op_queue, options.decoder_throughput) = (u32::MAX, u32::MAX, rate);
        };
        refused(run(&skylake, "480fafc0", growing_queue), "does not settle");
    }
    let endless = |options: &mut Options| options.iterations = u32::MAX;
    refused(run(&model("base atom\ntiming\nforms Nop*:reg"), "90", endless), "does not settle");
    assert!(run(&model("base atom\ntiming latency=1\nforms Nop*:reg"), "90", endless).is_ok());
    let unskipped = |options: &mut Options| (options.iterations, options.skip_ahead) = (u32::MAX, false);
    refused(run(&skylake, "90", unskipped), "at most 1073741824 iterations");
    let greedy = model("base skylake hardware\ntiming uses=SKLPort0:10000,SKLPort1:10000\nforms Add*:reg");
    refused(run(&greedy, &"01d8 ".repeat(1000), |_| ()), "more than 1052576 micro-ops");
}

#[test]
fn any_instruction_that_a_model_supports_can_be_run() {
    const STARTS: [&[u8]; 8] = [&[], &[0x48], &[0x0f], &[0x66, 0x0f], &[0xf0], &[0xc5], &[0xc4, 0xe2], &[0x62, 0xf2]];
    let mut random = fastrand::Rng::with_seed(2);
    let mut options = Options::default();
    options.views.extend([View::Timeline, View::BottleneckAnalysis, View::RetireStats, View::ShowEncoding]);
    options.iterations = 3;
    for cpu in ["atom", "ivybridge", "skylake-avx512", "sapphirerapids", "znver4"] {
        let model = Model::built_in(cpu, Fidelity::Hardware).unwrap();
        for _ in 0..150 {
            let bitness = random.choice([16, 32, 64, 64]).unwrap();
            let statement = || {
                let start = random.choice(STARTS).unwrap().iter().copied();
                Statement::decode(bitness, &start.chain((0..15).map(|_| random.u8(..))).collect::<Vec<u8>>(), 0)
            };
            let known = std::iter::repeat_with(statement).flatten().filter(|one| model.supports(one.instruction()));
            let block: Vec<Statement> = known.take(8).collect();
            let analysis =
                analyse(&model, &block, &options).unwrap_or_else(|error| panic!("{cpu}: {error}: {block:?}"));
            assert!(!analysis.text().contains('@'), "a template was not filled: {block:?}");
            assert_eq!(analysis.timeline.unwrap().rows.len(), 24);
        }
    }
}
