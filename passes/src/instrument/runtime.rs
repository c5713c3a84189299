//! The two routines of an instrumented file. They use no library, only Linux's system calls.
//!
//! The counters stand in zeroed pages of the file's own, so they work from the first instruction on. `open` adds what they hold
//! to the profile, and then maps the profile over them. From there on each count is in the file at once, so nothing has to run
//! at exit, and a crash loses nothing. If any step fails, the counters stay where they are, and one line says so.
//!
//! One thread at a time *owns* the profile, and counts with no lock in words that no other writes. It is the main thread of the
//! process that holds a lock on the file. It knows itself by its stack, which lies above all others: the *key* less its stack
//! pointer is not negative. A key of zero fails that test for every thread, and Linux zeroes the key's page in a forked child.

use iced_x86::IcedError;
use iced_x86::code_asm::*;
use padfn_binfmt::flow::Image;
use padfn_binfmt::{Assembler, Data, Function, Routine, Target};

use crate::counts::stored::{HEADER_SIZE, SLOT_SIZE, Sizes, WORD};

/// Linux's numbers for its system calls on x86-64, and for their arguments.
mod linux {
    pub const WRITE: i32 = 1;
    pub const OPEN: i32 = 2;
    pub const CLOSE: i32 = 3;
    pub const LSEEK: i32 = 8;
    pub const MMAP: i32 = 9;
    pub const MUNMAP: i32 = 11;
    pub const PREAD: i32 = 17;
    pub const PWRITE: i32 = 18;
    pub const MADVISE: i32 = 28;
    pub const GETPID: i32 = 39;
    pub const FCNTL: i32 = 72;
    pub const FTRUNCATE: i32 = 77;
    pub const GETRLIMIT: i32 = 97;
    pub const GETUID: i32 = 102;
    pub const GETGID: i32 = 104;
    pub const GETEUID: i32 = 107;
    pub const GETEGID: i32 = 108;
    pub const CAPGET: i32 = 125;
    pub const PRCTL: i32 = 157;
    pub const GETTID: i32 = 186;
    pub const FALLOCATE: i32 = 285;

    /// `O_RDWR`, `O_CREAT`, `O_NOCTTY`, `O_NONBLOCK` and `O_CLOEXEC`.
    pub const OPEN_FLAGS: i64 = 0o2 | 0o100 | 0o400 | 0o4000 | 0o2_000_000;
    pub const OPEN_MODE: i64 = 0o666;
    pub const SEEK_END: i64 = 2;
    pub const F_OFD_SETLK: i64 = 37;
    pub const F_OFD_SETLKW: i64 = 38;
    pub const F_WRLCK: i32 = 1;
    pub const F_UNLCK: i32 = 2;
    pub const MADV_WIPEONFORK: i64 = 18;
    pub const READ_AND_WRITE: i64 = 3;
    pub const MAP_SHARED: i64 = 1;
    pub const MAP_FIXED: i64 = 0x10;
    pub const CAPABILITY_VERSION: i32 = 0x2008_0522;
    pub const PR_GET_DUMPABLE: i64 = 3;
    pub const RLIMIT_FSIZE: i64 = 1;
    pub const EINTR: i32 = -4;
    pub const EOPNOTSUPP: i32 = -95;
    pub const STANDARD_ERROR: i64 = 2;
}

/// The bytes of the file that are locked while it is set up, and by its owner. Such a lock lasts as long as a mapping does.
const SETUP_BYTE: i32 = 0;
const OWNER_BYTE: i32 = 1;
/// The owner's stack is taken to reach so far down. Linux keeps other mappings further away than this.
const STACK_REACH: u64 = 8 << 20;
/// So many slots are tried for a call's target, before it goes uncounted.
const PROBES: i32 = 16;
/// 2⁶⁴ over the golden ratio, which spreads keys over a table.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Runtime {
    /// The part of the profile that the program writes, and behind it the page of the key.
    pub mapped: Data,
    /// The offsets in that of the shared counters, and of the key.
    pub shared: i32,
    pub key: i32,
    /// Maps the profile, on its first call.
    pub open: Target,
    /// Counts a call. Its address and its target are on the stack.
    pub record: Target,
}

/// An argument of a system call.
#[derive(Clone, Copy)]
enum Value<'v> {
    Number(i64),
    Register(AsmRegister64),
    Address(&'v Data, u64),
}

fn system_call(code: &mut Assembler, number: i32, values: &[Value]) -> Result<(), IcedError> {
    for (&register, value) in [rdi, rsi, rdx, r10, r8, r9].iter().zip(values) {
        match *value {
            Value::Number(number) => code.mov(register, number)?,
            Value::Register(other) => code.mov(register, other)?,
            Value::Address(data, offset) => {
                let address = code.memory(data) + offset;
                code.lea(register, address)?;
            }
        }
    }
    code.mov(eax, number)?;
    code.syscall()
}

