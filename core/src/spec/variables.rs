//! The `${...}` names that orch replaces in a task's command and environment.
//!
//! Only a dotted name under one of orch's own prefixes is a variable. `$X`, `${X}`, `${a.b}` and
//! `$$` belong to the task, and reach it as written.

/// Stands for `$`, where one would otherwise start a variable or hide the next.
pub const DOLLAR: &str = "${text.dollar}";
/// As in `${label.rack:-none}`, for a host whose label or attribute is missing or empty.
const BEFORE_FALLBACK: &str = ":-";

const PREFIXES: &[&str] = &[
    "attempt", "attr", "label", "meta", "port", "secret", "job", "group", "instance", "host",
    "task", "env",
];

/// The variables that every task has, beside one `port.LABEL` for each port.
pub(crate) const FIXED: &[&str] = &[
    "job.name",
    "job.namespace",
    "job.parent",
    "group.name",
    "group.count",
    "instance.index",
    "instance.number",
    "instance.address",
    "host.name",
    "task.name",
    "task.dir",
    "task.secrets_dir",
    "instance.dir",
    "host.address",
    "attempt.id",
    "attempt.uuid",
    "attempt.short_uuid",
];

/// Replaces each variable with `value_of` its name. One without a value stays as written.
pub fn expand(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let (mut expanded, mut done) = (String::with_capacity(text.len()), 0);
    for place in places_in(text) {
        let value = match parts(&text[place.clone()]) {
            None => Some("$".to_owned()),
            Some((name, None)) => value_of(name),
            Some((name, Some(text))) => {
                Some(value_of(name).filter(|it| !it.is_empty()).unwrap_or_else(|| text.into()))
            }
        };
        if let Some(value) = value {
            expanded.extend([&text[done..place.start], &value]);
            done = place.end;
        }
    }
    expanded + &text[done..]
}

/// Where each variable is, from its `$` to its `}`.
pub fn places_in(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + text[from..].find('$')?;
            if let Some(name) = variable_at(&text[start..]) {
                from = start + name.len() + "${}".len();
                return Some(start..from);
            }
            from = start + if text[start..].starts_with("$$") { 2 } else { 1 };
        }
    })
}

/// The names of the variables in `text`.
pub fn used_in(text: &str) -> Vec<String> {
    places_in(text).filter_map(|place| Some(parts(&text[place])?.0.into())).collect()
}

/// A variable's name and its fallback. None for [`DOLLAR`].
fn parts(written: &str) -> Option<(&str, Option<&str>)> {
    let inside = &written["${".len()..written.len() - "}".len()];
    let split = inside.split_once(BEFORE_FALLBACK).filter(|(name, _)| is_of_host(name));
    (written != DOLLAR).then(|| split.map_or((inside, None), |(name, text)| (name, Some(text))))
}

fn is_of_host(name: &str) -> bool {
    name.starts_with("label.") || name.starts_with("attr.")
}

/// What expands to exactly this text.
pub fn literal(text: &str) -> String {
    let mut written = String::with_capacity(text.len());
    push_literal(&mut written, text);
    written
}

/// Adds what expands to exactly `text`.
pub fn push_literal(written: &mut String, text: &str) {
    for (at, c) in text.char_indices() {
        // After an odd number of dollars, the next one starts nothing.
        match variable_at(&text[at..]).is_some() && !ends_in_lone_dollar(written) {
            true => written.push_str(DOLLAR),
            false => written.push(c),
        }
    }
}

/// Adds a text that has variables, so that a dollar before it does not hide the first.
pub fn push_with_variables(written: &mut String, text: &str) {
    if text.starts_with('$') && ends_in_lone_dollar(written) {
        written.pop();
        written.push_str(DOLLAR);
    }
    written.push_str(text);
}

fn ends_in_lone_dollar(written: &str) -> bool {
    (written.len() - written.trim_end_matches('$').len()) % 2 == 1
}

/// `http-admin` gives `ORCH_PORT_HTTP_ADMIN`.
pub fn port_env_name(label: &str) -> String {
    env_name("ORCH_PORT_", label)
}

/// `http` gives `ORCH_HOST_PORT_HTTP`.
pub fn host_port_env_name(label: &str) -> String {
    env_name("ORCH_HOST_PORT_", label)
}

/// `nvidia.com/gpu` gives `ORCH_DEVICE_NVIDIA_COM_GPU`.
pub fn device_env_name(kind: &str) -> String {
    env_name("ORCH_DEVICE_", kind)
}

/// `batch-size` gives `ORCH_META_BATCH_SIZE`.
pub fn meta_env_name(key: &str) -> String {
    env_name("ORCH_META_", key)
}

/// `learning rate` gives `ORCH_ITEM_LEARNING_RATE`.
pub fn item_env_name(column: &str) -> String {
    env_name("ORCH_ITEM_", column)
}

/// `gang` gives `ORCH_LEADER_PORT_GANG`.
pub fn leader_port_env_name(label: &str) -> String {
    env_name("ORCH_LEADER_PORT_", label)
}

/// `gang` gives `ORCH_PEER_PORTS_GANG`.
pub fn peer_ports_env_name(label: &str) -> String {
    env_name("ORCH_PEER_PORTS_", label)
}

fn env_name(prefix: &str, label: &str) -> String {
    let spelled = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    prefix.chars().chain(label.chars().map(spelled)).collect()
}

fn variable_at(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("${")?;
    // Stopping at the next `$` keeps a text of many unclosed `${` linear.
    let mut end = inside.find(['}', '$'])?;
    // A fallback can be one `${...}`, which is taken as it is written.
    let has_fallback = is_of_host(inside) && inside[..end].ends_with(BEFORE_FALLBACK);
    if has_fallback && inside[end..].starts_with("${") {
        end += 1 + inside[end + 1..].find(['}', '$'])?;
        end += usize::from(inside[end..].starts_with('}'));
    }
    let name = &inside[..end];
    let (prefix, _) = name.split_once('.')?;
    let is_known = PREFIXES.contains(&prefix) || text.starts_with(DOLLAR);
    (inside[end..].starts_with('}') && is_known).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_orchs_own_names_are_replaced() {
        let text = "$X ${X} $$ ${a.b} $${port.http} ${port.http}/${Y:-${port.http}} ${port.http";
        assert_eq!(
            expand(text, |name| (name == "port.http").then(|| "80".into())),
            "$X ${X} $$ ${a.b} $${port.http} 80/${Y:-80} ${port.http"
        );
        assert_eq!(used_in(text), ["port.http", "port.http"]);
    }

    #[test]
    fn a_fallback_stands_for_what_the_host_lacks() {
        let text = "${label.a:-x} ${label.b:-x} [${attr.c:-}] ${label.b:-${meta.b}} ${env.B:-x}";
        let expanded = expand(text, |name| (name == "label.a").then(|| "1".into()));
        assert_eq!(expanded, "1 x [] ${meta.b} ${env.B:-x}");
        assert_eq!(used_in(text), ["label.a", "label.b", "attr.c", "label.b", "env.B:-x"]);
    }

    #[test]
    fn any_text_can_stand_before_a_variable() {
        for text in ["", "$", "$$", "$$$", "${job.name}", "$${job.name}", "$$${job.name}$", DOLLAR]
        {
            let mut written = literal(text);
            push_with_variables(&mut written, "${port.http}");
            assert_eq!(expand(&written, |_| Some("80".into())), format!("{text}80"));
        }
    }
}
