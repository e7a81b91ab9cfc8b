//! The staged incident, explained from the page alone.

use orch_harness::Browser;

use super::{JOB_NAMES, NO_FAULTS, open_page};
use crate::incident::stage::{Incident, LAST_WORDS};

/// Clicks a link in the entry of the latest failure with this label.
#[track_caller]
fn follow_failure(page: &mut Browser, label: &str, link: &str) {
    page.mentions(".failures .badge", label);
    let entries = "[...document.querySelectorAll('.failures li')]";
    let entry =
        format!("{entries}.find((it) => it.querySelector('.badge').textContent === '{label}')");
    page.evaluate(&format!("{entry}.querySelector('{link}').click()")).unwrap();
}

pub(crate) fn explain(Incident { server, .. }: &Incident) {
    const OUTPUT: &str = ":scope > a:not(.seq)";
    let Some(mut page) = Browser::start(&server.sandbox) else { return };
    let _ui = open_page(server, &mut page, &[]);
    page.shows(".tile .badge", &["1 failed", "1 lost"]);
    page.mentions(".jobs .message", "version 2 was reverted");

    // The bad release: who submitted what, how it failed, what it printed, and who undid it.
    page.click(JOB_NAMES, "shop");
    page.mentions(".callout", "Version 2 failed, and was reverted");
    page.mentions(".lane .failure", "rollout failed");
    follow_failure(&mut page, "rollout failed", ".seq");
    page.mentions("#event .causes", "exited with code 3");
    page.mentions("#event .effects", "submitted version 3 of shop");
    follow_failure(&mut page, "exit 3", OUTPUT);
    page.mentions(".output", LAST_WORDS);
    page.mentions(".measures", "exit code 3");
    page.click(".tabs a", "versions");
    page.shows(".versions .actor", &["orch:lifecycle", "token:ci", "user:root"]);
    page.mentions(".diff ins", "exit 3");

    // The host that was lost meanwhile, and what it ran until then.
    page.click(".tabs a", "timeline");
    follow_failure(&mut page, "host lost", ".seq");
    page.mentions("#event .itself", "was lost on b");
    page.mentions("#event .causes", "host b was lost");
    page.evaluate("[...document.querySelectorAll('#event .causes .seq')].at(-1).click()").unwrap();
    page.mentions("#event .itself", "host_lost");
    page.mentions("#event .effects", "was placed on a");
    page.click("#event a", "Go to this moment");
    page.mentions(".callout", "Version 2 is rolling out");
    page.click("#top nav a", "hosts2");
    page.click(".hosts a", "b");
    page.mentions(".callout", "was last heard at");
    page.mentions(".work td", "shop");
    page.click("#history a", "Go live");
    page.mentions(".note", "Nothing runs here");

    page.click("#top a", "orch");
    page.click(JOB_NAMES, "report");
    page.shows(".lane .failure", &["out of memory"]);
    follow_failure(&mut page, "out of memory", OUTPUT);
    page.mentions(".output", "loading the whole year");
    page.mentions(".measures", "at its peak");

    page.click("h1 a", "Jobs");
    page.click(JOB_NAMES, "crunch");
    page.shows(".lane .failure", &["preempted"]);
    follow_failure(&mut page, "preempted", ".seq");
    page.mentions("#event .causes", "token:ci submitted version 1 of urgent");
    page.mentions(".callout", "hosts fit");
    assert_eq!(page.faults(), NO_FAULTS);
}
