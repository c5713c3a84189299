//! The command's allocator, which is quicker than the system's at the many small blocks that an archive takes.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use mimalloc::MiMalloc;

use super::Status;

/// mimalloc, but where memory runs out the command ends as for any other error, and does not abort.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allocator;

// SAFETY: each call goes to mimalloc with its arguments as they are, and its result comes back as it is. None unwinds.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() { out_of_memory() } else { block }
}

/// It allocates nothing. An output only takes its name once it is whole, so none is left half written.
#[cold]
fn out_of_memory() -> ! {
    // The lock is held to the end, so that only one thread speaks.
    let mut stderr = std::io::stderr().lock();
    _ = stderr.write_all(b"padfn: out of memory; fewer threads (-j) or fewer inputs at a time need less\n");
    std::process::exit(Status::Error as i32)
}

/// From this many bytes of input on, memory goes back to the system as soon as it is free. Below, reusing it saves page faults.
const WORTH_THRIFT: u64 = 16 << 20;

pub(super) fn prepare_for_input(size: u64) {
    if size >= WORTH_THRIFT {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    }
}

/// The allocator would give its pages back one run at a time, just before the system takes them all at once.
pub(super) fn prepare_for_exit() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
}

/// The allocator turns huge pages off for this process. A compiler that it starts would inherit that, and be the slower for it.
pub(super) fn prepare_for_children() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}
