fn main() -> std::process::ExitCode {
    ride_web::clerk_if_asked();
    ride_node::main(ride_web::serve_for_node)
}
