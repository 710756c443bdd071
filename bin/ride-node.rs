fn main() -> std::process::ExitCode {
    ride_node::main(ride_web::serve_for_node)
}
