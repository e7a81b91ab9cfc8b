//! The files of `nomad volume create` and `nomad volume register`.

use std::cell::RefCell;

use orch_core::{
    Name,
    model::named_volume::*,
    spec::{AccessMode, Constraint, HostRules, Operator},
};
use serde_json::Value;

use super::{
    hcl::{self, Block, value::text},
    placement,
    section::{Findings, Section, among, name, word},
    volumes::{ATTACHMENT_MODES, mount_options},
};
use crate::{
    Problem, Problems,
    problem::{Fault, Faults, Position},
    read::{self, yaml},
};

/// A named volume, as a file defines it.
#[derive(Debug)]
pub struct VolumeFile {
    pub name: Name,
    pub namespace: Option<Name>,
    pub spec: VolumeSpec,
    pub secrets: VolumeSecrets,
    /// For the host of a new folder.
    pub constraints: Vec<Constraint>,
    pub warnings: Vec<Problem>,
}

/// A file that names storage which exists, by `external_id` or `host_path`, registers that.
pub fn read_volume(file_name: &str, bytes: &[u8]) -> Result<VolumeFile, Problems> {
    let (mut faults, findings) = (Faults::default(), RefCell::new(Findings::default()));
    let text = read::text::decode(bytes).map_err(|fault| faults.add(fault)).unwrap_or_default();
    let block = faults.is_empty().then(|| parse(&text, &mut faults));
    let block = block.and_then(|block| block.map_err(|fault| faults.add(fault)).ok());
    let volume = block.and_then(|block| volume(Section::new(block, Vec::new(), &findings)));
    let Findings { faults: found, remarks, .. } = findings.into_inner();
    found.into_iter().chain(remarks.unsupported).for_each(|fault| faults.add(fault));
    if let Some(Err(why)) = volume.as_ref().filter(|_| faults.is_empty()).map(|it| it.spec.check())
    {
        faults.add(Fault::new(Position::START, why));
    }
    let Some(volume) = volume.filter(|_| faults.is_empty()) else {
        return Err(faults.into_problems(file_name, &text));
    };
    remarks.warnings.into_iter().for_each(|warning| faults.add(warning));
    Ok(VolumeFile { warnings: faults.into_problems(file_name, &text).0, ..volume })
}

/// For a file that was given as a job's.
pub(crate) fn refuse_volume_file(text: &str) -> Result<(), Fault> {
    let says_so = |line: &str| {
        let field = line.split_once('=').map(|(name, value)| (name.trim_end(), value.trim()));
        matches!(field, Some(("type", "\"csi\"" | "\"host\"")))
    };
    let fault = || Fault::new(Position::START, "this is one of Nomad's volume files, and no job");
    match text.lines().any(says_so) {
        true => Err(fault().suggest("give it to `orch volume create`")),
        false => Ok(()),
    }
}

fn parse(text: &str, faults: &mut Faults) -> Result<Block, Fault> {
    let starts_job = |line: &str| line.starts_with("job ") && hcl::is_job_file(line);
    let a_job = || {
        Fault::new(Position::START, "this is a job file, and no volume's")
            .suggest("give it to `orch run`")
    };
    if text.lines().any(starts_job) {
        return Err(a_job());
    } else if !text.trim_start().starts_with('{') {
        return hcl::body("volume", text, faults);
    }
    let documents = yaml::parse(text, faults)?;
    if super::is_json(&documents) {
        return Err(a_job());
    }
    let whole = documents.first().map_or(Value::Null, hcl::from_node);
    let block = Block::of_value(Position::START, "volume", whole).ok().and_then(|mut it| it.pop());
    block.ok_or_else(|| Fault::new(Position::START, "expected a volume's fields"))
}

