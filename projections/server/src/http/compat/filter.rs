//! The `filter` expressions of Nomad's and Consul's lists, such as `Meta.team == "ops"`.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 32;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"^(?s)("(\\.|[^"\\])*"|`[^`]*`|==|!=|[()\[\]{},]|[^\s"`=!()\[\]{},]+)"#;
    Regex::new(pattern).expect("it is fixed")
});

pub(crate) struct Filter(Expression);

enum Expression {
    Any(Vec<Expression>),
    All(Vec<Expression>),
    Not(Box<Expression>),
    Test(Vec<String>, Test),
}

enum Test {
    Equals(String),
    Contains(String),
    Matches(Regex),
    IsEmpty,
    IsNil,
}

impl Filter {
    pub(crate) fn parse(text: &str) -> Result<Filter, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a filter can have at most {MAX_BYTES} bytes"));
        }
        let (mut tokens, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let token = TOKEN.find(rest).ok_or_else(|| format!("the filter fails at {rest:?}"))?;
            tokens.push(token.as_str());
            rest = rest[token.end()..].trim_start();
        }
        let mut parser = Parser(&tokens);
        let expression = parser.any(0)?;
        if parser.0.is_empty() { Ok(Filter(expression)) } else { Err(parser.expected("its end")) }
    }

    /// It fails on a field that the item lacks, so that a slip does not pass for an empty list.
    pub(crate) fn try_matches(&self, item: &Value) -> Result<bool, String> {
        self.0.holds(item)
    }
}

impl Expression {
    fn holds(&self, item: &Value) -> Result<bool, String> {
        match self {
            Expression::Any(parts) => {
                parts.iter().try_fold(false, |any, it| Ok(any || it.holds(item)?))
            }
            Expression::All(parts) => {
                parts.iter().try_fold(true, |all, it| Ok(all && it.holds(item)?))
            }
            Expression::Not(inner) => Ok(!inner.holds(item)?),
            Expression::Test(path, _) if item.get(&path[0]).is_none() => {
                Err(format!("the filter names {:?}, which is no field here", path[0]))
            }
            Expression::Test(path, test) => Ok(test.passes_at(item, path)),
        }
    }

    fn unless(self, is_negated: bool) -> Self {
        if is_negated { Expression::Not(Box::new(self)) } else { self }
    }
}

impl Test {
    /// A field of a list is that of any of its items, as in `Checks.Status`.
    fn passes_at(&self, value: &Value, path: &[String]) -> bool {
        let [step, rest @ ..] = path else { return self.passes(value) };
        match (value, step.parse::<usize>()) {
            (Value::Array(_), Ok(index)) => self.passes_at(&value[index], rest),
            (Value::Array(items), _) => items.iter().any(|it| self.passes_at(it, path)),
            _ => self.passes_at(&value[step], rest),
        }
    }

    fn passes(&self, value: &Value) -> bool {
        let equals = |value: &Value, wanted: &str| match value {
            Value::String(text) => text == wanted,
            Value::Number(number) => number.as_f64() == wanted.parse().ok(),
            Value::Bool(flag) => wanted.to_lowercase().parse() == Ok(*flag),
            _ => false,
        };
        match (self, value) {
            (Test::Equals(wanted), _) => equals(value, wanted),
            (Test::Contains(part), Value::String(text)) => text.contains(part),
            (Test::Contains(wanted), Value::Array(all)) => all.iter().any(|it| equals(it, wanted)),
            (Test::Contains(key), Value::Object(fields)) => fields.contains_key(key),
            (Test::Matches(pattern), Value::String(text)) => pattern.is_match(text),
            (Test::IsEmpty, Value::String(text)) => text.is_empty(),
            (Test::IsEmpty, Value::Array(items)) => items.is_empty(),
            (Test::IsEmpty, Value::Object(fields)) => fields.is_empty(),
            (Test::IsEmpty | Test::IsNil, Value::Null) => true,
            _ => false,
        }
    }
}

