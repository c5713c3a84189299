//! The command's allocator, which is quicker than the system's at the many small blocks that an archive takes.

pub use mimalloc::MiMalloc as Allocator;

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
