//! Calibration finds its way to a processor that differs from its base. A simulated one stands in for the hardware, so
//! the right answers are known and nothing is timed.

use padfn_sim::{Model, Options, Statement, Stopwatch, calibrate, cycles_per_iteration};

/// A Skylake with a fifth integer port, a slow multiplier on another port, and other ways with memory.
const UNSEEN: &str = "padfn-model 2
base skylake hardware
dispatch-width 6
retire-width 8
cached-repeats 1
uop-cache-width 8
resource Extra
resource SKLPort0156 of=SKLPort0,SKLPort1,SKLPort5,SKLPort6,Extra
chase-latency 3
forwarding-latency 9
memory-renaming 1
immediate-folding 1024
timing uops=1 latency=5 uses=SKLPort1:1
  forms Imul_r64_rm64:reg
timing uops=2 latency=7 uses=SKLPort06:1,SKLPort1:1
  forms Bswap_r32:reg
";

struct Simulated(Model);

impl Stopwatch for Simulated {
    fn time(&mut self, blocks: &[&[Statement]]) -> Vec<Option<f64>> {
        blocks.iter().map(|block| cycles_per_iteration(&self.0, block, &Options::default()).ok()).collect()
    }

    fn wants(&self, form: &str) -> bool {
        ["Imul_r64_rm64", "Bswap_r32", "Add_rm32_r32", "Xor_rm32_r32"].contains(&form)
    }
}

#[test]
fn an_unseen_processor_is_found_from_its_timings() {
    let mut unseen = Simulated(Model::parse(UNSEEN).unwrap());
    let text = calibrate("skylake", "mine", &mut unseen).unwrap();
    for line in
        ["dispatch-width 6", "chase-latency 3", "forwarding-latency 9", "memory-renaming 1", "immediate-folding 1024"]
    {
        assert!(text.lines().any(|found| found == line), "no `{line}` in {text}");
    }
    let found = Model::parse(&text).unwrap();
    let blocks: [&[&[u8]]; 4] = [
        // A chain of imul; one of bswap; a bswap and an imul, which share a port; and five additions.
        &[b"\x48\x0f\xaf\xc0"],
        &[b"\x0f\xc8"],
        &[b"\x31\xc0", b"\x0f\xc8", b"\x48\x6b\xd9\x03"],
        &[b"\x01\xf0", b"\x01\xf1", b"\x01\xf2", b"\x01\xf3", b"\x01\xf7"],
    ];
    for (block, wanted) in blocks.into_iter().zip([5.0, 7.0, 2.0, 1.0]) {
        let block: Vec<Statement> = block.iter().map(|bytes| Statement::decode(64, bytes, 0).unwrap()).collect();
        assert_eq!(cycles_per_iteration(&found, &block, &Options::default()), Ok(wanted), "{block:?}\n{text}");
    }
}

#[test]
fn the_rates_of_a_zen_3_are_not_taken_for_fewer_ports() {
    let mut zen_3 = Simulated(Model::parse("padfn-model 2\nbase znver3 hardware").unwrap());
    let text = calibrate("znver2", "mine", &mut zen_3).unwrap();
    let wanted = [
        "dispatch-width 6",
        "jump-erratum 0",
        "complex-address-delay 1",
        "narrow-store-interval 5",
        "commit-bytes 32",
        "memory-renaming 1",
        "renames-by-prediction 1",
        "resource CacheUnit units=9 cycles=4",
        "resource JumpUnit units=2 cycles=3",
    ];
    for line in wanted {
        assert!(text.lines().any(|found| found == line), "no `{line}` in {text}");
    }
}

#[test]
fn a_base_without_mechanisms_is_refused() {
    let error = calibrate("btver2", "mine", &mut Simulated(Model::parse(UNSEEN).unwrap())).unwrap_err();
    assert!(error.to_string().contains("btver2 has no mechanisms"), "{error}");
}
