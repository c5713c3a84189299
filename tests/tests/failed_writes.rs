//! Whatever stops a write, the old output stays whole.

use padfn_tests::{MACHINE, Scratch, with_object};

/// Each way to write a file of some size, and the file.
const WRITERS: [(&str, &str); 7] = [
    ("in.o -o out.o", "out.o"),
    ("in.o -o in.o", "in.o"),
    ("in.o --in-place", "in.o"),
    ("in.a --in-place", "in.a"),
    ("in.o -o /dev/null --threshold 32 --remarks out.o", "out.o"),
    ("in.o -o /dev/null --report out.o", "out.o"),
    ("mca -mcpu=atom --dump-model -o out.o", "out.o"),
];

fn with_archive() -> Scratch {
    let scratch = with_object();
    scratch.ok("ar rcs in.a in.o");
    scratch
}

/// A limit on the size of files makes a write fail halfway, as a full disk does.
#[test]
fn a_full_disk() {
    let scratch = with_archive();
    scratch.fails("padfn in.o -o /dev/full", "/dev/full: No space left on device");
    scratch.fails("padfn in.o -o - > /dev/full", "standard output: No space left on device");
    for (arguments, file) in WRITERS {
        scratch.fails(&format!("trap '' XFSZ; ulimit -f 1; padfn {arguments}"), &format!("{file}: File too large"));
    }
    // The `.dwo` file is within the limit, and must not be replaced without its object.
    scratch.ok(&format!("gcc -O2 -g -gsplit-dwarf -c {MACHINE} -o split.o; test $(stat -c %s split.dwo) -lt 14336"));
    scratch.fails("trap '' XFSZ; ulimit -f 14; padfn split.o --in-place", "split.o: File too large");
}

/// The signal for too large a file kills a process in the very call that writes.
#[test]
fn death_in_mid_write() {
    let scratch = with_archive();
    scratch.write("out.o", "an older output");
    for (arguments, file) in WRITERS {
        let before = scratch.read(file);
        assert_eq!(scratch.run(&format!("ulimit -c 0 -f 1; exec padfn {arguments}")).status, None, "{arguments}");
        assert!(scratch.read(file) == before, "{arguments}");
    }
}

#[test]
fn a_read_only_folder() {
    let scratch = with_archive();
    // Root writes anywhere, unless it gives up the right to.
    let is_root = scratch.ok("id -u") == "0\n";
    let padfn = if is_root { "setpriv --bounding-set -dac_override --inh-caps -dac_override padfn" } else { "padfn" };
    for (arguments, file) in WRITERS {
        let script = format!("chmod a-w .; trap 'chmod u+w .' EXIT; {padfn} {arguments}");
        scratch.fails(&script, &format!("{file}: Permission denied"));
    }
}