/// Locks or unlocks one byte of the file in `%rbx`. A `struct flock` is built on top of the stack: a type, a start, a length and a zero.
fn lock(code: &mut Assembler, command: i64, kind: i32, byte: i32) -> Result<(), IcedError> {
    for (nth, field) in (0..).zip([kind, byte, 1, 0]) {
        code.mov(qword_ptr(rsp + nth * WORD as i32), field)?;
    }
    system_call(code, linux::FCNTL, &[Value::Register(rbx), Value::Number(command), Value::Register(rsp)])
}

/// Writes `body` with some registers kept around it.
fn keeping(
    code: &mut Assembler,
    kept: &[AsmRegister64],
    body: impl FnOnce(&mut Assembler) -> Result<(), IcedError>,
) -> Result<(), IcedError> {
    kept.iter().try_for_each(|&register| code.push(register))?;
    body(code)?;
    kept.iter().rev().try_for_each(|&register| code.pop(register))
}

impl Runtime {
    /// `head` is all of the profile that lies ahead of the counts. `function` is any of the file's.
    pub fn new(function: &Function, image: Image, path: &[u8], head: Vec<u8>, sizes: Sizes) -> Result<Self, String> {
        let key = i32::try_from(sizes.mapped_size()).map_err(|_| "its counters are past the limit of 2 GiB")?;
        let mapped = Data::pages(sizes.mapped_size() + WORD);
        let opener = Opener { path, head_size: head.len() as u64, head: Data::constant(head), mapped: &mapped, sizes };
        let open = Routine::own(function, |code| opener.write(code))?;
        let record = Routine::own(function, |code| {
            keeping(code, &[rax, rcx, rdx, rsi, rdi], |code| record(code, function, image, &mapped, sizes))
        })?;
        Ok(Self { mapped, shared: sizes.second_set() as i32, key, open, record })
    }
}

/// The table is open-addressed. A key is the call's address above the target's, both as the file states them.
fn record(
    code: &mut Assembler,
    function: &Function,
    image: Image,
    mapped: &Data,
    sizes: Sizes,
) -> Result<(), IcedError> {
    let (site, target) = (ptr(rbp + 16), ptr(rbp + 24));
    let [mut probe, mut found, mut next, mut shared, mut done] = [(); 5].map(|()| code.create_label());
    code.load_address(rax, Target::function(function))?;
    code.mov(rdx, target)?;
    code.sub(rdx, rax)?;
    code.mov(rax, function.address(function.entry()))?;
    code.add(rdx, rax)?;
    // A target in another file has no lasting address.
    code.mov(rax, image.code().end.min(u32::MAX.into()))?;
    code.cmp(rdx, rax)?;
    code.jae(done)?;
    code.mov(rax, site)?;
    code.shl(rax, 32)?;
    code.or(rdx, rax)?;
    code.mov(rcx, SPREAD)?;
    code.imul_2(rcx, rdx)?;
    code.shr(rcx, u64::BITS - sizes.slots.ilog2())?;
    code.shl(rcx, SLOT_SIZE.ilog2())?;
    let table = code.memory(mapped) + sizes.table();
    code.lea(rsi, table)?;
    code.mov(edi, PROBES)?;

    code.set_label(&mut probe)?;
    code.mov(rax, ptr(rsi + rcx))?;
    code.cmp(rax, rdx)?;
    code.je(found)?;
    code.test(rax, rax)?;
    code.jnz(next)?;
    code.lock().cmpxchg(ptr(rsi + rcx), rdx)?;
    code.jmp(probe)?;
    code.set_label(&mut next)?;
    code.add(ecx, SLOT_SIZE as i32)?;
    code.and(ecx, (sizes.slots * SLOT_SIZE - 1) as i32)?;
    code.dec(edi)?;
    code.jnz(probe)?;
    code.jmp(done)?;
    code.set_label(&mut found)?;
    let key = code.memory(mapped) + sizes.mapped_size();
    code.cmp(key, rsp)?;
    code.js(shared)?;
    code.inc(qword_ptr(rsi + rcx + WORD as i32))?;
    code.jmp(done)?;
    code.set_label(&mut shared)?;
    code.lock().inc(qword_ptr(rsi + rcx + 2 * WORD as i32))?;
    code.set_label(&mut done)
}

/// Writes `open`. The file's descriptor is in `%rbx`.
struct Opener<'o> {
    path: &'o [u8],
    head: Data,
    head_size: u64,
    mapped: &'o Data,
    sizes: Sizes,
}

/// Where `open` goes when a step fails.
#[derive(Clone, Copy)]
struct Failures {
    privileged: CodeLabel,
    unwritable: CodeLabel,
    foreign: CodeLabel,
}

