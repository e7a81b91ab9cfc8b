//! Where the credentials are in a text. Each search takes one pass.

use std::ops::Range;

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// A user name this long, without a password, is a token.
const MIN_TOKEN_AS_USER: usize = 20;
pub(super) const CURL_LOGIN_OPTIONS: [&str; 2] = ["-u", "--user"];
/// How far a search goes that nothing else would end.
const MAX_LOGIN_BYTES: usize = 512;

/// Whether a variable, header or option of this name holds a credential.
pub(super) fn names_a_credential(name: &str) -> bool {
    const ANYWHERE: [&str; 7] =
        ["password", "passwd", "passphrase", "secret", "credential", "authorization", "cookie"];
    let words = words(name);
    let is_a_path = words.last().is_some_and(|it| ["file", "path", "dir"].contains(&it.as_str()));
    let says_so = |word: &String| {
        ANYWHERE.iter().any(|it| word.contains(it))
            || ["token", "key", "keys"].iter().any(|it| word.ends_with(it))
            || (words.len() > 1 && ["pass", "pwd"].contains(&word.as_str()))
    };
    !is_a_path && words.iter().any(says_so)
}

/// `dbPassword_2` has `db` and `password`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip(" ".chars().chain(name.chars())) {
        spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(|letter: char| !letter.is_ascii_alphabetic());
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// With `by_line`, a value that is assigned at the start of a line goes on to the line's end.
pub(super) fn in_text(text: &str, by_line: bool) -> Vec<Range<usize>> {
    let mut found: Vec<_> = in_urls(text).collect();
    found.extend(in_data_sources(text));
    found.extend(after_names(text));
    found.extend(curl_logins(text));
    found.extend(assigned(text, by_line));
    found.extend(authorizations(text));
    // What a shell or a template fills in is not here.
    found.retain(|it| !text[it.clone()].starts_with('$') && !text[it.clone()].contains("{{"));
    found
}

/// The values of the lines `NAME=value` that have one of these names.
pub(super) fn set_by_lines(text: &str, names: &[String]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    text.split_inclusive('\n').filter_map(move |line| {
        end += line.len();
        let (name, value) = line.split_once('=')?;
        let name = name.rsplit(|c| !is_in_name(c) && c != ' ').next()?.split_whitespace().last()?;
        names
            .iter()
            .any(|it| it == name)
            .then(|| end - value.len()..end - value.len() + value.trim_end().len())
    })
}

fn run_from(text: &str, start: usize, ends: impl Fn(char) -> bool) -> Range<usize> {
    start..text[start..].find(ends).map_or(text.len(), |length| start + length)
}

fn in_urls(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(at, mark)| {
        let start = at + mark.len();
        let near = &text[..text.floor_char_boundary(start + MAX_LOGIN_BYTES)];
        let ends = |c: char| c.is_whitespace() || c == '/' || QUOTES.contains(&c);
        let mut authority = &text[run_from(text, start, ends)];
        // What cannot be a port is a password with a slash or an apostrophe in it.
        let is_no_port = |(host, port): (&str, &str)| {
            !host.starts_with('[') && port.contains(|c: char| !c.is_ascii_digit())
        };
        if !authority.contains(['@', '$', '{']) && authority.split_once(':').is_some_and(is_no_port)
        {
            authority = &near[run_from(near, start, |c| c.is_whitespace() || c == '"')];
        }
        let (login, _) = authority.rsplit_once('@')?;
        match login.find(':') {
            Some(colon) => Some(start + colon + 1..start + login.len()),
            None => (login.len() >= MIN_TOKEN_AS_USER).then(|| start..start + login.len()),
        }
    })
}

/// Go's MySQL driver takes `user:password@tcp(host)`.
fn in_data_sources(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("@tcp(").filter_map(|(end, _)| {
        let near = &text[text.ceil_char_boundary(end.saturating_sub(MAX_LOGIN_BYTES))..end];
        let login = near.rsplit(|c: char| c.is_whitespace() || c == '"').next()?;
        let (_, password) = login.rsplit("://").next()?.split_once(':')?;
        Some(end - password.len()..end)
    })
}

