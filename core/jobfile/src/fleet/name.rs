//! A unit's name, and the specifiers that stand for its parts.

use orch_core::{Hash, spec::Unit};

use super::syntax::{self, UnitFile};
use crate::problem::{Fault, Position, quoted};

const KINDS: [&str; 4] = ["service", "timer", "socket", "path"];
const OTHER_KINDS: [&str; 7] = ["mount", "automount", "device", "swap", "target", "slice", "scope"];

/// Such as `web@1.service`.
#[derive(Clone)]
pub(super) struct UnitName(pub(super) String);

/// The file of the template of which `name` is an instance: `web@.service` for `web@1.service`.
pub fn unit_template(name: &str) -> Option<String> {
    let name = UnitName(name.into());
    let is_instance = Unit::fault_in_name(&name.0).is_none() && !name.instance().is_empty();
    is_instance.then(|| format!("{}@.{}", name.prefix(), name.kind()))
}

impl UnitName {
    /// The file's own name if a unit can have it, and otherwise the nearest one, with a warning.
    pub(super) fn of(
        path: &str,
        file: &UnitFile,
        warnings: &mut Vec<Fault>,
    ) -> Result<Self, Fault> {
        let written = path.rsplit('/').next().unwrap_or(path);
        let has = |kind: &&str| file.sections.iter().any(|(it, _)| it.eq_ignore_ascii_case(kind));
        if let Some(kind) =
            OTHER_KINDS.into_iter().find(|it| has(it) || written.ends_with(&format!(".{it}")))
        {
            let fault = Fault::new(Position::START, format!("a `.{kind}` unit is not supported"));
            return Err(fault.suggest("install it on the hosts, or do its work in a service"));
        }
        if Unit::fault_in_name(written).is_none() {
            return Ok(UnitName(written.into()));
        }
        let kind = KINDS.into_iter().find(has).unwrap_or("service");
        let before_ending = written.rsplit_once(&format!(".{kind}")).or(written.rsplit_once('.'));
        let stem = before_ending.map_or(written, |(stem, _)| stem);
        let mut name = format!("{}.{kind}", stem.replace(' ', "-"));
        if Unit::fault_in_name(&name).is_some() {
            // Two different units must not take each other's place.
            name = format!("unit-{:.8}.{kind}", Hash::of(file.text().as_bytes()));
        }
        let message = format!("{} is not a unit's name, so this is {name}", quoted(written));
        warnings.push(Fault::new(Position::START, message).suggest("choose one with --unit-name"));
        Ok(UnitName(name))
    }

    pub(super) fn stem(&self) -> &str {
        self.0.rsplit_once('.').map_or(&self.0, |(stem, _)| stem)
    }

    pub(super) fn kind(&self) -> &str {
        self.0.rsplit_once('.').map_or("", |(_, kind)| kind)
    }

    fn prefix(&self) -> &str {
        self.stem().split_once('@').map_or(self.stem(), |(prefix, _)| prefix)
    }

    fn instance(&self) -> &str {
        self.stem().split_once('@').map_or("", |(_, instance)| instance)
    }

    pub(super) fn is_bare_template(&self) -> bool {
        self.stem().contains('@') && self.instance().is_empty()
    }

    /// Replaces the specifiers that the name decides, and those that `other` knows. Fails with the
    /// first that is neither.
    pub(super) fn expand(
        &self,
        text: &str,
        other: fn(char) -> Option<&'static str>,
    ) -> Result<String, char> {
        let unescaped =
            |part: &str| syntax::words(&part.replace('-', "/")).unwrap_or_default().concat();
        let (mut expanded, mut chars) = (String::new(), text.chars());
        while let Some(c) = chars.next() {
            if c != '%' {
                expanded.push(c);
                continue;
            }
            match chars.next().unwrap_or('%') {
                '%' => expanded.push('%'),
                'n' => expanded += &self.0,
                'N' => expanded += self.stem(),
                'p' => expanded += self.prefix(),
                'P' => expanded += &unescaped(self.prefix()),
                'i' => expanded += self.instance(),
                'I' => expanded += &unescaped(self.instance()),
                letter if letter.is_ascii_alphanumeric() => {
                    expanded += other(letter).ok_or(letter)?
                }
                sign => expanded.extend(['%', sign]),
            }
        }
        Ok(expanded)
    }
}