impl Opener<'_> {
    fn write(&self, code: &mut Assembler) -> Result<(), IcedError> {
        let (has_begun, mut done) = (byte_ptr(code.memory(&Data::zeroed(1))), code.create_label());
        code.cmp(has_begun, 0)?;
        code.jne(done)?;
        code.mov(bl, 1)?;
        code.xchg(has_begun, bl)?;
        code.test(bl, bl)?;
        code.jnz(done)?;
        keeping(code, &[rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13], |code| {
            let [privileged, unwritable, foreign, mut close, mut finished] = [(); 5].map(|()| code.create_label());
            let failures = Failures { privileged, unwritable, foreign };
            code.sub(rsp, HEADER_SIZE as i32)?;
            code.mov(rbx, -1_i64)?;
            code.xor(r13d, r13d)?;
            self.refuse_privileges(code, failures)?;
            self.open_and_check(code, failures)?;
            self.map(code, failures)?;
            self.claim(code, close)?;
            code.jmp(close)?;
            // `%r12` and `%r13` hold the message and its length. It is written once the file is closed, which may have taken the
            // descriptor of a standard error that was closed.
            let causes = [
                (privileged, "the program runs with privileges"),
                (unwritable, "it cannot be written"),
                (foreign, "it is another build's, or no profile: remove it"),
            ];
            for (mut label, cause) in causes {
                let shown = String::from_utf8_lossy(self.path).escape_debug().to_string();
                let message = format!("padfn: this run is not counted in {shown}, as {cause}\n");
                code.set_label(&mut label)?;
                code.mov(r13d, message.len() as u32)?;
                code.load_address(r12, &Data::constant(message.into_bytes()))?;
                code.jmp(close)?;
            }
            code.set_label(&mut close)?;
            // A mapping keeps the lock alive, so it has to be given back.
            lock(code, linux::F_OFD_SETLK, linux::F_UNLCK, SETUP_BYTE)?;
            system_call(code, linux::CLOSE, &[Value::Register(rbx)])?;
            code.test(r13d, r13d)?;
            code.jz(finished)?;
            system_call(
                code,
                linux::WRITE,
                &[Value::Number(linux::STANDARD_ERROR), Value::Register(r12), Value::Register(r13)],
            )?;
            code.set_label(&mut finished)?;
            code.add(rsp, HEADER_SIZE as i32)
        })?;
        code.set_label(&mut done)
    }

    /// A program that has gained a user, a group or capabilities must not write a file with them. Linux also makes a process
    /// that has gained a user one that cannot dump core, and that lasts when it has made that user its real one.
    fn refuse_privileges(&self, code: &mut Assembler, failures: Failures) -> Result<(), IcedError> {
        for [real, effective] in [[linux::GETUID, linux::GETEUID], [linux::GETGID, linux::GETEGID]] {
            system_call(code, real, &[])?;
            code.mov(r12, rax)?;
            system_call(code, effective, &[])?;
            code.cmp(rax, r12)?;
            code.jne(failures.privileged)?;
        }
        // A header of a version and a process comes ahead of two halves of each set: effective, permitted and inheritable.
        let mut is_root = code.create_label();
        system_call(code, linux::GETUID, &[])?;
        code.test(eax, eax)?;
        code.jz(is_root)?;
        code.mov(qword_ptr(rsp), linux::CAPABILITY_VERSION)?;
        code.lea(r12, ptr(rsp + 8))?;
        system_call(code, linux::CAPGET, &[Value::Register(rsp), Value::Register(r12)])?;
        code.or(eax, ptr(r12 + 4))?;
        code.or(eax, ptr(r12 + 16))?;
        code.jnz(failures.privileged)?;
        code.set_label(&mut is_root)?;
        system_call(code, linux::PRCTL, &[Value::Number(linux::PR_GET_DUMPABLE)])?;
        code.cmp(rax, 1)?;
        code.jne(failures.privileged)
    }

    /// Opens and locks the file, and makes a profile of it if it is empty.
    fn open_and_check(&self, code: &mut Assembler, failures: Failures) -> Result<(), IcedError> {
        use Value::{Address, Number, Register};
        let size = (self.sizes.mapped_from() + self.sizes.mapped_size()) as i64;
        let [mut wait, mut compare, mut allocated, mut failed, mut ready] = [(); 5].map(|()| code.create_label());
        let path = Data::constant([self.path, b"\0"].concat());
        system_call(code, linux::OPEN, &[Address(&path, 0), Number(linux::OPEN_FLAGS), Number(linux::OPEN_MODE)])?;
        code.mov(rbx, rax)?;
        code.set_label(&mut wait)?;
        lock(code, linux::F_OFD_SETLKW, linux::F_WRLCK, SETUP_BYTE)?;
        code.cmp(eax, linux::EINTR)?;
        code.je(wait)?;
        system_call(code, linux::LSEEK, &[Register(rbx), Number(0), Number(linux::SEEK_END)])?;
        code.test(rax, rax)?;
        code.js(failures.unwritable)?;
        code.jnz(compare)?;

        // To pass the limit on a file's size would end the program, and so would a count that finds the disk full.
        system_call(code, linux::GETRLIMIT, &[Number(linux::RLIMIT_FSIZE), Register(rsp)])?;
        code.mov(rax, size)?;
        code.cmp(ptr(rsp), rax)?;
        code.jb(failures.unwritable)?;
        system_call(
            code,
            linux::PWRITE,
            &[Register(rbx), Address(&self.head, 0), Number(self.head_size as i64), Number(0)],
        )?;
        code.cmp(rax, rdx)?;
        code.jne(failed)?;
        system_call(code, linux::FALLOCATE, &[Register(rbx), Number(0), Number(0), Number(size)])?;
        code.cmp(eax, linux::EOPNOTSUPP)?;
        code.jne(allocated)?;
        system_call(code, linux::FTRUNCATE, &[Register(rbx), Number(size)])?;
        code.set_label(&mut allocated)?;
        code.test(rax, rax)?;
        code.jz(ready)?;
        code.set_label(&mut failed)?;
        system_call(code, linux::FTRUNCATE, &[Register(rbx), Number(0)])?;
        code.jmp(failures.unwritable)?;

        code.set_label(&mut compare)?;
        code.mov(rcx, size)?;
        code.cmp(rax, rcx)?;
        code.jne(failures.foreign)?;
        system_call(code, linux::PREAD, &[Register(rbx), Register(rsp), Number(HEADER_SIZE as i64), Number(0)])?;
        for offset in (0..HEADER_SIZE as i32).step_by(WORD as usize) {
            let wanted = code.memory(&self.head) + offset;
            code.mov(rax, wanted)?;
            code.cmp(rax, ptr(rsp + offset))?;
            code.jne(failures.foreign)?;
        }
        code.set_label(&mut ready)
    }

    /// Makes this thread the owner, if it can be. Otherwise it goes on at `done`.
    fn claim(&self, code: &mut Assembler, done: CodeLabel) -> Result<(), IcedError> {
        system_call(code, linux::GETPID, &[])?;
        code.mov(r12, rax)?;
        system_call(code, linux::GETTID, &[])?;
        code.cmp(rax, r12)?;
        code.jne(done)?;
        let key = Value::Address(self.mapped, self.sizes.mapped_size());
        system_call(code, linux::MADVISE, &[key, Value::Number(WORD as i64), Value::Number(linux::MADV_WIPEONFORK)])?;
        code.test(rax, rax)?;
        code.jnz(done)?;
        lock(code, linux::F_OFD_SETLK, linux::F_WRLCK, OWNER_BYTE)?;
        code.test(rax, rax)?;
        code.jnz(done)?;
        let key = code.memory(self.mapped) + self.sizes.mapped_size();
        code.mov(rax, (1_u64 << 63) - STACK_REACH)?;
        code.add(rax, rsp)?;
        code.mov(key, rax)
    }

    /// Adds the counts so far to the file, and maps that in their place.
    fn map(&self, code: &mut Assembler, failures: Failures) -> Result<(), IcedError> {
        use Value::{Address, Number, Register};
        let (size, offset) = (Number(self.sizes.mapped_size() as i64), Number(self.sizes.mapped_from() as i64));
        let map = |code: &mut Assembler, at: Value, flags: i64| {
            system_call(
                code,
                linux::MMAP,
                &[at, size, Number(linux::READ_AND_WRITE), Number(flags), Register(rbx), offset],
            )?;
            code.test(rax, rax)?;
            code.js(failures.unwritable)
        };
        let [mut next, mut merged] = [(); 2].map(|()| code.create_label());
        map(code, Number(0), linux::MAP_SHARED)?;
        code.mov(r12, rax)?;
        // No thread owns the profile yet, so all counts so far are in the shared words.
        let (early, shared) = (code.memory(self.mapped) + self.sizes.second_set(), self.sizes.second_set() as i32);
        code.lea(rsi, early)?;
        code.mov(rcx, self.sizes.counters)?;
        code.set_label(&mut next)?;
        code.sub(rcx, 1)?;
        code.jb(merged)?;
        code.mov(rax, ptr(rsi + rcx * WORD as i32))?;
        code.test(rax, rax)?;
        code.jz(next)?;
        code.lock().add(ptr(r12 + rcx * WORD as i32 + shared), rax)?;
        code.jmp(next)?;
        code.set_label(&mut merged)?;
        system_call(code, linux::MUNMAP, &[Register(r12), size])?;
        map(code, Address(self.mapped, 0), linux::MAP_SHARED | linux::MAP_FIXED)
    }
}
