fn main() -> std::process::ExitCode {
    ride_sim::main()
}
