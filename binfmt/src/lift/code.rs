//! Raw code and symbols, for the simulator.
