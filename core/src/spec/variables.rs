//! The `${...}` names that orch replaces in a task's command and environment.
//!
//! Only a dotted name under one of orch's own prefixes is a variable. `$X`, `${X}`, `${a.b}` and
//! `$$` belong to the task, and reach it as written.

const PREFIXES: &[&str] = &[
    "attempt", "attr", "label", "meta", "port", "secret", "job", "group", "instance", "host",
    "task", "env",
];

/// The variables that every task has, beside one `port.LABEL` for each port.
pub(crate) const FIXED: &[&str] = &[
    "job.name",
    "job.namespace",
    "group.name",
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
];

/// Replaces each variable with `value_of` its name. One without a value stays as written.
pub fn expand(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let (mut expanded, mut done) = (String::with_capacity(text.len()), 0);
    for place in places_in(text) {
        if let Some(value) = value_of(&text[place.start + "${".len()..place.end - "}".len()]) {
            expanded.extend([&text[done..place.start], &value]);
            done = place.end;
        }
    }
    expanded + &text[done..]
}

/// Where each variable is, from its `$` to its `}`.
pub(super) fn places_in(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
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
    places_in(text).map(|it| text[it.start + "${".len()..it.end - "}".len()].into()).collect()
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

fn env_name(prefix: &str, label: &str) -> String {
    let spelled = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    prefix.chars().chain(label.chars().map(spelled)).collect()
}

fn variable_at(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("${")?;
    // Stopping at the next `$` keeps a text of many unclosed `${` linear.
    let end = inside.find(['}', '$'])?;
    let name = &inside[..end];
    let (prefix, _) = name.split_once('.')?;
    (inside[end..].starts_with('}') && PREFIXES.contains(&prefix)).then_some(name)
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
}