/// Other programs take a user and a group in that form.
fn curl_logins(text: &str) -> impl Iterator<Item = Range<usize>> {
    let from = text.find("curl ").unwrap_or(text.len());
    let options = CURL_LOGIN_OPTIONS.iter().flat_map(move |it| text[from..].match_indices(it));
    options.filter_map(move |(at, option)| {
        let (before, end) = (&text[..from + at], from + at + option.len());
        let rest = text[end..].strip_prefix(' ').filter(|_| before.ends_with(' '))?;
        let quote = rest.chars().next().filter(|c| QUOTES.contains(c));
        let ends = |c| quote.map_or(ends_a_word(c), |quote| c == quote);
        let login = run_from(text, end + 1 + usize::from(quote.is_some()), ends);
        Some(login.start + text[login.clone()].find(':')? + 1..login.end)
    })
}

/// Whether this is an option such as `--db-password`, which has its value in the next word.
pub(super) fn takes_a_credential(word: &str) -> bool {
    let name = word.strip_prefix("--").filter(|it| it.chars().all(is_in_name));
    let last = name.and_then(|name| words(name).pop()).unwrap_or_default();
    name.is_some_and(|name| name != "key" && names_a_credential(name))
        && ["password", "passwd", "pass", "secret", "token", "key"].contains(&last.as_str())
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.".contains(c)
}

/// The values in `--db-password x`, `password: x`, `password = x` and `"password":"x"`.
fn after_names(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(length) = text[from..].find(is_in_name) {
        let word = run_from(text, from + length, |c| !is_in_name(c));
        let (name, before) = (&text[word.clone()], &text[..word.start]);
        from = word.end;
        if name == "key" || !names_a_credential(name) {
            continue;
        }
        let opening = before.chars().next_back().filter(|c| QUOTES.contains(c));
        let is_quoted = opening.is_some_and(|quote| text[word.end..].starts_with(quote));
        let gap = run_from(text, word.end + usize::from(is_quoted), |c| !" :=".contains(c));
        let (start, gap) = (gap.end, &text[gap]);
        let is_option = takes_a_credential(name) && gap == " " && !text[start..].starts_with('-');
        let is_field = [":", "="].contains(&gap.trim()) && (is_quoted || gap.len() > 1);
        let begins_line =
            || before.trim_end_matches(' ').chars().next_back().is_none_or(|c| c == '\n');
        let value = match text[start..].chars().next().filter(|c| QUOTES.contains(c)) {
            _ if !is_option && !is_field => continue,
            Some(quote) => run_from(text, start + 1, |c| c == quote || c == '\n'),
            None if is_option => run_from(text, start, ends_a_word),
            None if is_quoted || text[start..].starts_with(['{', '[', '|', '>']) => continue,
            None if opening.is_some() => run_from(text, start, |c| Some(c) == opening || c == '\n'),
            None if begins_line() => run_from(text, start, |c| c == '\n'),
            None => continue,
        };
        from = value.end;
        found.extend((!text[value.clone()].contains('$')).then_some(value));
    }
    found
}

fn ends_a_word(c: char) -> bool {
    c.is_whitespace() || QUOTES.contains(&c) || "&;|".contains(c)
}

/// The values in `DB_PASSWORD=x`, `--api-key=x` and `?token=x`.
fn assigned(text: &str, by_line: bool) -> Vec<Range<usize>> {
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(length) = text[from..].find('=') {
        let (before, start) = (&text[..from + length], from + length + 1);
        let lead = before.trim_end_matches(is_in_name);
        let name = &before[lead.len()..];
        from = start;
        // A bare `key` is nearly always a key to sort or look up by.
        if name.trim_start_matches('-') == "key" || !names_a_credential(name) {
            continue;
        }
        let is_quote = |c: &char| QUOTES.contains(c);
        let own_quote = text[start..].chars().next().filter(is_quote);
        let is_whole_line = by_line && (lead.is_empty() || lead.ends_with('\n'));
        let value = match own_quote.or(lead.chars().next_back().filter(is_quote)) {
            Some(quote) => run_from(text, start + usize::from(own_quote.is_some()), |c| {
                c == quote || c == '\n'
            }),
            None if is_whole_line => run_from(text, start, |c| c == '\n'),
            None => run_from(text, start, ends_a_word),
        };
        from = value.end;
        found.push(value);
    }
    found
}

fn authorizations(text: &str) -> Vec<Range<usize>> {
    const HEADER: &str = "authorization:";
    let (lower, mut found, mut from) = (text.to_ascii_lowercase(), Vec::new(), 0);
    while let Some(length) = lower[from..].find(HEADER) {
        let start = run_from(text, from + length + HEADER.len(), |c| c != ' ').end;
        let value = run_from(text, start, |c| c == '\n' || QUOTES.contains(&c));
        from = value.end;
        found.extend((!text[value.clone()].contains('$')).then_some(value));
    }
    found
}