struct Parser<'a>(&'a [&'a str]);

type Parsed<T = Expression> = Result<T, String>;

impl Parser<'_> {
    fn takes(&mut self, word: &str) -> bool {
        let is_next = self.0.first() == Some(&word);
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    fn expected(&self, what: &str) -> String {
        let found = self.0.first().map_or("its end".into(), |it| format!("{it:?}"));
        format!("the filter has {found} where {what} is expected")
    }

    fn need(&mut self, word: &str) -> Parsed<()> {
        if self.takes(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn any(&mut self, depth: usize) -> Parsed {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.takes("or") {
            let mut parts = Vec::new();
            while parts.is_empty() || self.takes("and") {
                parts.push(self.one(depth)?);
            }
            alternatives.push(Expression::All(parts));
        }
        Ok(Expression::Any(alternatives))
    }

    fn one(&mut self, depth: usize) -> Parsed {
        if depth > MAX_DEPTH {
            return Err(format!("a filter can be nested {MAX_DEPTH} deep"));
        } else if self.takes("not") {
            return Ok(self.one(depth + 1)?.unless(true));
        } else if self.takes("(") {
            let inner = self.any(depth + 1)?;
            return self.need(")").map(|()| inner);
        } else if self.0.get(2) == Some(&"as") {
            return Err("orch does not support `any` and `all` in a filter".into());
        } else if let [_, "in", ..] | [_, "not", "in", ..] = self.0 {
            let (value, is_negated) = (self.value()?, self.takes("not"));
            self.need("in")?;
            return Ok(Expression::Test(self.selector()?, Test::Contains(value)).unless(is_negated));
        }
        let path = self.selector()?;
        let has_is = self.takes("is");
        let differs = !has_is && self.takes("!=");
        let is_negated = differs || self.takes("not");
        let test = match has_is {
            true if self.takes("empty") => Test::IsEmpty,
            true if self.takes("nil") => Test::IsNil,
            false if differs || (!is_negated && self.takes("==")) => Test::Equals(self.value()?),
            false if self.takes("contains") => Test::Contains(self.value()?),
            false if self.takes("matches") => {
                let pattern = Regex::new(&self.value()?);
                Test::Matches(pattern.map_err(|why| format!("the filter's pattern is bad: {why}"))?)
            }
            _ => return Err(self.expected("an operator")),
        };
        Ok(Expression::Test(path, test).unless(is_negated))
    }

    fn value(&mut self) -> Parsed<String> {
        let is_word = |it: &&&str| !it.starts_with(['(', ')', '[', ']', '{', '}', ',', '=', '!']);
        let token = self.0.first().filter(is_word).ok_or_else(|| self.expected("a value"))?;
        let value = match token.as_bytes()[0] {
            b'"' => serde_json::from_str(token).map_err(|_| self.expected("a sound string"))?,
            _ => token.trim_matches('`').to_owned(),
        };
        self.0 = &self.0[1..];
        Ok(value)
    }

    /// `Meta.team`, `Meta["team"]` or `"/Meta/team"`.
    fn selector(&mut self) -> Parsed<Vec<String>> {
        let first = self.value()?;
        let mut path: Vec<String> = match first.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|it| it.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => first.split('.').map(String::from).collect(),
        };
        while self.takes("[") {
            path.push(self.value()?);
            self.need("]")?;
            if self.0.first().is_some_and(|it| it.starts_with('.')) {
                path.extend(self.value()?.split('.').skip(1).map(String::from));
            }
        }
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_and_each_kind_of_selector_is_read() {
        let item = json!({
            "ID": "web", "Priority": 50, "Stop": false, "Periodic": null, "Tags": ["a", "b"],
            "Meta": {"pack.name": "x"}, "Groups": [{"Name": "g"}],
        });
        let holds = |text| Filter::parse(text).and_then(|filter| filter.try_matches(&item));
        for text in [
            r#"ID == "web" and Periodic is nil and Meta is not empty"#,
            r#"Meta["pack.name"]=="x" and Meta.absent != "x" and "/Groups/0/Name" == g"#,
            r#"not (Stop == true or Priority != 50) and "a" in Tags and c not in Tags"#,
            r#"ID == "x" or ID matches `^w.b$` and ID not contains "z" and Groups[0].Name == "g""#,
        ] {
            assert_eq!(holds(text), Ok(true), "{text}");
        }
        assert_eq!(holds(r#"Tags contains "c" or Periodic is not nil"#), Ok(false));
        let deep = "(".repeat(100);
        for text in ["", "ID", "ID ==", r#"Id == "web""#, "(ID == a", "ID == a b", "ID = a", &deep]
        {
            assert!(holds(text).is_err(), "{text}");
        }
    }
}
