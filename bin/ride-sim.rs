/// A large world's time goes to allocations and to misses in the page tables, and this one uses huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ride_sim::main()
}
