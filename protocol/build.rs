use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PROTOS: [&str; 3] =
    ["scanfleet/v1/coordinator.proto", "scanfleet/internal/v1/worker.proto", "scanfleet/internal/v1/records.proto"];
const PRINTED_AS_JSON: [&str; 6] =
    ["Explanation", "PruningStage", "DeleteCost", "Snapshot", "WorkerInfo", "WorkerLoad"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let public = protox::compile(&PROTOS[..1], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("api.bin"), public.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .skip_debug([".scanfleet.internal.v1.Credential"])
        .type_attribute("ScanRequest", "#[derive(serde::Serialize, serde::Deserialize)]")
        .type_attribute("ScanRequest", "#[serde(default, deny_unknown_fields)]")
        .field_attribute("ScanRequest.columns", r#"#[serde(deserialize_with = "crate::request::columns")]"#)
        .field_attribute("ScanRequest.columns", r#"#[serde(skip_serializing_if = "Vec::is_empty")]"#);
    for field in ["snapshot", "changes_from"] {
        let attribute = r#"#[serde(deserialize_with = "crate::request::snapshot_id")]"#;
        builder = builder.field_attribute(format!("ScanRequest.{field}"), attribute);
    }
    for field in ["filter", "limit", "snapshot", "as_of", "ref", "streams", "changes_from", "pin"] {
        let attribute = r#"#[serde(skip_serializing_if = "Option::is_none")]"#;
        builder = builder.field_attribute(format!("ScanRequest.{field}"), attribute);
    }
    for field in ["direct", "count", "masks"] {
        let attribute = r#"#[serde(skip_serializing_if = "std::ops::Not::not")]"#;
        builder = builder.field_attribute(format!("ScanRequest.{field}"), attribute);
    }
    for message in PRINTED_AS_JSON {
        builder = builder.type_attribute(format!(".scanfleet.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    Ok(builder.compile_fds(protox::compile(PROTOS, ["proto"])?)?)
}
