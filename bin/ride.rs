fn main() -> std::process::ExitCode {
    ride_node::local::supervise_if_asked();
    ride_watch::sources::observe_if_asked();
    ride_node::serve_opencl_if_asked();
    ride_node::serve_mpi_if_asked();
    ride_terminal::main([ride_node::command_line, ride_sim::command_line], ride_web::serve)
}
