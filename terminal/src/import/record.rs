//! The parts of WfFormat 1.5 that a replay needs. Recorded commands are not among them.

use serde::Deserialize;
use serde_json::Value;

const VERSION: &str = "1.5";

#[derive(Deserialize)]
pub struct Record {
    pub name: Option<String>,
    pub workflow: Workflow,
}

#[derive(Deserialize)]
pub struct Workflow {
    pub specification: Specification,
    pub execution: Option<Execution>,
}

#[derive(Deserialize)]
pub struct Specification {
    pub tasks: Vec<Task>,
    pub files: Option<Vec<File>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: String,
    pub name: Option<String>,
    pub parents: Option<Vec<String>>,
    pub children: Option<Vec<String>>,
    pub input_files: Option<Vec<String>>,
    pub output_files: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub id: String,
    pub size_in_bytes: Option<f64>,
}

#[derive(Deserialize)]
pub struct Execution {
    #[serde(default)]
    pub tasks: Vec<Timing>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    pub id: String,
    pub runtime_in_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Head {
    schema_version: Option<Value>,
}

/// The version is judged first, since the others differ in shape.
pub fn parse(text: &str) -> Result<Record, String> {
    let explain = |error: serde_json::Error| match error.is_data() {
        true => format!("it does not follow WfFormat {VERSION}: {error}"),
        false => format!("it is not JSON: {error}"),
    };
    let version = match serde_json::from_str::<Head>(text).map_err(explain)?.schema_version {
        Some(Value::String(version)) => version,
        Some(other) => other.to_string(),
        None => return Err(format!("it has no `schemaVersion`, so it is no record in WfFormat {VERSION}")),
    };
    if version != VERSION {
        return Err(format!("its `schemaVersion` is {version:.40}, and only WfFormat {VERSION} can be read"));
    }
    serde_json::from_str(text).map_err(explain)
}
