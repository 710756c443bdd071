//! A record's graph, checked, with positions in place of ids.

use std::collections::{BTreeSet, HashMap};

use super::record::{self, Record};

/// Sizes in bytes and times in microseconds stay within a shell's arithmetic.
const AMOUNT_MAX: f64 = 1e18;
const CYCLE_SHOWN_MAX: usize = 8;

pub struct Workflow<'a> {
    pub name: &'a str,
    pub tasks: Vec<Task<'a>>,
    pub files: Vec<File<'a>>,
}

pub struct Task<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub microseconds: u64,
    pub inputs: BTreeSet<usize>,
    pub outputs: BTreeSet<usize>,
    /// The tasks that it waits for, though it reads no file of theirs.
    pub after: BTreeSet<usize>,
}

pub struct File<'a> {
    pub id: &'a str,
    pub bytes: u64,
    pub maker: Option<usize>,
    pub readers: u64,
}

impl<'a> Workflow<'a> {
    pub fn of(record: &'a Record) -> Result<Self, String> {
        let record::Workflow { specification, execution } = &record.workflow;
        let mut workflow =
            Self { name: record.name.as_deref().unwrap_or_default(), tasks: Vec::new(), files: Vec::new() };
        let positions = workflow.add_tasks(&specification.tasks)?;
        workflow.add_files(specification)?;
        for (position, task) in specification.tasks.iter().enumerate() {
            let find = |role: &str, id: &String| {
                let unknown =
                    || format!("the task {:?} has the {role} {id:?}, which is no task's id", task.id);
                positions.get(id.as_str()).copied().ok_or_else(unknown)
            };
            for parent in task.parents.iter().flatten() {
                workflow.tasks[position].after.insert(find("parent", parent)?);
            }
            for child in task.children.iter().flatten() {
                workflow.tasks[find("child", child)?].after.insert(position);
            }
        }
        for record::Timing { id, runtime_in_seconds } in execution.iter().flat_map(|run| &run.tasks) {
            let position = positions.get(id.as_str());
            let position =
                position.ok_or_else(|| format!("its execution has {id:?}, which is no task's id"))?;
            let seconds = runtime_in_seconds.unwrap_or(0.0);
            workflow.tasks[*position].microseconds = amount(seconds * 1e6).ok_or_else(|| {
                format!("the task {id:?} has the impossible `runtimeInSeconds` {seconds:?}")
            })?;
        }
        workflow.check_cycles()?;
        for task in &mut workflow.tasks {
            for maker in task.inputs.iter().filter_map(|&file| workflow.files[file].maker) {
                task.after.remove(&maker);
            }
        }
        Ok(workflow)
    }

    fn add_tasks(&mut self, tasks: &'a [record::Task]) -> Result<HashMap<&'a str, usize>, String> {
        let mut positions = HashMap::new();
        for record::Task { id, name, .. } in tasks {
            if positions.insert(id.as_str(), self.tasks.len()).is_some() {
                return Err(format!("two tasks have the id {id:?}"));
            }
            let (name, [inputs, outputs, after]) = (name.as_ref().unwrap_or(id), Default::default());
            self.tasks.push(Task { id, name, microseconds: 0, inputs, outputs, after });
        }
        if tasks.is_empty() { Err("it has no task".to_owned()) } else { Ok(positions) }
    }

    /// A record may leave out the whole list of files. They are then empty.
    fn add_files(&mut self, specification: &'a record::Specification) -> Result<(), String> {
        let mut positions = HashMap::new();
        let mut add = |files: &mut Vec<File<'a>>, id: &'a str, bytes: Option<u64>| {
            if let Some(bytes) = bytes.filter(|_| !positions.contains_key(id)) {
                positions.insert(id, files.len());
                files.push(File { id, bytes, maker: None, readers: 0 });
            }
            positions.get(id).copied()
        };
        for record::File { id, size_in_bytes } in specification.files.iter().flatten() {
            let size = size_in_bytes.unwrap_or(0.0);
            let bytes = amount(size)
                .ok_or_else(|| format!("the file {id:?} has the impossible `sizeInBytes` {size:?}"))?;
            if add(&mut self.files, id, Some(bytes)).is_some_and(|file| self.files[file].bytes != bytes) {
                return Err(format!("the file {id:?} is listed with two sizes"));
            }
        }
        let unlisted = specification.files.is_none().then_some(0);
        for (position, task) in specification.tasks.iter().enumerate() {
            let unknown =
                |id| format!("the task {:?} has the file {id:?}, which is not among the `files`", task.id);
            for id in task.input_files.iter().flatten() {
                let file = add(&mut self.files, id, unlisted).ok_or_else(|| unknown(id))?;
                self.files[file].readers += u64::from(self.tasks[position].inputs.insert(file));
            }
            for id in task.output_files.iter().flatten() {
                let file = add(&mut self.files, id, unlisted).ok_or_else(|| unknown(id))?;
                if let Some(other) =
                    self.files[file].maker.replace(position).filter(|&other| other != position)
                {
                    let other = self.tasks[other].id;
                    return Err(format!("the file {id:?} is made by two tasks, {other:?} and {:?}", task.id));
                }
                self.tasks[position].outputs.insert(file);
            }
        }
        Ok(())
    }

    /// A search in depth, with a stack of its own since a chain may be very long.
    fn check_cycles(&self) -> Result<(), String> {
        let awaited = |task: usize| {
            let Task { inputs, after, .. } = &self.tasks[task];
            inputs.iter().filter_map(|&file| self.files[file].maker).chain(after.iter().copied())
        };
        let (mut is_seen, mut is_on_path) = (vec![false; self.tasks.len()], vec![false; self.tasks.len()]);
        for root in 0..self.tasks.len() {
            let (mut path, mut next) = (Vec::new(), Some(root));
            loop {
                match next {
                    Some(task) if is_on_path[task] => {
                        let cycle = path.iter().map(|(task, _)| *task).skip_while(|&other| other != task);
                        return Err(self.show_cycle(cycle.chain([task]).collect()));
                    }
                    Some(task) if !is_seen[task] => {
                        (is_seen[task], is_on_path[task]) = (true, true);
                        path.push((task, awaited(task)));
                    }
                    Some(_) => {}
                    None => path.pop().into_iter().for_each(|(task, _)| is_on_path[task] = false),
                }
                let Some((_, rest)) = path.last_mut() else { break };
                next = rest.next();
            }
        }
        Ok(())
    }

    fn show_cycle(&self, cycle: Vec<usize>) -> String {
        let ids = cycle.iter().take(CYCLE_SHOWN_MAX).map(|&task| format!("{:?}", self.tasks[task].id));
        let more = if cycle.len() > CYCLE_SHOWN_MAX { ", and so on" } else { "" };
        format!("its tasks form a cycle: {}{more}", Vec::from_iter(ids).join(" waits for "))
    }
}

fn amount(number: f64) -> Option<u64> {
    (0.0..=AMOUNT_MAX).contains(&number).then_some(number.round() as u64)
}
