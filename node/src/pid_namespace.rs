//! Processes are found in `/proc` and then signalled by their ids, so both must be of one pid namespace.

pub fn check_pid_namespace() -> anyhow::Result<()> {
    anyhow::ensure!(
        std::fs::read_link("/proc/self").is_ok_and(|id| id == std::process::id().to_string()),
        "/proc does not show this pid namespace's processes; mount one that does, as `unshare --mount-proc` would"
    );
    Ok(())
}
