//! What a task's secrets and templates come to, given what is known.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read},
};

use bytes::Bytes;
use orch_core::{
    Hash, Millis, Name,
    gotemplate::{self, Dialect, Halt, Options, Parsed},
    spec::{Folder, OnChange, Place, Quiescence, TaskFiles, TaskSpec, Template, variables},
};
use orch_reconciler::{Recipe, Variables};

use super::{folder::Access, known::Reader, layout::Layout, tokens};

/// The task's secrets, one template or one token: what changes as one, and has one answer to a change.
pub(super) struct Part {
    pub(super) hash: Hash,
    pub(super) files: Vec<(Place, Bytes, Access)>,
    pub(super) env: Vec<(String, String)>,
    pub(super) holds_secrets: bool,
    /// Its file has a secret's value, and not just the chance of one.
    pub(super) stays_in_memory: bool,
    /// Its variables come before the task's own.
    pub(super) is_token: bool,
    pub(super) on_change: OnChange,
    pub(super) splay: Millis,
    pub(super) wait: Option<Quiescence>,
    /// A running task keeps it as it is.
    pub(super) once: bool,
}

impl Part {
    /// With no file or variable yet.
    pub(super) fn of_secrets(hash: Hash, on_change: &OnChange) -> Part {
        Part {
            hash,
            files: Vec::new(),
            env: Vec::new(),
            holds_secrets: true,
            stays_in_memory: true,
            is_token: false,
            on_change: on_change.clone(),
            splay: Millis(0),
            wait: None,
            once: false,
        }
    }

    pub(super) fn write(&self, layout: &Layout) -> Result<(), String> {
        let write = if self.stays_in_memory { Layout::write_secret } else { Layout::write };
        self.files
            .iter()
            .try_for_each(|(place, content, mode)| write(layout, place, content, *mode))
    }
}

/// The secrets come first, then the templates in their order, then the tokens.
pub(super) fn parts(
    recipe: &Recipe,
    layout: &Layout,
    reader: &mut Reader,
) -> Result<Vec<Part>, Halt> {
    let (secrets, tokens) =
        (secrets(recipe, layout, reader), tokens::parts(&recipe.task().files, layout, reader));
    let ((secrets, variables), tokens) = (secrets?, tokens?);
    let variables = with_env(variables, &tokens);
    reader.env = recipe.launch(&variables).env;
    let mut parts = vec![secrets];
    let files = &recipe.task().files;
    if files.nomad_folders {
        reader.env.extend(variables.of_nomad_host());
        let region = reader.env.get("NOMAD_REGION").cloned();
        reader.env.extend(region.map(|region| ("node.region".into(), region)));
    }
    for template in &files.templates {
        let mut template = template.clone();
        variables.restore(&mut template.text);
        let part = rendered(&template, recipe.task(), layout, reader);
        let part =
            part.map_err(|halt| halt.within(format!("template {}", template.destination)))?;
        // In Nomad, no template sees what another sets.
        reader.env.extend(part.env.iter().filter(|_| !files.local_folder).cloned());
        parts.push(part);
    }
    parts.extend(tokens);
    reader.has_rendered_all = true;
    // A template can pass a secret on through the environment.
    let env_has_secrets = variables.has_secrets()
        || parts.iter().any(|part| part.holds_secrets && !part.env.is_empty());
    parts.iter_mut().for_each(|part| part.holds_secrets |= env_has_secrets);
    Ok(parts)
}

/// With what these parts put in the environment.
pub(super) fn with_env(mut variables: Variables, parts: &[Part]) -> Variables {
    for part in parts {
        let env = if part.is_token { &mut variables.tokens } else { &mut variables.templated };
        env.extend(part.env.iter().cloned());
    }
    variables
}

/// The task's variables, with those of these secrets that are text.
pub(super) fn variables_with(recipe: &Recipe, secrets: &BTreeMap<Name, Bytes>) -> Variables {
    let texts = secrets.iter().filter_map(|(name, value)| Some((name, as_text(value)?)));
    recipe.variables().with_secrets(texts)
}

fn as_text(value: &[u8]) -> Option<&str> {
    str::from_utf8(value).ok().filter(|text| !text.contains('\0'))
}

