//! The Slurm allocation that this process runs in: its share of this host, and its end.

use std::collections::BTreeMap;
use std::env;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::apart;
use super::gpus::{self, Gpu, Vendor};

/// Closures get the job's id in this variable. A node that one of them starts then knows that the allocation is taken.
pub const TAKEN: &str = "RIDE_ALLOCATION";

/// Slurm itself ends a job without a time limit after this long.
pub const UNLIMITED: Duration = Duration::from_secs(365 * 24 * 3600);

const ANSWER_TIME_MAX: Duration = Duration::from_secs(15);
const COUNT_MAX: u32 = 4096;

#[derive(Debug)]
pub struct Allocation {
    pub job: u64,
    variables: BTreeMap<String, String>,
}

impl Allocation {
    pub fn of_this_process() -> Option<Self> {
        Self::new(
            env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))),
        )
    }

    fn new(variables: impl Iterator<Item = (String, String)>) -> Option<Self> {
        let mut this = Self { job: 0, variables: variables.filter(|(_, value)| !value.is_empty()).collect() };
        this.job = this.number("SLURM_JOB_ID").or_else(|| this.number("SLURM_JOBID"))?;
        // The shell of `salloc` has the job's variables, and runs on the login host.
        let is_outside = this.get("SLURM_SUBMIT_HOST").is_some()
            && this.get("SLURMD_NODENAME").or(this.get("SLURM_CPUS_ON_NODE")).is_none();
        (!is_outside && this.number(TAKEN) != Some(this.job)).then_some(this)
    }

    /// An allocation is a cluster of its own, since its nodes are near each other and end together.
    pub fn cluster(&self) -> String {
        let name = self.get("SLURM_CLUSTER_NAME").filter(|name| !name.contains(char::is_control));
        name.map_or(format!("slurm-{}", self.job), |name| format!("slurm-{name:.40}-{}", self.job))
    }

    /// Whether a node in this cluster belongs to that job.
    pub fn is_cluster_of(cluster: &str, job: &str) -> bool {
        cluster.starts_with("slurm-") && cluster.rsplit('-').next() == Some(job)
    }

    pub fn cores(&self) -> Option<u32> {
        let listed =
            || count_at(self.get("SLURM_JOB_CPUS_PER_NODE")?, self.number("SLURM_NODEID").unwrap_or(0));
        let cores =
            self.number("SLURM_CPUS_ON_NODE").or_else(listed).or_else(|| self.number("SLURM_CPUS_PER_TASK"));
        cores.filter(|&cores| cores > 0).map(|cores| cores.min(COUNT_MAX.into()) as u32)
    }

    /// None if Slurm does not count memory, or has given all of it.
    pub fn memory(&self) -> Option<u64> {
        let mebibytes =
            |name, times: usize| self.number(name)?.checked_mul(times as u64).filter(|&all| all > 0);
        let mebibytes = mebibytes("SLURM_MEM_PER_NODE", 1)
            .or_else(|| mebibytes("SLURM_MEM_PER_CPU", self.cores()? as usize))
            .or_else(|| mebibytes("SLURM_MEM_PER_GPU", self.gpu_count()));
        mebibytes?.checked_mul(1 << 20)
    }

    pub(super) fn gpu_count(&self) -> usize {
        let count = self.number("SLURM_GPUS_ON_NODE").map(|count| count.min(COUNT_MAX.into()) as usize);
        count.unwrap_or_else(|| self.visible_gpus().1.len())
    }

    /// Its own, among those that the machine shows. If that shows none, Slurm's word counts.
    pub(super) fn gpus(&self, mut found: Vec<Gpu>) -> Vec<Gpu> {
        let (count, (vendor, ids)) = (self.gpu_count(), self.visible_gpus());
        if found.is_empty() {
            let id = |n: usize| ids.get(n).map_or(n.to_string(), |&id| id.to_owned());
            return (0..count).map(|n| Gpu { vendor, id: id(n), ..Gpu::default() }).collect();
        }
        // Neither a variable nor a cgroup has hidden the others.
        if found.len() > count && !ids.is_empty() {
            found = ids.iter().filter_map(|id| found.get(id.parse::<usize>().ok()?).cloned()).collect();
        }
        found.truncate(count);
        found
    }

    /// The error says why Slurm did not tell.
    pub fn time_left(&self) -> Result<Duration, String> {
        let end = self
            .number("SLURM_JOB_END_TIME")
            .and_then(|end| UNIX_EPOCH.checked_add(Duration::from_secs(end)));
        // An end in the past has been put off since the job began.
        if let Some(left) = end.and_then(|end| end.duration_since(SystemTime::now()).ok()) {
            return Ok(left.min(UNLIMITED));
        }
        // One task of an array has the id of the whole.
        let task = self.number("SLURM_ARRAY_JOB_ID").zip(self.number("SLURM_ARRAY_TASK_ID"));
        let job = task.map_or(self.job.to_string(), |(array, task)| format!("{array}_{task}"));
        let queued =
            self.ask("squeue", &["-h", "-j", &job, "-o", "%L"], |text| duration(text.lines().next()?));
        let left = queued.or_else(|first| {
            self.ask("scontrol", &["show", "job", &job], time_left_in)
                .map_err(|second| format!("{first}; {second}"))
        });
        // Slurm counts whole seconds.
        left.map(|left| left.min(UNLIMITED).saturating_sub(Duration::from_secs(1)))
    }

    fn ask(
        &self,
        program: &str,
        arguments: &[&str],
        read: fn(&str) -> Option<Duration>,
    ) -> Result<Duration, String> {
        let mut command = Command::new(program);
        // A user's defaults for `squeue` could filter the job out.
        for name in self.variables.keys().filter(|name| name.starts_with("SQUEUE_")) {
            command.env_remove(name);
        }
        let text = apart::output(command.args(arguments), ANSWER_TIME_MAX)
            .map_err(|why| format!("{program} {why}"))?;
        read(&text).ok_or_else(|| format!("{program} gave no time"))
    }

    /// How a closure is to name them.
    fn visible_gpus(&self) -> (Vendor, Vec<&str>) {
        let vendor = match (self.get(gpus::CUDA), self.get(gpus::ROCR)) {
            (None, Some(_)) => Vendor::Amd,
            _ => Vendor::Nvidia,
        };
        let names = [gpus::CUDA, gpus::ROCR, "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];
        let list = names.into_iter().find_map(|name| self.get(name)).unwrap_or_default();
        // A job without GPUs may have `NoDevFiles` or `-1`.
        let is_id = |id: &&str| id.parse::<u32>().is_ok() || id.starts_with("GPU-") || id.starts_with("MIG-");
        (vendor, list.split(',').take_while(is_id).take(COUNT_MAX as usize).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.trim().parse().ok()
    }
}

/// One host's entry in a list such as `72(x2),36`.
fn count_at(list: &str, mut host: u64) -> Option<u64> {
    for entry in list.split(',') {
        let (count, hosts) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        match host.checked_sub(hosts.parse().ok()?) {
            Some(later) => host = later,
            None => return count.parse().ok(),
        }
    }
    None
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`
fn duration(text: &str) -> Option<Duration> {
    let text = text.trim();
    if ["UNLIMITED", "NOT_SET"].contains(&text) {
        return Some(UNLIMITED);
    }
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = clock.split(':').map(|part| part.parse::<u32>().ok()).collect::<Option<Vec<_>>>()?;
    let seconds = Some(parts).filter(|parts| (2..=3).contains(&parts.len()))?;
    let seconds = seconds.into_iter().fold(0, |sum, part| sum * 60 + u64::from(part));
    Some(Duration::from_secs(u64::from(days.parse::<u32>().ok()?) * 24 * 3600 + seconds))
}

/// From what `scontrol show job` prints. Its `EndTime` is in a time zone and a format that the user sets.
fn time_left_in(text: &str) -> Option<Duration> {
    let field = |name| text.split_whitespace().find_map(|word| duration(word.strip_prefix(name)?));
    Some(field("TimeLimit=")?.saturating_sub(field("RunTime=")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocation(variables: &str) -> Option<Allocation> {
        let variables = variables.split_whitespace().filter_map(|variable| variable.split_once('='));
        Allocation::new(variables.map(|(name, value)| (name.to_owned(), value.to_owned())))
    }

    fn job(variables: &str) -> Allocation {
        allocation(&format!("SLURM_JOB_ID=7 {variables}")).unwrap()
    }

    #[test]
    fn a_login_shell_and_a_closure_are_in_no_allocation() {
        for variables in [
            "",
            "SLURM_JOB_ID=../x",
            "SLURM_JOB_ID=7 SLURM_SUBMIT_HOST=login",
            "SLURM_JOB_ID=7 RIDE_ALLOCATION=7",
        ] {
            assert!(allocation(variables).is_none(), "{variables}");
        }
        // A closure has submitted this one.
        let other =
            job("RIDE_ALLOCATION=6 SLURM_SUBMIT_HOST=a SLURMD_NODENAME=b SLURM_CLUSTER_NAME=big-iron");
        assert_eq!([other.cluster(), job("").cluster()], ["slurm-big-iron-7", "slurm-7"]);
        assert!(
            Allocation::is_cluster_of(&other.cluster(), "7") && !Allocation::is_cluster_of("slurm-17", "7")
        );
    }

    #[test]
    fn cores_and_memory_are_those_on_this_host() {
        for (variables, cores, mebibytes) in [
            ("SLURM_CPUS_ON_NODE=6 SLURM_CPUS_PER_TASK=2 SLURM_MEM_PER_NODE=1024", Some(6), Some(1024)),
            ("SLURM_JOB_CPUS_PER_NODE=72(x2),36 SLURM_NODEID=1 SLURM_MEM_PER_CPU=10", Some(72), Some(720)),
            ("SLURM_JOB_CPUS_PER_NODE=72(x2),36 SLURM_NODEID=2 SLURM_MEM_PER_NODE=0", Some(36), None),
            ("SLURM_CPUS_ON_NODE=many SLURM_GPUS_ON_NODE=2 SLURM_MEM_PER_GPU=500", None, Some(1000)),
        ] {
            let job = job(variables);
            assert_eq!(
                (job.cores(), job.memory().map(|bytes| bytes >> 20)),
                (cores, mebibytes),
                "{variables}"
            );
        }
    }

    #[test]
    fn only_the_allocations_gpus_count() {
        let ids = |variables, found: &[&str]| {
            let found = found.iter().map(|&id| Gpu { id: id.to_owned(), ..Gpu::default() }).collect();
            Vec::from_iter(job(variables).gpus(found).into_iter().map(|gpu| gpu.id))
        };
        assert_eq!(ids("SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=1,2", &["b", "c"]), ["b", "c"]);
        assert_eq!(ids("SLURM_JOB_GPUS=0,2", &["a", "b", "c"]), ["a", "c"]);
        assert_eq!(ids("SLURM_JOB_GPUS=3 CUDA_VISIBLE_DEVICES=0", &[]), ["0"]);
        assert!(ids("", &["a"]).is_empty() && ids("CUDA_VISIBLE_DEVICES=NoDevFiles", &[]).is_empty());
    }

    #[test]
    fn times_are_read_as_slurm_prints_them() {
        let seconds = |text| duration(text).map(|time| time.as_secs());
        assert_eq!(["0:59\n", "1:00:00", "2-00:00:01"].map(seconds), [Some(59), Some(3600), Some(172_801)]);
        assert_eq!(["INVALID", "", "5", "1:2:3:4"].map(seconds), [None; 4]);
        assert_eq!(duration("UNLIMITED"), Some(UNLIMITED));
        let shown = "JobId=1 JobName=j\n   RunTime=00:00:20 TimeLimit=00:05:00 TimeMin=N/A\n";
        assert_eq!(time_left_in(shown), Some(Duration::from_secs(280)));
    }
}