fn volume(mut file: Section) -> Option<VolumeFile> {
    let Some(kind) = file.require("type", |value| among(value, &["csi", "host"])) else {
        file.abandon();
        return None;
    };
    let namespace = file.get("namespace", name);
    let capabilities = file.sections("capability").into_iter().filter_map(|mut it| {
        let form = it.require("attachment_mode", |value| among(value, &ATTACHMENT_MODES));
        Some(Capability {
            access: it.require("access_mode", word)?,
            block: form? == "block-device",
        })
    });
    let mut capabilities: Vec<_> = capabilities.collect();
    let (mut secrets, mut rules) = (VolumeSecrets::default(), HostRules::default());
    let (name, storage) = if kind == "csi" {
        if !file.had("capability") {
            file.fault("", "a CSI volume needs a `capability` block");
        }
        (file.require("id", name), csi(&mut file, &mut secrets))
    } else {
        if capabilities.is_empty() {
            let usual = [AccessMode::SingleNodeWriter, AccessMode::SingleNodeReaderOnly];
            capabilities.extend(usual.map(|access| Capability { access, block: false }));
        }
        (file.require("name", name), Some(folder(&mut file, &mut rules)))
    };
    let (spec, constraints) = (VolumeSpec { storage: storage?, capabilities }, rules.constraints);
    Some(VolumeFile { name: name?, namespace, spec, secrets, constraints, warnings: Vec::new() })
}

fn csi(file: &mut Section, hidden: &mut VolumeSecrets) -> Option<Storage> {
    let file_system = mount_options(file);
    *hidden =
        VolumeSecrets { secrets: file.map("secrets", text), mount_flags: file_system.mount_flags };
    let (mut required_topology, mut preferred_topology) = (Vec::new(), Vec::new());
    for mut request in file.sections("topology_request") {
        required_topology.extend(topologies(&mut request, "required"));
        preferred_topology.extend(topologies(&mut request, "preferred"));
    }
    let new = NewStorage {
        name: file.text("name").unwrap_or_default(),
        min_bytes: file.get("capacity_min", bytes).unwrap_or(0),
        max_bytes: file.get("capacity_max", bytes).unwrap_or(0),
        from_snapshot: file.text("snapshot_id"),
        from_volume: file.text("clone_id"),
        preferred_topology,
    };
    file.without_effect(&["access_mode", "attachment_mode"], "the `capability` blocks decide");
    let origin = file.text("external_id").map_or(CsiOrigin::New(new), CsiOrigin::Existing);
    let (parameters, context) = (file.map("parameters", text), file.map("context", text));
    let (plugin, fs_type) = (file.require("plugin_id", name)?, file_system.fs_type);
    let volume =
        CsiVolume { plugin, origin, parameters, context, fs_type, required_topology, secret: None };
    Some(Storage::Csi(Box::new(volume)))
}

fn topologies(request: &mut Section, which: &'static str) -> Vec<TextMap> {
    let all = request.sections(which).into_iter().flat_map(|mut it| it.sections("topology"));
    all.map(|mut it| it.map("segments", text)).filter(|it| !it.is_empty()).collect()
}

fn folder(file: &mut Section, rules: &mut HostRules) -> Storage {
    let (host, path) = (file.get("node_id", name), file.text("host_path"));
    if file.text("plugin_id").is_some_and(|it| it != "mkdir") && path.is_none() {
        file.refuse(
            "plugin_id",
            "a host volume plugin",
            "make the storage, and give its `host_path`",
        );
    }
    if let Some(value) = file.text("node_pool").filter(|pool| pool != "default" && pool != "all") {
        rules.constraints.push(Constraint {
            attribute: "label.pool".into(),
            operator: Operator::Equal,
            value,
        });
    }
    placement::add(file, rules, false);
    file.without_effect(&["id"], "a volume goes by its name");
    file.without_effect(&["capacity", "capacity_min", "capacity_max"], "a folder has no size");
    file.without_effect(&["parameters"], "every user of a task may write to a new folder");
    Storage::Folder { host, path }
}

/// Here `1G` and `1GB` are a thousand million bytes, and `1Gi` and `1GiB` are 2^30.
fn bytes(value: &Value) -> Result<u64, String> {
    let written = text(value)?.replace(',', "").to_lowercase();
    let unit = written.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &written[..written.len() - unit.len()];
    let unit = unit.trim().strip_suffix('b').unwrap_or(unit.trim());
    let (base, prefix) = unit.strip_suffix('i').map_or((1000f64, unit), |it| (1024f64, it));
    let power = ["", "k", "m", "g", "t", "p", "e"].iter().position(|it| *it == prefix);
    match number.parse::<f64>().ok().zip(power) {
        Some((number, power)) => Ok((number * base.powi(power as i32)) as u64),
        None if written.is_empty() => Ok(0),
        None => Err(hcl::value::expected("a size such as \"10GiB\"", value)),
    }
}
