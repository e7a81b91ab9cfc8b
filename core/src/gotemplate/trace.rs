//! Follows which bytes of a value the template's author wrote, and which were put in.

use std::rc::Rc;

use super::{
    Dialect,
    functions::{
        self, Function, Kind,
        printf::{self, Printed},
    },
    value::{Value, text},
};

/// Who decides what a value holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    #[default]
    Author,
    /// A secret or a part of one, with nothing added.
    Secret,
    /// The task's environment, which holds a dispatch's values, or a service, or a mixture.
    Other,
}

#[derive(Clone, Debug)]
pub(super) enum Span {
    /// By the author. Only this can be syntax.
    Written(String),
    Value(String, Origin),
    /// Text that the author had turned into a JSON string.
    Json {
        quoted: String,
        plain: String,
    },
    /// What the author replaced a part of a value with, if it has a backslash.
    Escape(String),
}

impl Span {
    pub(super) fn text(&self) -> &str {
        match self {
            Span::Written(text) | Span::Value(text, _) | Span::Escape(text) => text,
            Span::Json { quoted, .. } => quoted,
        }
    }

    fn json(quoted: &str) -> Option<Span> {
        Some(Span::Json { plain: serde_json::from_str(quoted).ok()?, quoted: quoted.into() })
    }
}

#[derive(Clone, Default)]
pub(super) struct Trace {
    origin: Origin,
    /// It stands in quotes right where it is used.
    is_literal: bool,
    /// None for a value that is all of one piece.
    spans: Option<Rc<[Span]>>,
}

impl Trace {
    pub(super) fn literal() -> Trace {
        Trace { is_literal: true, ..Trace::default() }
    }

    fn from(origin: Origin) -> Trace {
        Trace { origin, ..Trace::default() }
    }

    /// Of a field or an item of the value.
    pub(super) fn part(&self) -> Trace {
        Trace::from(self.origin)
    }

    /// Of the value, once a variable or a choice has passed it on.
    pub(super) fn passed_on(&self) -> Trace {
        Trace { is_literal: false, ..self.clone() }
    }

    pub(super) fn weight(&self) -> usize {
        self.spans.as_ref().map_or(0, |spans| spans.len() * size_of::<Span>())
    }

    pub(super) fn spans(&self, value: &Value) -> Vec<Span> {
        match &self.spans {
            Some(spans) => spans.to_vec(),
            None if self.is_literal => vec![Span::Written(text(value))],
            None => vec![Span::Value(text(value), self.origin)],
        }
    }

    pub(super) fn of_call(
        function: &Function,
        values: &[Value],
        traces: &[Trace],
        result: &Value,
    ) -> Trace {
        let name = function.name;
        match function.kind {
            _ if name == "keyOrDefault" => {
                return Trace::from(traces[1].origin.max(Origin::Secret));
            }
            Kind::Outside => return Trace::from(Origin::Other),
            Kind::Pure | Kind::OnText => {}
            _ => return Trace::from(Origin::Secret),
        }
        let Some(last) = traces.len().checked_sub(1) else { return Trace::from(Origin::Other) };
        let origin = match name {
            "and" | "or" => return traces[last].passed_on(),
            "default" | "sprig_default" => {
                return traces[if *result == values[last] { last } else { 0 }].passed_on();
            }
            "index" => return traces[0].part(),
            _ if traces.iter().all(|it| it.origin == Origin::Author) => Origin::Author,
            "print" | "println" | "printf" => Origin::Other,
            _ if traces[..last].iter().all(|it| it.origin == Origin::Author) => traces[last].origin,
            _ => Origin::Other,
        };
        let Value::Text(result) = result else { return Trace::from(origin) };
        let spans = spans_of_call(name, values, traces, result);
        // A function that is followed wrongly must cost no byte of its result.
        let adds_up =
            |spans: &Vec<Span>| spans.iter().map(Span::text).collect::<String>() == **result;
        Trace { origin, is_literal: false, spans: spans.filter(adds_up).map(Into::into) }
    }
}

fn spans_of_call(
    name: &str,
    values: &[Value],
    traces: &[Trace],
    result: &str,
) -> Option<Vec<Span>> {
    let (subject, trace) = (values.last()?, traces.last()?);
    let each = || traces.iter().zip(values).map(|(trace, value)| trace.spans(value));
    match name {
        _ if name.contains("JSON") || name.contains("Json") => {
            Some(vec![Span::json(result).filter(|_| name.contains("to"))?])
        }
        "sprig_quote" => Some(vec![Span::Json { quoted: result.into(), plain: text(subject) }])
            .filter(|_| values.len() == 1),
        "sprig_squote" => {
            let quote = || vec![Span::Written("'".into())];
            Some([quote(), trace.passed_on().spans(subject), quote()].concat())
        }
        "print" => Some(each().flatten().collect()),
        "println" => {
            let mut spans = each().collect::<Vec<_>>().join(&Span::Written(" ".into()));
            spans.push(Span::Written("\n".into()));
            Some(spans)
        }
        "printf" if traces[0].origin == Origin::Author => of_printf(values, traces),
        _ if text(subject) == result => Some(trace.spans.as_ref()?.to_vec()),
        _ if matches!(trace.spans.as_deref(), Some([Span::Json { .. }])) => {
            Some(vec![Span::json(result)?])
        }
        "replaceAll" | "regexReplaceAll" if traces[1].origin == Origin::Author => {
            escaped(name, values, trace)
        }
        _ => None,
    }
}

fn of_printf(values: &[Value], traces: &[Trace]) -> Option<Vec<Span>> {
    let mut spans = Vec::new();
    let printed = printf::pieces(&text(&values[0]), &values[1..], Dialect::Native, |piece| {
        match piece {
            Printed::Format(written) => spans.push(Span::Written(written.into())),
            Printed::Argument(at, verb, printed) => match verb {
                'q' if printed.starts_with('"') && printed.ends_with('"') => {
                    spans.push(Span::Json { quoted: printed.into(), plain: text(&values[at + 1]) });
                }
                _ if text(&values[at + 1]) == printed => {
                    spans.extend(traces[at + 1].passed_on().spans(&values[at + 1]));
                }
                _ => spans.push(Span::Value(printed.into(), Origin::Other)),
            },
        }
        Ok(())
    });
    printed.ok().map(|()| spans)
}

/// Authors escape by hand, as in `"{{ .cert | replaceAll "\n" "\\n" }}"`.
fn escaped(name: &str, values: &[Value], subject: &Trace) -> Option<Vec<Span>> {
    let (pattern, replacement) = (text(&values[0]), text(&values[1]));
    let replacement = match replacement.as_str() {
        "'\"'\"'" if pattern == "'" => Span::Written(replacement),
        _ if replacement.contains('\\') => Span::Escape(replacement),
        _ => return None,
    };
    let regex =
        (name != "replaceAll").then(|| functions::text::regex(&values[0])).transpose().ok()?;
    let mut spans = Vec::new();
    for span in subject.passed_on().spans(&values[2]) {
        let Span::Value(whole, _) = &span else {
            spans.push(span);
            continue;
        };
        let parts: Vec<&str> = match &regex {
            Some(regex) => regex.split(whole).collect(),
            None => whole.split(&pattern).collect(),
        };
        for (position, part) in parts.into_iter().enumerate() {
            spans.extend((position > 0).then(|| replacement.clone()));
            spans.push(Span::Value(part.into(), Origin::Other));
        }
    }
    Some(spans)
}
