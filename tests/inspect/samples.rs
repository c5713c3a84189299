//! The inputs that the tests of the read-only commands share.

#![allow(dead_code, reason = "each test program uses a part")]

use padfn_tests::Scratch;
use serde_json::Value;

/// The functions of `hostile.o`, in order.
pub const HOSTILE: [&str; 7] = [
    "</script><script>document.title='broken'</script>",
    "<img src=x onerror=document.title='broken'>",
    "\"; x",
    "=1+1",
    "\x1b[31mred",
    "it's: {a}, #b &amp; [c](d)\\",
    "{details}{script}",
];

/// A scratch folder with the files of `tests/inspect`, and `short.o`.
pub fn samples() -> Scratch {
    let scratch = Scratch::default();
    scratch.ok("cp \"$ROOT\"/tests/inspect/* . && gcc -O2 -g -fcf-protection=none -c short.c");
    scratch
}

/// The same with `hostile.o`, whose short functions have names that mean something to some format.
pub fn hostile() -> Scratch {
    let scratch = samples();
    let placeholder = |nth: usize| format!("f{nth}{}", "_".repeat(HOSTILE[nth].len() - 2));
    scratch.write("hostile.s", short_functions((0..HOSTILE.len()).map(placeholder)));
    scratch.ok("as hostile.s -o hostile.o");
    // Assemblers differ in which names they can spell.
    let mut bytes = scratch.read("hostile.o");
    for (nth, name) in HOSTILE.iter().enumerate() {
        let at = bytes.windows(name.len()).position(|window| window == placeholder(nth).as_bytes()).unwrap();
        bytes[at..at + name.len()].copy_from_slice(name.as_bytes());
    }
    scratch.write("hostile.o", bytes);
    scratch
}

/// Assembly for functions that return at once.
pub fn short_functions(names: impl Iterator<Item = String>) -> String {
    names.map(|name| format!(".type {name}, @function\n{name}: ret\n.size {name}, 1\n")).collect()
}

/// The JSON that a command prints as it ends with `status`.
#[track_caller]
pub fn json(scratch: &Scratch, script: &str, status: i32) -> Value {
    serde_json::from_str(&scratch.says(script, status, "").stdout).unwrap()
}

/// One field of each element of an array.
pub fn column<'v>(array: &'v Value, field: &str) -> Vec<&'v Value> {
    array.as_array().unwrap().iter().map(|element| &element[field]).collect()
}
