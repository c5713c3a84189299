fn main() -> std::process::ExitCode {
    padfn::cli::main()
}
