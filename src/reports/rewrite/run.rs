//! One path, simulated on Atom from the `call` on.

use std::sync::LazyLock;

use padfn_binfmt::{Place, Program};
use padfn_sim::{Fidelity, Model, Options, Statement, View};
use serde::Serialize;

use crate::reports::mca::binary;

pub(super) const CPU: &str = "atom";
static MODEL: LazyLock<Model> = LazyLock::new(|| Model::built_in(CPU, Fidelity::Hardware).expect("a built-in model"));

/// An instruction of a path. The `call` issues in cycle 0.
#[derive(Clone, Serialize)]
pub(crate) struct Step {
    /// `None` for the call.
    pub address: Option<u64>,
    pub text: String,
    pub issued: u64,
    pub executed: u64,
    /// The cycles before `issued` that it lost by loading the return address too soon.
    pub stall: u64,
    /// The cycles for which it holds each of Atom's two ports.
    pub ports: Vec<f64>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Run {
    /// From the call until the last instruction is done.
    pub cycles: u64,
    pub stall: u64,
    pub steps: Vec<Step>,
    /// Those of the steps after the call.
    #[serde(skip)]
    pub places: Vec<Place>,
}

impl Run {
    /// `None` if Atom lacks one of the instructions.
    pub fn along(program: &Program, places: &[Place]) -> Option<Self> {
        let code = places.iter().map(|&place| program.encoded(place)).collect::<Option<Vec<_>>>()?;
        let mut name = padfn_sim::Spelling::default();
        name.operand = Some("function".into());
        let call = Statement::decode(code.first()?.bitness, b"\xe8\0\0\0\0", 0).map(|call| call.spelled(name));
        let block = [call]
            .into_iter()
            .chain(places.iter().map(|&place| binary::statement(program, place)))
            .collect::<Option<Vec<_>>>()?;
        let mut options = Options::default();
        (options.iterations, options.timeline_cycles) = (1, 0);
        options.views = vec![View::Timeline, View::ResourcePressure];
        let analysis = padfn_sim::analyse(&MODEL, &block, &options).ok()?;

        let addresses = [None].into_iter().chain(code.iter().map(|encoded| Some(encoded.address)));
        let rows = analysis.instructions.iter().zip(addresses).zip(analysis.timeline?.rows).zip(analysis.pressure?);
        let steps: Vec<Step> = rows
            .map(|(((info, address), row), ports)| {
                let text = info.text.split_whitespace().collect::<Vec<_>>().join(" ");
                Step { address, text, issued: row.issued, executed: row.executed, stall: row.stall, ports }
            })
            .collect();
        let (cycles, stall) = (steps.last()?.executed, steps.iter().map(|step| step.stall).sum());
        Some(Self { cycles, stall, steps, places: places.to_vec() })
    }
}