fn secrets(
    recipe: &Recipe,
    layout: &Layout,
    reader: &mut Reader,
) -> Result<(Part, Variables), Halt> {
    let files = &recipe.task().files;
    let used = recipe.task().env.values().flat_map(|text| variables::used_in(text));
    let mut in_env: BTreeSet<Name> =
        used.filter_map(|name| Name::new(name.strip_prefix("secret.")?).ok()).collect();
    in_env.extend(recipe.extracted_secrets());
    let mut values =
        reader.secrets(in_env.iter().chain(files.secrets.values()).cloned().collect())?;
    if let Some(name) = in_env.iter().find(|name| as_text(&values[*name]).is_none()) {
        return Err(Halt::Failed(format!("secret {name} is not text; give it as a file")));
    }
    let file = |(path, name): (&String, &Name)| {
        let place = Place { folder: Folder::Secrets, ..Place::parse(path).map_err(Halt::Failed)? };
        Ok((place, values[name].clone(), layout.secret_mode().into()))
    };
    let hashes: Vec<u8> = values.values().flat_map(|value| Hash::of(value).0).collect();
    let part = Part {
        files: files.secrets.iter().map(file).collect::<Result<_, Halt>>()?,
        ..Part::of_secrets(Hash::of(&hashes), &files.on_secret_change)
    };
    values.retain(|name, _| in_env.contains(name));
    Ok((part, variables_with(recipe, &values)))
}

fn rendered(
    template: &Template,
    task: &TaskSpec,
    layout: &Layout,
    reader: &mut Reader,
) -> Result<Part, Halt> {
    let files = &task.files;
    let place = |written: &str| Place::parse(written).map_err(Halt::Failed);
    let source = match &template.source {
        None => template.text.clone(),
        Some(source) => original_source(&place(source)?, files, layout)
            .map_err(|error| Halt::Failed(format!("cannot read {source}: {error}")))?,
    };
    let reads_before = reader.secret_reads;
    let parsed = Parsed::new(&source, template.delimiters()).map_err(Halt::Failed)?;
    let dialect = if files.nomad_folders { Dialect::Nomad } else { Dialect::Native };
    let options = Options { dialect, error_on_missing_key: template.error_on_missing_key };
    let (text, env) = match template.env {
        true => parsed.render_env(reader, options)?,
        false => (parsed.render(reader, options)?, Vec::new()),
    };
    let mode = Access {
        mode: template.permissions.unwrap_or(0o644),
        uid: template.uid,
        gid: template.gid,
    };
    let is_in_text = |value| str::from_utf8(value).is_ok_and(|it| text.contains(it));
    let holds_secrets =
        reader.secret_reads > reads_before || reader.known.secret_values().any(is_in_text);
    // Nomad's way to find a task's own program, and to make it executable, follows no link.
    let name = |path: &str| path.rsplit('/').next().map(String::from);
    let is_program = files.nomad_folders
        && task.command.first().is_some_and(|it| name(it) == name(&template.destination));
    Ok(Part {
        hash: Hash::of(text.as_bytes()),
        files: vec![(place(&template.destination)?, text.into(), mode)],
        env,
        holds_secrets,
        stays_in_memory: holds_secrets && !is_program,
        on_change: template.on_change.clone(),
        is_token: false,
        splay: template.splay_ms,
        wait: template.wait,
        once: template.once,
    })
}

/// A source that a result replaces is kept aside. The result must never be read as a template: it
/// would follow no more changes, and what was put into it would count as the author's text.
fn original_source(place: &Place, files: &TaskFiles, layout: &Layout) -> io::Result<String> {
    let replaces = |it: &Template| Place::parse(&it.destination).is_ok_and(|own| own == *place);
    let Some(position) = files.templates.iter().position(replaces) else {
        return read_source(place, layout);
    };
    let (kept, draft) = (layout.own(&format!("source.{position}")), layout.own("source"));
    if !fs::exists(&kept)? {
        fs::write(&draft, read_source(place, layout)?)?;
        fs::rename(draft, &kept)?;
    }
    fs::read_to_string(kept)
}

fn read_source(place: &Place, layout: &Layout) -> io::Result<String> {
    let file = layout.open(place.folder)?.read(&place.path)?;
    let text = io::read_to_string(file.take(gotemplate::MAX_BYTES as u64 + 1))?;
    (text.len() <= gotemplate::MAX_BYTES).then_some(text).ok_or(io::ErrorKind::FileTooLarge.into())
}
