//! Runs jobs in a child process, which maps the pages that they touch and can do nothing else.
//!
//! The invariant: code from the user runs only in the child, and only once a seccomp filter and a timer are in force.
//! The filter kills the child at any system call from that code. The child's own code may map anonymous memory, unmap,
//! protect the code area, set its timer, read the clock, return from a signal and exit, so a block that corrupts the
//! child gains nothing outside it. The parent shares one mapping with the child, reads it only after the child has
//! ended, and takes any bytes in it for valid.
//!
//! The parent may have other threads, whose locks the child inherits as they stand. So the child never allocates.

#![expect(unsafe_code)]

use super::Unmeasured;
use super::job::{Fault, Image, Job, MAX_BRANCHES, MAX_PAGES, PAGE, Record, Round, TIME_LIMIT, Terms, address};
use libc::{c_int, c_void, sock_filter};
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

const CODE_SIZE: usize = 16 << 20;
/// Room for the state of the widest registers.
const SIGNAL_STACK: usize = 256 << 10;
const LOWEST_ADDRESS: usize = 1 << 16;
const PRIVATE_AT: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const ARCH_SET_GS: c_int = 0x1001;
const SEGV_MAPERR: c_int = 1;
/// The bounds on the time for which one job waits for a quiet core.
const LEAST_WAIT: Duration = Duration::from_millis(2);
const MOST_WAIT: Duration = Duration::from_secs(1);

/// The child's exit statuses.
const DONE: c_int = 0;
const FAULTED: c_int = 1;
const TOO_MANY_PAGES: c_int = 2;
const NO_SANDBOX: c_int = 3;

/// The head of the shared mapping. A record for each job follows it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Progress {
    job: usize,
    signal: c_int,
    code: c_int,
    at: u64,
    address: u64,
    errno: c_int,
}

/// The child's state, which its signal handler shares.
struct Memory {
    progress: *mut Progress,
    page: *const [u64; PAGE / 8],
    mapped: [usize; MAX_PAGES],
    count: usize,
    limit: usize,
}

static MEMORY: AtomicPtr<Memory> = AtomicPtr::new(std::ptr::null_mut());

struct Shared {
    progress: *mut Progress,
    size: usize,
}

impl Shared {
    fn new(jobs: usize) -> io::Result<Shared> {
        let (size, flags) =
            (size_of::<Progress>() + jobs * size_of::<Record>(), libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, at an address of the kernel's choice.
        match unsafe { libc::mmap(std::ptr::null_mut(), size, READ_WRITE, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Shared { progress: start.cast(), size }),
        }
    }

    fn record(&self, job: usize) -> *mut Record {
        self.progress.wrapping_add(1).cast::<Record>().wrapping_add(job)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and only copies of its contents have left it.
        unsafe { libc::munmap(self.progress.cast(), self.size) };
    }
}

/// A job that fails ends its child, and another child goes on with the next.
pub(super) fn run(jobs: &[Job], terms: &Terms) -> Result<Vec<Result<Record, Fault>>, Unmeasured> {
    let refused = |cause: io::Error| Unmeasured::Host(format!("cannot set up the process that measures: {cause}"));
    let (shared, filter, start) = (Shared::new(jobs.len()).map_err(refused)?, filter(), Instant::now());
    assert!(jobs.iter().all(|job| job.code.bytes.len() <= CODE_SIZE && job.page_limit <= MAX_PAGES));
    let mut outcomes = Vec::new();
    while outcomes.len() < jobs.len() {
        let first = outcomes.len();
        // SAFETY: the child keeps to the module's invariant, and never returns.
        let status = match unsafe { libc::fork() } {
            -1 => return Err(refused(io::Error::last_os_error())),
            0 => unsafe { child(jobs, first, terms, &shared, &filter, start) },
            child => wait(child).map_err(refused)?,
        };
        // SAFETY: the mapping holds a head and a record for each job, any bytes are valid, and no child is running.
        let progress = unsafe { *shared.progress };
        let exit = libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status));
        let end = if exit == Some(DONE) { jobs.len() } else { progress.job.clamp(first, jobs.len() - 1) };
        outcomes.extend((first..end).map(|job| Ok(unsafe { *shared.record(job) })));
        let Progress { at, address, .. } = progress;
        outcomes.push(Err(match (exit, libc::WTERMSIG(status)) {
            (Some(DONE), _) => break,
            (Some(NO_SANDBOX), _) => return Err(refused(io::Error::from_raw_os_error(progress.errno))),
            (Some(TOO_MANY_PAGES), _) => Fault::Footprint,
            (Some(FAULTED), _) => match progress.signal {
                libc::SIGILL => Fault::Illegal { at },
                libc::SIGFPE => Fault::Arithmetic { at },
                libc::SIGSEGV if progress.code != libc::SI_KERNEL => Fault::Unmappable { at, address },
                _ => Fault::Protection { at },
            },
            (None, libc::SIGSYS) => Fault::SystemCall,
            (None, libc::SIGPROF) => Fault::Hang,
            _ => Fault::Unknown,
        }));
    }
    Ok(outcomes)
}

