#[global_allocator]
static ALLOCATOR: padfn::cli::Allocator = padfn::cli::Allocator;

fn main() -> std::process::ExitCode {
    padfn::cli::main()
}
