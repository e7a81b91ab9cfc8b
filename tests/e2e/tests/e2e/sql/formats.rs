//! Results as text, CSV and Parquet.

use std::{fs::File, process::Command};

use orch_harness::{Machine, printed_by};
use serde_json::{Value, json};

use super::rows;

#[test]
fn text_stays_text_in_a_terminal_and_a_spreadsheet() {
    let orch = Machine::up();
    let query = "SELECT '=1+1' AS \"@a\", -2 AS n, ' +x' AS n, 'a;=b' AS c, 'x,\"y\"' AS d, NULL AS e, \
        1.0 AS f, 'a-b' AS g";
    let csv = orch.ok(&["sql", query, "--format", "csv"]);
    assert_eq!(csv, "'@a,n,n_2,c,d,e,f,g\n'=1+1,-2,' +x,a;'=b,\"x,\"\"y\"\"\",,1.0,a-b\n");
    let table = orch.ok(&["sql", "SELECT char(27) || '[2J' AS a, NULL AS b, 12 AS c"]);
    assert_eq!(table, "a          b  c\n\\u{1b}[2J     12\n");
    assert_eq!(rows(&orch, "SELECT x'00ff' AS a, 2.5 AS b"), [json!({"a": "00ff", "b": 2.5})]);
    assert_eq!(orch.ok(&["sql", "--format", "csv", "SELECT seq FROM events LIMIT 0"]), "seq\n");
    orch.run(&["sql", "--format", "csv", "--json", "SELECT 1"]).exits(2);
}

#[test]
#[ignore = "ops/test-parquet runs it"]
fn duckdb_reads_the_parquet() {
    let orch = Machine::up();
    orch.ok(&["run", "--count", "3", "--", "true"]);
    let read = |query: &str, of_file: &str| -> Value {
        let path = orch.sandbox.root().join("rows.parquet");
        let mut export = orch.command(&["sql", query, "--format", "parquet"]);
        assert!(export.stdout(File::create(&path).unwrap()).status().unwrap().success());
        let script = "import duckdb, json, sys\n\
            exported = duckdb.read_parquet(sys.argv[1])\n\
            found = duckdb.sql(sys.argv[2])\n\
            print(json.dumps([dict(zip(found.columns, row)) for row in found.fetchall()]))";
        let mut python = Command::new(std::env::var_os("ORCH_DUCKDB_PYTHON").unwrap());
        let printed = printed_by(python.args(["-c", script]).arg(&path).arg(of_file));
        serde_json::from_str(&printed.unwrap()).unwrap()
    };
    for table in ["events", "jobs", "versions", "attempts", "hosts", "offers", "bids", "rollouts"] {
        let columns = rows(&orch, &format!("SELECT * FROM columns WHERE table_name = '{table}'"));
        let as_json = columns.iter().map(|it| match (&it["column_name"], it["type"] == "time") {
            // It fails for a column that is no timestamp.
            (name, true) => {
                format!("strftime(timezone('UTC', {name}), '%Y-%m-%dT%H:%M:%S.%gZ') AS {name}")
            }
            (name, false) => name.to_string(),
        });
        let of_file = format!("SELECT {} FROM exported", Vec::from_iter(as_json).join(", "));
        let all = format!("SELECT * FROM {table}");
        assert_eq!(read(&all, &of_file), json!(rows(&orch, &all)), "{table}");
    }
    let many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 250000) \
        SELECT i, iif(i % 2, i, 0.5) AS mixed, iif(i % 5, NULL, 'größe') AS sparse FROM n";
    let sums = "SELECT count(*) AS n, sum(i) AS i, sum(mixed) AS mixed, count(sparse) AS sparse, \
        min(sparse) AS word FROM exported";
    let expected = json!([{"n": 250_000, "i": 31_250_125_000u64, "mixed": 15_625_062_500.0,
        "sparse": 50_000, "word": "größe"}]);
    assert_eq!(read(many, sums), expected);
}
