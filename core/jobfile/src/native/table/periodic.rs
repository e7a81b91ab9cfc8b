//! `schedule` and `parameters`, which make a job a template.

use orch_core::spec::{CatchUp, Overlap, Parameters, PayloadRule, Schedule};
use serde_json::Value;

use crate::native::{
    kinds::*,
    record::{either, record},
};

pub(super) fn schedule() -> impl Kind<Option<Box<Schedule>>> {
    let fields = record(Box::<Schedule>::default(), |form, it| {
        let write = |list: &dyn Kind<_>, lines: &Vec<String>| match &lines[..] {
            [line] => line.as_str().into(),
            _ => list.write(lines),
        };
        let lines = around(texts(), |list, reading, node| list.read(reading, node), write, |it| it);
        form.always("cron", lines, &mut it.cron, "Cron lines");
        form.optional(
            "time_zone",
            text(),
            &mut it.time_zone,
            "Such as Europe/Berlin; UTC by default",
        );
        form.plain(
            "overlap",
            word("choice", Overlap::WORDS),
            &mut it.overlap,
            "What a tick does while an earlier run goes on",
        );
        form.plain(
            "catch_up",
            word("choice", CatchUp::WORDS),
            &mut it.catch_up,
            "Which missed ticks still run",
        );
        form.optional(
            "start_deadline",
            duration(),
            &mut it.start_deadline_ms,
            "A run that is later than this is given up",
        );
        form.plain(
            "per_dispatch",
            flag(),
            &mut it.per_dispatch,
            "Each dispatch starts a schedule of its own",
        );
        let mut enabled = !it.disabled;
        form.field("enabled", flag(), &mut enabled, true, "Whether it ticks");
        it.disabled = !enabled;
    });
    some(fields.or_only("cron"))
}

pub(super) fn parameters() -> impl Kind<Box<Parameters>> {
    record(Box::<Parameters>::default(), |form, it| {
        let keys_alone = around(
            texts(),
            |keys, reading, node| {
                Ok(keys.read(reading, node)?.into_iter().map(|key| (key, String::new())).collect())
            },
            |_, _| Value::Null,
            |it| it,
        );
        form.plain("required", set(text()), &mut it.required, "Keys that a dispatch must give");
        form.plain(
            "optional",
            either(keys_alone, text_map()),
            &mut it.optional,
            "Keys, or keys with their defaults",
        );
        form.plain(
            "payload",
            word("choice", PayloadRule::WORDS),
            &mut it.payload,
            "Whether a dispatch brings a payload",
        );
        form.optional("max_concurrent", whole(), &mut it.max_concurrent, "Runs at one time");
    })
}
