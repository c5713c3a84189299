//! Sorts instructions by what they compute. x86's mnemonics are regular enough to go by their stems.

use std::sync::LazyLock;

use iced_x86::{Instruction, Mnemonic, Register};

use super::Counter;

/// A counter's mnemonics, less any leading `v`. A `*` stands for any ending.
const RULES: [(Counter, &str); 5] = [
    (
        Counter::Floats,
        "cvt* pf* pi2f* fadd* fiadd fsub* fisub* fmul* fimul fdiv* fidiv* fsqrt fabs fchs fprem* frndint fscale fxtract \
         fsin* fcos fptan fpatan f2xm1 fyl2x* fcom* fucom* ficom* ftst fild fist* fbld fbstp \
         fmadd* fmsub* fnmadd* fnmsub* fcmadd* fcmul*",
    ),
    (
        Counter::Ints,
        "add adc adcx adox xadd inc sub sbb dec neg mul mulx imul idiv sar sarx movsx movsxd cbw cwde cdqe cwd cdq cqo \
         cmp padd* psub* phadd* phsub* pmul* pmadd* pdp* psra* pmovsx* pcmp* pmin* pmax* pabs* pavg* psad* psign*",
    ),
    (
        Counter::Uints,
        "div shl sal shr shlx shrx shld shrd rol ror rorx rcl rcr and* or orp* xor* not test* movzx bt bts btr btc bsf \
         bsr lzcnt tzcnt popcnt* bswap bextr bls* bzhi pdep pext pand* por* pxor* psll* psrl* pshld* pshrd* prol* pror* \
         ptest* pternlog* plzcnt* pmovzx* kand* kor* kxor* kxnor* knot* kshift* ktest*",
    ),
    (Counter::Fence, "lfence sfence mfence"),
    (Counter::Barrier, "cpuid serialize iret* rsm invd invept invlpg invvpid lgdt lidt lldt ltr wbinvd wbnoinvd wrmsr"),
];

/// SSE and AVX arithmetic is one of these and then a type.
const FLOAT_STEMS: &str = "add sub addsub hadd hsub mul div sqrt rsqrt rsqrt14 rsqrt28 rcp rcp14 rcp28 min max round \
                           rndscale dp dpbf16 cmp comi ucomi getexp getmant scalef reduce range exp2 fixupimm";
const SCALAR_TYPES: [&str; 3] = ["ss", "sd", "sh"];
const PACKED_TYPES: [&str; 3] = ["ps", "pd", "ph"];

struct Traits {
    counter: Option<Counter>,
    /// It uses one element of a vector register, if it uses any.
    is_scalar: bool,
}

/// By mnemonic.
static TRAITS: LazyLock<Vec<Traits>> =
    LazyLock::new(|| Mnemonic::values().map(|mnemonic| traits(&format!("{mnemonic:?}").to_lowercase())).collect());

fn traits(mnemonic: &str) -> Traits {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    let fits = |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |stem| name.starts_with(stem));
    let stem = SCALAR_TYPES.iter().chain(&PACKED_TYPES).find_map(|kind| name.strip_suffix(kind));
    let counter = match stem {
        Some(stem) if FLOAT_STEMS.split(' ').any(|known| known == stem) => Some(Counter::Floats),
        _ => RULES.iter().find(|(_, patterns)| patterns.split(' ').any(fits)).map(|&(counter, _)| counter),
    };
    // A conversion names two types, on either side of a `2`. The packed integer operations all start with `p`.
    let has_scalar_type = |part: &str| SCALAR_TYPES.iter().any(|kind| part.ends_with(kind));
    let is_typed_scalar = has_scalar_type(name) || name.starts_with("cvt") && name.split('2').any(has_scalar_type);
    let is_scalar = is_typed_scalar && !name.starts_with('p') && !name.starts_with("broadcast");
    Traits { counter, is_scalar: is_scalar || matches!(name, "movd" | "movq" | "movw") }
}

/// The one of `floats`, `ints`, `uints`, `fence` and `barrier` that counts an instruction.
pub(super) fn counter(instruction: &Instruction) -> Option<Counter> {
    let written = instruction.op0_register();
    if written.is_dr() || written.is_cr() && written != Register::CR8 {
        return Some(Counter::Barrier);
    }
    // `cmpsd` names both a string instruction and an SSE one.
    TRAITS[instruction.mnemonic() as usize].counter.filter(|_| !instruction.is_string_instruction())
}

pub(super) fn is_vector(instruction: &Instruction) -> bool {
    let mut registers = (0..instruction.op_count()).map(|nth| instruction.op_register(nth));
    registers.any(|register| register.is_vector_register() || register.is_mm())
        && !TRAITS[instruction.mnemonic() as usize].is_scalar
}