/// Whether the time-stamp counter advances in large steps, as it does on any maker's processors but Intel's.
pub(super) fn has_coarse_counter() -> bool {
    std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() != *b"Genu"
}

/// Whether this is a Zen 3 or later, for whose reorder buffer the window probe is made.
pub(super) fn has_large_zen_window() -> bool {
    const ZEN_3_EXTENDED_FAMILY: u32 = 0xa;
    std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth"
        && std::arch::x86_64::__cpuid(1).eax >> 20 & 0xff >= ZEN_3_EXTENDED_FAMILY
}

fn wait(child: libc::pid_t) -> io::Result<c_int> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    while unsafe { libc::waitpid(child, &mut status, 0) } == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(status)
}

/// The seccomp program.
fn filter() -> Vec<sock_filter> {
    // Offsets in `struct seccomp_data`.
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const CALLER_HIGH: u32 = 12;
    const ARGUMENTS: u32 = 16;
    const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let skip = |value, if_equal, if_not| step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, if_equal, if_not);
    let [allow, kill] = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS].map(|k| step(libc::BPF_RET, k, 0, 0));

    let mut program = vec![load(ARCHITECTURE), skip(AUDIT_ARCH_X86_64, 1, 0), kill];
    // The block lies in the first 4 GiB, and the C library of a position-independent program does not.
    program.extend([load(CALLER_HIGH), skip(0, 0, 1), kill, load(NUMBER)]);
    for call in
        [libc::SYS_munmap, libc::SYS_setitimer, libc::SYS_clock_gettime, libc::SYS_rt_sigreturn, libc::SYS_exit_group]
    {
        program.extend([skip(call as u32, 0, 1), allow]);
    }
    for (call, argument, value) in [(libc::SYS_mmap, 3, PRIVATE_AT as u32), (libc::SYS_mprotect, 0, address::CODE)] {
        program.extend([skip(call as u32, 0, 4), load(ARGUMENTS + 8 * argument), skip(value, 0, 1), allow, kill]);
    }
    program.push(kill);
    program
}

/// Maps memory where there is none yet.
fn map(start: usize, size: usize) -> bool {
    // SAFETY: this never replaces a mapping.
    unsafe { libc::mmap(start as *mut c_void, size, READ_WRITE, PRIVATE_AT, -1, 0) as usize == start }
}

/// # Safety
/// `start` is the child's own area for this image.
unsafe fn load<const N: usize>(image: &Image<N>, start: u32) -> Option<[extern "sysv64" fn(u32) -> u64; N]> {
    let (start, size) = (start as usize as *mut c_void, image.bytes.len());
    unsafe {
        (libc::mprotect(start, size, READ_WRITE) == 0).then_some(())?;
        start.cast::<u8>().copy_from(image.bytes.as_ptr(), size);
        (libc::mprotect(start, size, libc::PROT_READ | libc::PROT_EXEC) == 0).then_some(())?;
        Some(image.entries.map(|entry| std::mem::transmute::<usize, extern "sysv64" fn(u32) -> u64>(entry as usize)))
    }
}

/// Maps the page that a block has touched, or notes the fault and exits.
extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers, and `MEMORY` is set before this handler is. The code that it interrupts
    // is a block's, and holds no reference into `Memory`.
    unsafe {
        let memory = &mut *MEMORY.load(Ordering::Relaxed);
        let (code, address) = ((*info).si_code, (*info).si_addr() as usize);
        let page = address / PAGE * PAGE;
        if signal == libc::SIGSEGV && code == SEGV_MAPERR && page >= LOWEST_ADDRESS {
            if memory.count >= memory.limit {
                libc::_exit(TOO_MANY_PAGES);
            }
            if map(page, PAGE) {
                memory.page.copy_to(page as *mut _, 1);
                memory.mapped[memory.count] = page;
                memory.count += 1;
                return;
            }
        }
        let at = (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize] as u64;
        *memory.progress = Progress { signal, code, at, address: address as u64, ..*memory.progress };
        libc::_exit(FAULTED);
    }
}

