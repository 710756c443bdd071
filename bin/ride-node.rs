fn main() -> std::process::ExitCode {
    ride_node::main()
}
