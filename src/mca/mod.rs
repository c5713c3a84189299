//! The machine-code analyser: its inputs, and its runs of the simulator.