/// # Safety
/// Only for the child, with `MEMORY` set.
unsafe fn confine(filter: &[sock_filter]) -> Option<()> {
    let succeeds = |result: i64| (result == 0).then_some(());
    unsafe {
        let stack = address::STATE as usize - 2 * SIGNAL_STACK;
        (map(stack, SIGNAL_STACK) && map(address::CODE as usize, CODE_SIZE)).then_some(())?;
        let stack = libc::stack_t { ss_sp: stack as *mut c_void, ss_flags: 0, ss_size: SIGNAL_STACK };
        succeeds(libc::sigaltstack(&stack, std::ptr::null_mut()).into())?;
        let mut action: libc::sigaction = std::mem::zeroed();
        succeeds(libc::sigprocmask(libc::SIG_SETMASK, &action.sa_mask, std::ptr::null_mut()).into())?;
        succeeds(libc::sigaction(libc::SIGPROF, &action, std::ptr::null_mut()).into())?;
        (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP] {
            succeeds(libc::sigaction(signal, &action, std::ptr::null_mut()).into())?;
        }
        succeeds(libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, u64::from(address::THREAD)))?;
        // No core dump is left behind.
        succeeds(libc::prctl(libc::PR_SET_DUMPABLE, 0u64, 0u64, 0u64, 0u64).into())?;
        succeeds(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64).into())?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // Without this flag, some kernels stop loads from passing stores, which changes the timing.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        succeeds(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))
    }
}

/// # Safety
/// Only for the child.
unsafe fn child(
    jobs: &[Job],
    first: usize,
    terms: &Terms,
    shared: &Shared,
    filter: &[sock_filter],
    start: Instant,
) -> ! {
    let mut memory = Memory { progress: shared.progress, page: &jobs[first].page, mapped: [0; _], count: 0, limit: 0 };
    let memory = &raw mut memory;
    MEMORY.store(memory, Ordering::Relaxed);
    let all = || unsafe {
        map(address::STATE as usize, (address::CODE - address::STATE) as usize).then_some(())?;
        let yardsticks = load(&terms.yardsticks, address::YARDSTICKS)?;
        confine(filter)?;
        for (number, job) in jobs.iter().enumerate().skip(first) {
            (*shared.progress).job = number;
            let mut timer: libc::itimerval = std::mem::zeroed();
            timer.it_value.tv_sec = TIME_LIMIT.as_secs() as _;
            (libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0usize) == 0).then_some(())?;
            let Memory { mapped, count, .. } = *memory;
            mapped[..count].iter().for_each(|&page| _ = libc::munmap(page as *mut c_void, PAGE));
            ((*memory).count, (*memory).limit, (*memory).page) = (0, job.page_limit, &job.page);

            let (runs, record) = (load(&job.code, address::CODE)?, &mut *shared.record(number));
            if job.trial.is_some() {
                let outcomes = address::OUTCOMES as usize as *mut [u16; MAX_BRANCHES];
                *outcomes = [0; _];
                runs[1](1);
                record.outcomes = *outcomes;
                continue;
            }
            let time = |run: extern "sysv64" fn(u32) -> u64| {
                for at in 0..if job.stores { (*memory).count } else { 0 } {
                    (*memory).page.copy_to((*memory).mapped[at] as *mut _, 1);
                }
                // The first pass fills the caches.
                run(1);
                run(terms.passes) as f32
            };
            let allowed = terms.patience + terms.patience_a_job * number as u32;
            let wait = allowed.saturating_sub(start.elapsed()).clamp(LEAST_WAIT, MOST_WAIT);
            sample(record, yardsticks, || time(runs[0]), || time(runs[1]), terms, wait);
        }
        Some(())
    };
    let status = all().map_or(NO_SANDBOX, |()| DONE);
    unsafe {
        (*shared.progress).errno = *libc::__errno_location();
        libc::_exit(status)
    }
}

/// What a round's load gains if the reorder buffer was shared. No round with that counts as quiet.
const HALVED_WINDOW_LOAD: f32 = 1.0;

/// Takes rounds until enough of them were quiet, or `wait` is over.
fn sample(
    record: &mut Record,
    [probe, window, short_chain, long_chain]: [extern "sysv64" fn(u32) -> u64; 4],
    short: impl Fn() -> f32,
    long: impl Fn() -> f32,
    terms: &Terms,
    wait: Duration,
) {
    let start = Instant::now();
    // This maps the pages, and trains the predictors.
    (0..3).take_while(|_| start.elapsed() < wait).for_each(|_| _ = (long(), short()));
    while record.count == 0 || record.worst_load() > terms.quiet_load && start.elapsed() < wait {
        let (chain, before) = (long_chain(1).min(long_chain(1)) as f32, probe(1) as f32);
        // A thread that is awake but stalled lets the NOPs through, yet takes half of the core's queues.
        let halved = || if terms.probes_window && window(1) as f32 > chain { HALVED_WINDOW_LOAD } else { 0.0 };
        let halved_before = halved();
        if before / chain + halved_before >= record.worst_load() {
            continue;
        }
        let (short, between, long, after) = (short(), probe(1) as f32, long(), probe(1) as f32);
        let halved = halved_before.max(halved());
        let load = before.max(between).max(after) / chain.min(long_chain(1) as f32) + halved;
        // Rounds are chosen by their load, which favours a chain that was timed too long. So the reference is timed apart.
        let reference = long_chain(terms.passes) as f32 - short_chain(terms.passes) as f32;
        record.offer(Round { load, block: long - short, reference });
    }
}
