//! The objects of a file that its jobs can name.

use std::{cell::Cell, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use orch_core::{
    Name, format_bytes,
    protocol::subscription::Plaintext,
    spec::{RegistryLogin, Volume, VolumeRequest},
};
use serde_json::Value as Json;

use super::{
    Header,
    object::{Notes, Object},
};
use crate::{
    import::FileSecret,
    problem::{Fault, Position, quoted},
    read::{
        scalars,
        yaml::{Entry, Node},
    },
};

const DOCKER_HUB: &str = "docker.io";

/// By namespace and name.
type Named<T> = BTreeMap<(Name, Name), T>;

#[derive(Default)]
pub(super) struct Catalog {
    config_maps: Named<ConfigMap>,
    secrets: Named<Secret>,
    claims: Named<Volume>,
    priorities: BTreeMap<Name, u8>,
    default_priority: Option<u8>,
}

struct ConfigMap {
    at: Position,
    data: BTreeMap<String, String>,
    is_used: Cell<bool>,
}

#[derive(Default)]
struct Secret {
    keys: BTreeMap<String, Item>,
    /// By registry.
    logins: BTreeMap<String, RegistryLogin>,
}

/// What a key of a ConfigMap or a Secret holds.
#[derive(Clone)]
pub(super) enum Item {
    Text(String),
    /// Its name in the secret store.
    Secret(Name),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Store {
    ConfigMap,
    Secret,
}

/// A job's mention of a ConfigMap or a Secret.
pub(super) struct Reference<'a> {
    pub(super) store: Store,
    pub(super) name: Name,
    pub(super) is_optional: bool,
    pub(super) at: Position,
    pub(super) notes: &'a Notes,
}

impl<'a> Reference<'a> {
    pub(super) fn read(store: Store, object: &Object<'a>, field: &'static str) -> Option<Self> {
        let (is_optional, at, notes) = (object.flag("optional"), object.place(field), object.notes);
        let name = object.required(field, scalars::name)?;
        Some(Reference { store, name, is_optional, at, notes })
    }

    fn report_missing(&self, what: &str, fix: &str) {
        let kind = if self.store == Store::Secret { "Secret" } else { "ConfigMap" };
        let message = format!("{kind} {} {what}", quoted(&self.name));
        if self.is_optional {
            self.notes.warn(self.at, format!("{message}; it is optional, and is left out"));
        } else {
            self.notes.fault(Fault::new(self.at, message).suggest(fix));
        }
    }

    fn report_absent(&self) {
        self.report_missing("is not in this file", "add it after a `---`, in the job's namespace");
    }
}

impl Catalog {
    pub(super) fn add_config_map(&mut self, header: Header, object: &Object) {
        object.skip(&["immutable"]);
        let mut data = BTreeMap::new();
        for (entry, bytes) in values(object, "binaryData", "data") {
            match String::from_utf8(bytes) {
                Ok(text) => drop(data.insert(entry.key.to_string(), text)),
                Err(_) => object.notes.unsupported(
                    entry.at,
                    "`binaryData` that is not UTF-8 text",
                    "put it in a Secret",
                ),
            }
        }
        let config_map = ConfigMap { at: header.at, data, is_used: Cell::new(false) };
        self.config_maps.insert((header.namespace, header.name), config_map);
    }

    /// Each key becomes the secret `NAME/KEY`.
    pub(super) fn add_secret(
        &mut self,
        header: Header,
        object: &Object,
        all: &mut Vec<FileSecret>,
    ) {
        object.skip(&["immutable", "type"]);
        let mut store = |at, key: &str, value: Vec<u8>| {
            let name = object.notes.name(at, &format!("{}/{key}", header.name))?;
            if value.len() > Plaintext::MAX_BYTES {
                let most = format_bytes(Plaintext::MAX_BYTES as u64);
                object.notes.fault(Fault::new(at, format!("a secret can have at most {most}")));
            }
            let (namespace, value) = (header.namespace.clone(), Plaintext(value.into()));
            all.push(FileSecret { namespace, name: name.clone(), value });
            Some(name)
        };
        let mut secret = Secret::default();
        for (Entry { key, at, .. }, value) in values(object, "data", "stringData") {
            if [".dockerconfigjson", ".dockercfg"].contains(&&**key) {
                let fault = || Fault::new(*at, format!("`{key}` is not Docker's JSON of logins"));
                let logins = object.notes.ok(logins(&value).ok_or_else(fault));
                for (registry, (username, password)) in logins.unwrap_or_default() {
                    let Some(name) = store(*at, &registry, password.into()) else { continue };
                    let password = format!("${{secret.{name}}}");
                    secret.logins.insert(registry, RegistryLogin { username, password });
                }
            }
            secret
                .keys
                .extend(store(*at, key, value).map(|it| (key.to_string(), Item::Secret(it))));
        }
        self.secrets.insert((header.namespace, header.name), secret);
    }

    /// Kubernetes' values span ten powers of ten, so each digit counts for 5.
    pub(super) fn add_priority_class(&mut self, header: Header, object: &Object) {
        object.skip(&["description"]);
        object.no_effect(&["preemptionPolicy"], "a Volcano job evicts no other");
        let value = object.required("value", integer).unwrap_or(0);
        let digits = value.unsigned_abs().checked_ilog10().map_or(0, |power| power as i32 + 1);
        let priority = (50 + 5 * digits * value.signum()).clamp(1, 100) as u8;
        let message = format!("this is priority {priority}, as is any value with as many digits");
        object.notes.warn(object.place("value"), message);
        if object.flag("globalDefault") {
            self.default_priority = Some(priority);
        }
        self.priorities.insert(header.name, priority);
    }

    pub(super) fn add_claim(&mut self, header: Header, object: &Object) {
        let volume = read_claim(&object.object("spec"), &header.name).unwrap_or(Volume::Job);
        self.claims.insert((header.namespace, header.name), volume);
    }

    pub(super) fn claim(&self, namespace: &Name, name: &Name) -> Option<&Volume> {
        self.claims.get(&(namespace.clone(), name.clone()))
    }

    pub(super) fn default_priority(&self) -> Option<u8> {
        self.default_priority
    }

    /// That of the class which this object's `priorityClassName` names.
    pub(super) fn priority(&self, object: &Object) -> Option<u8> {
        let class = object.text("priorityClassName")?;
        let is_built_in = ["system-node-critical", "system-cluster-critical"].contains(&class);
        let priority = self.priorities.get(class).copied().or(is_built_in.then_some(100));
        if priority.is_none() {
            let what = format!("a PriorityClass that is not in this file, as {},", quoted(class));
            let at = object.place("priorityClassName");
            object.notes.unsupported(at, &what, "add it after a `---`");
        }
        priority
    }

    /// A Secret that is not in the file is taken to be in the store.
    pub(super) fn item(&self, namespace: &Name, named: &Reference, key: &str) -> Option<Item> {
        let identity = (namespace.clone(), named.name.clone());
        let item = match (named.store, self.secrets.get(&identity)) {
            (Store::Secret, Some(secret)) => secret.keys.get(key).cloned(),
            (Store::Secret, None) if named.is_optional => {
                named.report_absent();
                return None;
            }
            (Store::Secret, None) => {
                let name = named.notes.name(named.at, &format!("{}/{key}", named.name))?;
                let message = format!(
                    "the Secret is not in this file, so the task waits for `orch secret set {name}`"
                );
                named.notes.warn(named.at, message);
                Some(Item::Secret(name))
            }
            (Store::ConfigMap, _) => {
                let text = self.config_map(namespace, named)?.get(key);
                named.notes.has_room(named.at, text.map_or(0, String::len)).then_some(())?;
                text.cloned().map(Item::Text)
            }
        };
        if item.is_none() {
            named.report_missing(&format!("has no key {}", quoted(key)), "add it there");
        }
        item
    }

    /// All of its keys, which only the file can tell.
    pub(super) fn items(&self, namespace: &Name, named: &Reference) -> Vec<(String, Item)> {
        const ITEM_BYTES: usize = 256;
        let keys: Vec<&String> = match named.store {
            _ if !named.notes.has_room(named.at, 0) => Vec::new(),
            Store::ConfigMap => {
                self.config_map(namespace, named).into_iter().flat_map(BTreeMap::keys).collect()
            }
            Store::Secret => match self.secrets.get(&(namespace.clone(), named.name.clone())) {
                Some(secret) => secret.keys.keys().collect(),
                None => {
                    named.report_absent();
                    Vec::new()
                }
            },
        };
        let keys = keys.into_iter().take_while(|_| named.notes.has_room(named.at, ITEM_BYTES));
        keys.filter_map(|key| Some((key.clone(), self.item(namespace, named, key)?))).collect()
    }

    /// The logins of an image pull secret, by [`registry_of`].
    pub(super) fn logins(
        &self,
        namespace: &Name,
        name: &Name,
    ) -> Option<&BTreeMap<String, RegistryLogin>> {
        self.secrets.get(&(namespace.clone(), name.clone())).map(|secret| &secret.logins)
    }

    pub(super) fn warn_of_unused(&self, notes: &Notes) {
        for unused in self.config_maps.values().filter(|it| !it.is_used.get()) {
            notes.warn(unused.at, "this ConfigMap has no effect: no job in this file uses it");
        }
    }

    fn config_map(&self, namespace: &Name, named: &Reference) -> Option<&BTreeMap<String, String>> {
        let Some(found) = self.config_maps.get(&(namespace.clone(), named.name.clone())) else {
            named.report_absent();
            return None;
        };
        found.is_used.set(true);
        Some(&found.data)
    }
}

pub(super) fn integer(node: &Node) -> Result<i32, Fault> {
    scalars::text(node)?.parse().map_err(|_| node.expected("a whole number"))
}

/// The keys of a field in base64 and of one in plain text, which wins. No fault quotes a value.
fn values<'a>(
    object: &Object<'a>,
    encoded: &'static str,
    plain: &'static str,
) -> impl Iterator<Item = (&'a Entry, Vec<u8>)> + use<'a> {
    let mut values = BTreeMap::new();
    for field in [encoded, plain] {
        for entry in object.entries(field) {
            let Some(text) = object.notes.ok(scalars::text(&entry.value)) else { continue };
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            if ["", ".", ".."].contains(&&*entry.key) || !entry.key.chars().all(is_allowed) {
                let message = "a key holds only letters, digits, -, _ and .";
                object.notes.fault(Fault::new(entry.at, message));
            }
            let bytes = if field == plain { Some(text.into()) } else { from_base64(text) };
            if bytes.is_none() {
                let fault =
                    Fault::new(entry.at, format!("the values under `{encoded}` are base64"));
                object.notes.fault(fault.suggest(format!("put plain text under `{plain}`")));
            }
            values.insert(&*entry.key, (entry, bytes.unwrap_or_default()));
        }
    }
    values.into_values()
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

/// The username and password for each registry.
fn logins(config: &[u8]) -> Option<BTreeMap<String, (String, String)>> {
    let config: Json = serde_json::from_slice(config).ok()?;
    let login = |(server, login): (&String, &Json)| {
        let (username, password) = match (login["username"].as_str(), login["password"].as_str()) {
            (Some(username), Some(password)) => (username.into(), password.into()),
            _ => {
                let both = String::from_utf8(from_base64(login["auth"].as_str()?)?).ok()?;
                both.split_once(':').map(|(name, password)| (name.into(), password.into()))?
            }
        };
        let host = server.rsplit("://").next()?.split('/').next()?;
        Some((registry_of(&format!("{host}/")).to_owned(), (username, password)))
    };
    config.get("auths").unwrap_or(&config).as_object()?.iter().map(login).collect()
}

pub(super) fn registry_of(image: &str) -> &str {
    let first = image.split_once('/').map_or("", |(first, _)| first);
    let is_host = first.contains(['.', ':']) || first == "localhost";
    if is_host && !first.ends_with(".docker.io") { first } else { DOCKER_HUB }
}

/// Reads the spec of a claim, which is a folder on each host that the job uses.
/// A claim that hosts share, or that is bound to a volume, is a named volume. None for any other.
pub(super) fn read_claim(claim: &Object, name: &Name) -> Option<Volume> {
    let is_shared = claim.texts("accessModes").iter().any(|mode| mode.ends_with("Many"));
    let named = claim.read("volumeName", scalars::name).or(is_shared.then(|| name.clone()));
    let why = match &named {
        Some(name) => format!("the claim is the volume that `orch volume create {name}` makes"),
        None => "a claim is a folder on its host, of any size".into(),
    };
    claim.no_effect(&["resources", "storageClassName", "volumeAttributesClassName"], &why);
    if claim.text("volumeMode").is_some_and(|mode| mode != "Filesystem") {
        claim.unsupported(&["volumeMode"], "mount the device as a `hostPath`");
    }
    claim.unsupported(
        &["selector", "dataSource", "dataSourceRef"],
        "make the volume with `orch volume create`, and give it as `volumeName`",
    );
    named.map(|name| Volume::Named(Box::new(VolumeRequest::of(name))))
}
