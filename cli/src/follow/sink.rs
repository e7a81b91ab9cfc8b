//! Where one stream of a task's output goes, and in what form.

use anyhow::Result;
use orch_core::{AttemptId, Name, protocol::session::OutputStream};
use serde_json::json;

use crate::render::{Stream, escape};

/// A longer line is printed in parts, so that output without line breaks cannot fill the memory.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// Byte for byte, each stream to its own.
    Raw,
    /// Byte for byte, leaving standard output free for JSON.
    RawToStderr,
    /// Each line after `job/group/index`, and `/task` in a group of several.
    Prefixed,
    /// The same, and then its attempt.
    WithAttempt,
    /// An object for each line.
    Json,
}

#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub job: Name,
    pub group: Name,
    pub index: u32,
    pub attempt: AttemptId,
    pub task: Name,
    pub is_only_task: bool,
    pub stream: OutputStream,
}

impl Origin {
    pub(super) fn label(&self) -> String {
        let instance = format!("{}/{}/{}", self.job, self.group, self.index);
        if self.is_only_task { instance } else { format!("{instance}/{}", self.task) }
    }
}

pub(super) struct Sink {
    pub origin: Origin,
    format: Format,
    is_on_a_terminal: bool,
    unfinished_line: Vec<u8>,
}

impl Sink {
    pub(super) fn new(origin: Origin, format: Format) -> Self {
        let sink = Sink { origin, format, is_on_a_terminal: false, unfinished_line: Vec::new() };
        Sink { is_on_a_terminal: sink.target().is_terminal(), ..sink }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self.format {
            Format::Raw | Format::RawToStderr => self.target().write(bytes),
            _ => self.target().write(&self.lines(bytes)),
        }
    }

    /// Prints a line that will never get its line break.
    pub(super) fn finish_line(&mut self) -> Result<()> {
        if self.unfinished_line.is_empty() { Ok(()) } else { self.write(b"\n") }
    }

    fn target(&self) -> Stream {
        match (self.format, self.origin.stream) {
            (Format::RawToStderr, _) => Stream::Stderr,
            (Format::Json, _) | (_, OutputStream::Stdout) => Stream::Stdout,
            _ => Stream::Stderr,
        }
    }

    /// The lines that `bytes` completes, formatted.
    fn lines(&mut self, bytes: &[u8]) -> Vec<u8> {
        let Origin { group, index, attempt, task, stream, .. } = &self.origin;
        let prefix = match self.format {
            Format::WithAttempt => format!("{} {attempt} | ", escape(&self.origin.label())),
            _ => format!("{} | ", escape(&self.origin.label())),
        };
        let mut formatted = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.unfinished_line;
            line.extend_from_slice(piece);
            if line.pop_if(|last| *last == b'\n').is_none() && line.len() < MAX_LINE_BYTES {
                break;
            }
            if self.format == Format::Json {
                let line = String::from_utf8_lossy(line);
                let object = json!({
                    "group": group, "index": index, "task": task, "stream": stream, "line": line,
                    "attempt": attempt,
                });
                formatted.extend_from_slice(object.to_string().as_bytes());
            } else {
                formatted.extend_from_slice(prefix.as_bytes());
                match self.is_on_a_terminal {
                    true => formatted.extend_from_slice(plain(line).as_bytes()),
                    false => formatted.extend_from_slice(line),
                }
            }
            formatted.push(b'\n');
            line.clear();
        }
        formatted
    }
}

/// Without what could move the cursor over its prefix, and so pass for another task's line.
fn plain(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let text = anstream::adapter::strip_str(line.trim_end_matches('\r')).to_string();
    Vec::from_iter(text.split('\t').map(escape)).join("\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sink(format: Format) -> Sink {
        let [job, group, task] = ["web", "api", "main"].map(|name| name.parse().unwrap());
        let (stream, attempt) = (OutputStream::Stderr, "00000001-5".parse().unwrap());
        Sink::new(
            Origin { job, group, index: 2, attempt, task, is_only_task: false, stream },
            format,
        )
    }

    #[test]
    fn a_line_split_across_chunks_gets_one_prefix() {
        let mut sink = sink(Format::Prefixed);
        assert_eq!(sink.lines(b"one\n\ntw"), b"web/api/2/main | one\nweb/api/2/main | \n");
        assert_eq!(sink.lines(b"o\n"), b"web/api/2/main | two\n");
    }

    #[test]
    fn json_keeps_a_character_that_is_split_across_chunks() {
        let mut sink = sink(Format::Json);
        assert_eq!(sink.lines(b"\xc3"), b"");
        assert_eq!(
            String::from_utf8(sink.lines(b"\xa9\n")).unwrap(),
            "{\"group\":\"api\",\"index\":2,\"task\":\"main\",\"stream\":\"stderr\",\"line\":\"é\",\"attempt\":\"00000001-5\"}\n"
        );
    }

    #[test]
    fn a_line_on_a_terminal_cannot_overwrite_its_prefix() {
        let mut sink = Sink { is_on_a_terminal: true, ..sink(Format::Prefixed) };
        let lines = sink.lines(b"\x1b]0;title\x07\x1b[31mred\x1b[0m\ta\rb\r\n");
        assert_eq!(String::from_utf8(lines).unwrap(), "web/api/2/main | red\ta\\rb\n");
    }

    #[test]
    fn an_endless_line_is_printed_in_parts() {
        let mut sink = sink(Format::Prefixed);
        assert!(sink.lines(&vec![b'x'; MAX_LINE_BYTES]).ends_with(b"x\n"));
        assert!(sink.unfinished_line.is_empty());
    }
}
