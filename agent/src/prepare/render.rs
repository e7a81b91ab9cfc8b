//! What a task's secrets and templates come to, given what is known.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
};

use bytes::Bytes;
use orch_core::{
    Hash, Millis, Name,
    spec::{Folder, OnChange, Place, Template, variables},
    template::{self, Halt, Parsed},
};

use super::{known::Reader, layout::Layout};
use crate::reconciler::{Recipe, Variables};

/// The task's secrets, or one template: what changes as one, and has one answer to a change.
pub(super) struct Part {
    pub(super) hash: Hash,
    pub(super) files: Vec<(Place, Bytes, u32)>,
    pub(super) env: Vec<(String, String)>,
    pub(super) holds_secrets: bool,
    pub(super) on_change: OnChange,
    pub(super) splay: Millis,
}

impl Part {
    pub(super) fn write(&self, layout: &Layout) -> Result<(), String> {
        self.files.iter().try_for_each(|(place, content, mode)| layout.write(place, content, *mode))
    }
}

/// The secrets come first, then the templates in their order.
pub(super) fn parts(
    recipe: &Recipe,
    layout: &Layout,
    reader: &mut Reader,
) -> Result<Vec<Part>, Halt> {
    let (secrets, variables) = secrets(recipe, layout, reader)?;
    reader.env = recipe.launch(&variables).env;
    let mut parts = vec![secrets];
    for template in &recipe.task().files.templates {
        let part = rendered(template, layout, reader).map_err(|halt| match halt {
            Halt::Failed(why) => Halt::Failed(format!("template {}: {why}", template.destination)),
            waiting => waiting,
        })?;
        reader.env.extend(part.env.iter().cloned());
        parts.push(part);
    }
    // A template can pass a secret on through the environment.
    let env_has_secrets = variables.has_secrets()
        || parts.iter().any(|part| part.holds_secrets && !part.env.is_empty());
    parts.iter_mut().for_each(|part| part.holds_secrets |= env_has_secrets);
    Ok(parts)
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
    let in_env: BTreeSet<Name> =
        used.filter_map(|name| Name::new(name.strip_prefix("secret.")?).ok()).collect();
    let mut values =
        reader.secrets(in_env.iter().chain(files.secrets.values()).cloned().collect())?;
    if let Some(name) = in_env.iter().find(|name| as_text(&values[*name]).is_none()) {
        return Err(Halt::Failed(format!("secret {name} is not text; give it as a file")));
    }
    let file = |(path, name): (&String, &Name)| {
        let place = Place { folder: Folder::Secrets, ..Place::parse(path).map_err(Halt::Failed)? };
        Ok((place, values[name].clone(), layout.secret_mode()))
    };
    let hashes: Vec<u8> = values.values().flat_map(|value| Hash::of(value).0).collect();
    let part = Part {
        hash: Hash::of(&hashes),
        files: files.secrets.iter().map(file).collect::<Result<_, Halt>>()?,
        env: Vec::new(),
        holds_secrets: true,
        on_change: files.on_secret_change.clone(),
        splay: Millis(0),
    };
    values.retain(|name, _| in_env.contains(name));
    Ok((part, variables_with(recipe, &values)))
}

fn rendered(template: &Template, layout: &Layout, reader: &mut Reader) -> Result<Part, Halt> {
    let place = |written: &str| Place::parse(written).map_err(Halt::Failed);
    let source = match &template.source {
        None => template.text.clone(),
        Some(source) => read_source(&place(source)?, layout)
            .map_err(|error| Halt::Failed(format!("cannot read {source}: {error}")))?,
    };
    let reads_before = reader.secret_reads;
    let text = Parsed::new(&source, template.delimiters()).map_err(Halt::Failed)?.render(reader)?;
    let env = if template.env { env_lines(&text).map_err(Halt::Failed)? } else { Vec::new() };
    let mode = template.permissions.unwrap_or(0o644);
    Ok(Part {
        hash: Hash::of(text.as_bytes()),
        files: vec![(place(&template.destination)?, text.into(), mode)],
        env,
        holds_secrets: reader.secret_reads > reads_before,
        on_change: template.on_change.clone(),
        splay: template.splay_ms,
    })
}

fn read_source(place: &Place, layout: &Layout) -> io::Result<String> {
    let file = layout.open(place.folder)?.read(&place.path)?;
    let text = io::read_to_string(file.take(template::MAX_BYTES as u64 + 1))?;
    (text.len() <= template::MAX_BYTES).then_some(text).ok_or(io::ErrorKind::FileTooLarge.into())
}

/// A value is bare, in single quotes, or a JSON string. An error never shows one.
fn env_lines(text: &str) -> Result<Vec<(String, String)>, String> {
    let pair = |line: &str| {
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        let (name, value) = (name.trim(), value.trim());
        let value = match value.chars().next() {
            Some('"') => serde_json::Deserializer::from_str(value).into_iter().next()?.ok()?,
            Some('\'') => value[1..].split_once('\'')?.0.to_owned(),
            _ => value.split(" #").next()?.trim_end().to_owned(),
        };
        let is_name = !name.is_empty() && !name.contains([' ', '\t', '\0']);
        (is_name && !value.contains('\0')).then(|| (name.to_owned(), value))
    };
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let wrong = |number| format!("line {number} of the result is not NAME=value");
    lines.map(|(number, line)| pair(line).ok_or_else(|| wrong(number))).collect()
}

#[cfg(test)]
mod tests {
    use super::env_lines;

    #[test]
    fn lines_become_variables_and_a_bad_one_is_named_by_its_number() {
        let text = "# note\n\n A = a=b #why\nexport B=\"x\\n\\\"\" # c\nC='$y #z'\nD=\n";
        let expected = [("A", "a=b"), ("B", "x\n\""), ("C", "$y #z"), ("D", "")];
        assert_eq!(env_lines(text).unwrap(), expected.map(|(a, b)| (a.into(), b.into())));
        for bad in ["hunter2", "=x", "A=\"open", "A B=c"] {
            let error = env_lines(&format!("A=1\n{bad}")).unwrap_err();
            assert_eq!(error, "line 2 of the result is not NAME=value");
        }
    }
}
