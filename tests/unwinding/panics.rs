//! Panics through frames with destructors, in a thread too, and prints what it sees.

use std::backtrace::Backtrace;
use std::hint::black_box;
use std::{panic, thread};

struct Guard(u32);

impl Drop for Guard {
    fn drop(&mut self) {
        println!("left {}", self.0);
    }
}

#[inline(never)]
fn descend(depth: u32) -> u32 {
    let _guard = Guard(depth);
    if black_box(depth) == 0 {
        println!("{} frames", Backtrace::force_capture().to_string().matches("descend").count());
        panic::panic_any(7_u8);
    }
    descend(depth - 1) + 1
}

fn main() {
    panic::set_hook(Box::new(|_| println!("panicked")));
    println!("{:?}", panic::catch_unwind(|| descend(3)).unwrap_err().downcast_ref::<u8>());
    println!("{}", thread::spawn(|| descend(2)).join().is_err());
}
