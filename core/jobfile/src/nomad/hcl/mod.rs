//! HCL as Nomad reads it, up to the point where every value is known and no block is `dynamic`.

mod block;
mod calls;
mod cidr;
mod crypto;
mod cursor;
mod dates;
mod evaluate;
mod fileset;
mod formats;
mod functions;
mod parse;
mod strings;
mod syntax;
mod types;
pub(super) mod value;
mod variables;

pub(super) use block::{Block, Field};
pub use calls::function_names;
use cursor::Cursor;
use evaluate::{At, Evaluator, Outcome};
pub(super) use formats::{from_node, in_query};
pub(super) use functions::clean_path;
use serde_json::json;
use syntax::Body;

use crate::{
    Options,
    problem::{Fault, Faults, Position, quoted},
};

const TOP_BLOCKS: [&str; 4] = ["job", "variable", "variables", "locals"];
/// What a block or field counts for, as work.
const ITEM_BYTES: usize = 256;

/// Whether it starts with one of a job file's blocks.
pub(super) fn is_job_file(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    let first = cursor.name().unwrap_or_default();
    let goes_on = cursor.peek().starts_with(|c: char| c.is_alphabetic() || "\"{'“".contains(c));
    TOP_BLOCKS.contains(&first) && goes_on
}

/// The file's `job` blocks.
pub(super) fn jobs(
    text: &str,
    options: &Options,
    faults: &mut Faults,
    warnings: &mut Vec<Fault>,
) -> Result<Vec<Block>, Fault> {
    let file = parse::file(text)?;
    let others = file.blocks.iter().filter(|it| !TOP_BLOCKS.contains(&&*it.kind));
    let fields = file.attributes.iter().map(|it| (it.at, &it.name));
    for (at, name) in others.map(|it| (it.at, &it.kind)).chain(fields) {
        let fault = Fault::new(at, format!("{} cannot stand outside a job", quoted(name)));
        faults.add(fault.suggest_among(name, &TOP_BLOCKS));
    }
    let mut evaluator = Evaluator::new(options, faults, warnings);
    evaluator.declare(&file);
    let jobs = file.blocks.iter().filter(|block| block.kind == "job").map(|job| {
        evaluator.seed += &job.labels.concat();
        evaluator.block("job", job.labels.clone(), &job.body, job.at)
    });
    Ok(jobs.collect())
}

/// A file that is all one block, as a volume's is.
pub(super) fn body(kind: &str, text: &str, faults: &mut Faults) -> Result<Block, Fault> {
    let (file, options, mut warnings) = (parse::file(text)?, Options::default(), Vec::new());
    Ok(Evaluator::new(&options, faults, &mut warnings).block(
        kind,
        Vec::new(),
        &file,
        Position::START,
    ))
}

impl Evaluator<'_> {
    fn block(&mut self, kind: &str, labels: Vec<String>, body: &Body, at: Position) -> Block {
        let mut block = Block::new(at, kind, labels);
        let names: usize = block.labels.iter().map(String::len).sum();
        if self.spend(ITEM_BYTES + kind.len() + names, at).is_err() {
            return block;
        }
        for syntax::Attribute { at, name, value } in &body.attributes {
            let outcome = self.spend(ITEM_BYTES + name.len(), *at).and_then(|()| self.value(value));
            let value = self.report(outcome);
            value.iter().for_each(|value| self.mind_digits(value, *at));
            if value.as_ref().is_none_or(|value| !value.is_null()) {
                block.fields.push(Field { at: *at, name: name.clone(), value });
            }
        }
        for inner in &body.blocks {
            if inner.kind == "dynamic" {
                let outcome = self.dynamic(inner);
                block.blocks.extend(self.report(outcome).unwrap_or_default());
            } else {
                block.blocks.push(self.block(
                    &inner.kind,
                    inner.labels.clone(),
                    &inner.body,
                    inner.at,
                ));
            }
        }
        block
    }

    fn dynamic(&mut self, block: &syntax::Block) -> Outcome<Vec<Block>> {
        let syntax::Block { at, body, .. } = block;
        let is_known = |name: &str| ["for_each", "iterator", "labels"].contains(&name);
        let (kind, collection, content) = match (
            &block.labels[..],
            body.attribute("for_each"),
            &body.blocks[..],
        ) {
            ([kind], Some(collection), [content])
                if content.kind == "content"
                    && body.attributes.iter().all(|it| is_known(&it.name)) =>
            {
                (kind, collection, content)
            }
            _ => {
                let parts = "a label, `for_each`, one `content` block, and if need be `iterator` and `labels`";
                return Err(format!("a dynamic block has {parts}")).at(*at);
            }
        };
        let iterator = body.attribute("iterator").map_or(Some(kind.as_str()), |it| it.word());
        let iterator = iterator.ok_or("`iterator` is a name without quotes".to_owned()).at(*at)?;
        let mut blocks = Vec::new();
        for (key, item) in self.entries(collection)? {
            self.spend(ITEM_BYTES + iterator.len(), *at)?;
            self.scope.push((iterator.into(), json!({"key": key, "value": item})));
            let labels =
                body.attribute("labels").map(|it| value::texts(&self.value(it)?).at(it.at));
            let made = labels
                .transpose()
                .map(|it| self.block(kind, it.unwrap_or_default(), &content.body, *at));
            self.scope.pop();
            blocks.push(made?);
        }
        Ok(blocks)
    }
}
