//! Peak memory beside the size of the input.

use crate::workshop::{LIBRARIES, Workshop, verdict};

const MEGABYTE: f64 = 1e6;

pub fn run(workshop: &Workshop) -> bool {
    // The Rust library is padfn's own, with all that it depends on.
    workshop.shell(&format!(
        r#"cp {LIBRARIES}/{{libcrypto.a,libcrypto.so,libLLVM-22.so}} .
        target=$ROOT/target/static
        CARGO_PROFILE_DEV_DEBUG=full cargo rustc -q --manifest-path "$ROOT/Cargo.toml" --target-dir "$target" --lib --crate-type staticlib
        ln -s "$target/debug/libpadfn.a" ."#
    ));
    println!("\n{:28} {:>10} {:>10} {:>10}", "Input", "size", "peak", "allowed");
    let missed = ["libcrypto.a", "libcrypto.so", "libLLVM-22.so", "libpadfn.a"].into_iter().filter(|name| {
        let size = workshop.size(name) as f64 / MEGABYTE;
        let (peak, allowed) = (workshop.peak(&format!("padfn {name} -o out")) as f64 / MEGABYTE, 3.0 * size + 30.0);
        println!("{name:28} {size:7.0} MB {peak:7.0} MB {allowed:7.0} MB{}", verdict(peak <= allowed));
        peak > allowed
    });
    missed.count() == 0
}
