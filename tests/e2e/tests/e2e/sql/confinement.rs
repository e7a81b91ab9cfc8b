//! What a query cannot do, and cannot see.

use orch_harness::{Cli, ListeningServer, Sandbox};
use serde_json::json;

use super::{assert_events_are_those_of_the_log, rows, values};
use crate::{column, script_job};

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

#[track_caller]
fn refuses(cli: &Cli, query: &str, why: &str) {
    let output = cli.run(&["sql", query]).exits(1).says(why);
    assert_eq!(output.stdout, "", "{query}");
}

#[test]
fn a_query_only_reads_the_tables() {
    let server = ListeningServer::start();
    let file = server.sandbox.root().join("made.db");
    let before = rows(&server, "SELECT * FROM events WHERE seq = 0");
    for query in [
        "DELETE FROM events",
        "DROP VIEW events",
        "CREATE TEMP TABLE t (a)",
        "SELECT 1; SELECT 2",
        "COMMIT",
        "PRAGMA temp_store = FILE",
        "EXPLAIN SELECT * FROM events",
        "SELECT * FROM sqlite_master",
        "SELECT * FROM pragma_database_list",
        "SELECT * FROM main.\"ORCH$events\"",
        "SELECT * FROM dbstat",
        "SELECT load_extension('nothing')",
        "",
        &format!("ATTACH '{}' AS other", file.display()),
        &format!("VACUUM INTO '{}'", file.display()),
    ] {
        server.run(&["sql", query]).exits(1);
    }
    assert!(!file.exists());
    refuses(&server, "SELECT * FROM tasks", "SELECT * FROM columns");
    refuses(&server, "SELEKT 1", "syntax error");
    assert_eq!(rows(&server, "SELECT * FROM events WHERE seq = 0;"), before);
    let functions = "SELECT 'Ab' LIKE 'a%', instr('abc', 'c'), trim('xax', 'x'), replace(NULL, 'a', 'b'), \
        (SELECT sum(value) FROM json_each('[1, 2]'))";
    assert_eq!(values(&server, functions), json!([[1, 3, "a", null, 3]]));
    assert!(!server.daemon.log().contains("made again"));
}

#[test]
fn a_query_ends_at_its_limits_and_the_server_goes_on() {
    let server = ListeningServer::start();
    let endless = format!("{ENDLESS} SELECT count(*) FROM n");
    server.run(&["sql", "--timeout", "200ms", &endless]).exits(1).says("time limit of 200ms");
    server.run(&["sql", "--timeout", "1h", &endless]).exits(2).says("45s");
    server.run(&["sql", &format!("SELECT '{}'", "a".repeat(20_000))]).exits(2).says("16 KiB");
    let sorted = format!("{ENDLESS} SELECT zeroblob(4000000) || i FROM n ORDER BY 1");
    server.run(&["sql", "--timeout", "45s", &sorted]).exits(1).says("512 MiB of memory");
    refuses(&server, "SELECT zeroblob(100000000)", "at most 8 MiB");
    refuses(&server, "SELECT instr(zeroblob(4000000), zeroblob(2000000) || 'a')", "too long");
    refuses(&server, &format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)), "refused");
    let nested = |n| {
        format!(",c{n} AS(SELECT*FROM{} c{}{})", "(SELECT*FROM".repeat(25), n - 1, ")".repeat(25))
    };
    let deep =
        format!("WITH c0 AS(SELECT 7){}SELECT*FROM c40", String::from_iter((1..=40).map(nested)));
    refuses(&server, &deep, "nested too deep");
    assert_eq!(values(&server, "SELECT min(seq) FROM events"), json!([[0]]));
}

#[test]
fn a_token_sees_its_own_jobs_alone_and_no_hidden_value() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up"]);
    for (namespace, job) in [("it's", "ours"), ("it's", "sibling"), ("other", "theirs")] {
        let more = format!("namespace: \"{namespace}\"\nenv: {{COLOUR: vermilion}}");
        server.submit(&script_job(job, "batch", "true", &more));
        server.ok(&["wait", job, "--namespace", namespace]);
    }
    let token = |flags: &[&str]| server.remote(&server.token("read", flags));
    let (team, narrow) = (token(&["--namespace", "it's"]), token(&["--job", "our*"]));
    for (cli, jobs) in [(&team, json!(["ours", "sibling"])), (&narrow, json!(["ours"]))] {
        for table in ["events", "jobs", "versions", "attempts", "offers", "bids"] {
            let seen = rows(cli, &format!("SELECT DISTINCT job FROM {table} ORDER BY 1"));
            assert_eq!(column(&json!(seen), "job"), jobs, "{table}");
            // It would fail if it were tried on a row that is not shown.
            let telling = "json(iif(job = 'theirs', 'bad', '1')) AND seq_or_id >= 0"
                .replace("seq_or_id", if table == "jobs" { "job_id" } else { "seq" });
            cli.ok(&["sql", &format!("SELECT count(*) FROM {table} WHERE {telling}")]);
        }
        let mut used = cli.json(&["usage", "--by", "job"])["rows"].take();
        used.as_array_mut().unwrap().sort_by_key(|row| row["job"].to_string());
        assert_eq!(column(&used, "job"), jobs);
        assert_events_are_those_of_the_log(cli);
    }
    team.run(&["sql", "--namespace", "other", "SELECT 1"]).exits(1).says("may not reach");

    let shown = "SELECT (SELECT count(*) FROM events WHERE data LIKE '%vermilion%'), \
        (SELECT count(*) FROM versions WHERE instr(spec, 'vermilion'))";
    assert_eq!(values(&server, shown), json!([[3, 3]]));
    assert_eq!(values(&token(&["--show-env"]), shown), json!([[3, 3]]));
    assert_eq!(values(&token(&[]), shown), json!([[0, 0]]));
    refuses(&token(&["--allow", "metrics"]), "SELECT 1", "may not see jobs");
}
