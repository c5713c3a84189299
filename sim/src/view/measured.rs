//! The cycles of an iteration in the steady state, predicted and measured.

use super::{Page, json_number, rounded};
use crate::{Measurement, Unmeasured};
use serde_json::{Value, json};

/// A block's cycles an iteration, by the model and on this processor.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// From [`cycles_per_iteration`](crate::cycles_per_iteration), or why the block was not simulated.
    pub predicted: Result<f64, String>,
    /// `None` if no measurement was asked for.
    pub measured: Option<Result<Measurement, Unmeasured>>,
}

impl Comparison {
    /// The lines that follow the summary.
    pub fn text(&self) -> String {
        let mut page = Page::default();
        page.text("Predicted Cycles Per Iteration: ");
        match &self.predicted {
            Ok(cycles) => page.fixed(*cycles, 2).text("\n"),
            Err(cause) => page.put(format_args!("none: {cause}\n")),
        };
        if let Some(measured) = &self.measured {
            page.text("Measured Cycles Per Iteration:  ");
            match measured {
                Ok(found) => page.fixed(found.cycles, 2).text(if found.is_noisy { " (noisy)\n" } else { "\n" }),
                Err(cause) => page.put(format_args!("none: {cause}\n")),
            };
        }
        page.0
    }

    /// One of the `CodeRegions` of the JSON, for a block that was not simulated.
    pub fn json(&self, name: &str) -> String {
        let mut region = json!({"Name": name, "SummaryView": {}});
        self.add_to(&mut region["SummaryView"]);
        format!("{region:#}")
    }

    pub(crate) fn add_to(&self, summary: &mut Value) {
        let number = |cycles| json_number(rounded(cycles, 3));
        summary["PredictedCyclesPerIteration"] = self.predicted.clone().ok().map(number).into();
        if let Err(cause) = &self.predicted {
            summary["PredictionError"] = cause[..].into();
        }
        let Some(measured) = &self.measured else { return };
        summary["MeasuredCyclesPerIteration"] = measured.as_ref().ok().map(|found| number(found.cycles)).into();
        match measured {
            Ok(found) => summary["MeasurementIsNoisy"] = found.is_noisy.into(),
            Err(cause) => summary["MeasurementError"] = cause.to_string().into(),
        }
    }
}
