//! The query box.

use orch_harness::{Browser, Machine};

use super::{NO_FAULTS, open_page};

#[test]
fn each_example_runs_and_a_result_stays_text() {
    let machine = Machine::up();
    let Some(mut page) = Browser::start(&machine.sandbox) else { return };
    machine.run(&["run", "--name", "broken", "--", "false"]).exits(1);
    let _ui = open_page(&machine, &mut page, &[]);
    page.click("#top nav a", "SQL");
    for (example, heading) in [
        ("Latest failures", "exit_code"),
        ("Waits by queue", "mean_wait"),
        ("Peak memory", "peak_mib"),
        ("Failures by host", "failed"),
        ("Who submitted what", "submitted"),
        ("Tables and columns", "table_name"),
    ] {
        page.click("[data-example]", example);
        page.mentions(".results th", heading);
    }
    page.enter(".query textarea", "SELECT '<b>' || job || '</b>', NULL FROM jobs");
    page.click(".query .primary", "Run");
    page.shows(".results td", &["<b>broken</b>", "null"]);
    page.shows(".outcome", &["1 row"]);
    assert_eq!(page.faults(), NO_FAULTS);

    page.enter(".query textarea", "SELECT nothing_at_all FROM jobs");
    page.click(".query .primary", "Run");
    page.mentions(".refusal", "no such column: nothing_at_all");
}
