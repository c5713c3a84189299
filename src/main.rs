/// The system's allocator takes a page fault for each page, which can cost more than all else in a short run.
#[global_allocator]
static ALLOCATOR: padfn::cli::Allocator = padfn::cli::Allocator;

fn main() -> std::process::ExitCode {
    padfn::cli::main()
}
