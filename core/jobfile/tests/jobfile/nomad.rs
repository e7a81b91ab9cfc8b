//! Nomad's files.

use orch_jobfile::Options;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{job, problems};

const SAMPLE: &str = r#"
variable "ports" {
  type    = map(number)
  default = { http = 80, admin = 81 }
}
locals { names = [for name, _ in var.ports : name if name != "x"] }
job "shop" {
  group "api" {
    count = length(local.names) + 1
    network {
      dynamic "port" {
        for_each = var.ports
        labels   = [port.key]
        content { to = port.value }
      }
    }
    task "api" {
      driver = "docker"
      config {
        image = "shop:1"
        ports = local.names
        args  = ["${NOMAD_ADDR_http}", format("%03d", 7), "${meta.rack}"]
        auth {
          username = "me"
          password = "hunter2"
        }
      }
      template {
        destination = "secrets/conf"
        data = <<-EOT
          %{ for name in local.names }${name};%{ endfor }
            {{ env "NOMAD_DC" }}
        EOT
      }
      resources { cpu = 501 }
    }
  }
}
"#;

fn with_value(expression: &str) -> String {
    let config = format!("config {{\n command = \"x\"\n args = [{expression}]\n}}");
    format!("job \"j\" {{\n task \"t\" {{\n driver = \"exec\"\n {config}\n}}\n}}")
}

#[test]
fn a_job_is_mapped_and_its_password_stays_out() {
    let read = orch_jobfile::read_with("x", SAMPLE.as_bytes(), &Options::default()).unwrap();
    let group = &read.jobs[0].groups["api"];
    let task = &group.tasks["api"];
    assert_eq!(
        (group.count, group.network.port_maps["admin"], task.resources.cpu_millis),
        (3, 81, 251)
    );
    assert_eq!(
        task.command,
        ["${host.address}:${host.port.http}", "007", "${label.rack:-${meta.rack}}"]
    );
    assert_eq!(task.files.templates[0].destination, "${task.secrets_dir}/conf");
    assert_eq!(task.files.templates[0].text, "admin;http;\n  {{ env \"NOMAD_DC\" }}\n");
    assert_eq!(read.secrets[0].value.0, "hunter2");
    assert!(!format!("{:?}", read.jobs).contains("hunter2"));
}

#[test]
fn without_a_bridge_only_the_ports_that_a_task_lists_are_published() {
    for (mode, admin) in [("", None), ("mode = \"bridge\"", Some(9090))] {
        let network = format!(
            "network {{\n{mode}\nport \"http\" {{ to = 80 }}\nport \"admin\" {{ to = 9090 }}\n}}"
        );
        let task =
            "task \"t\" {\ndriver = \"docker\"\nconfig {\nimage = \"i\"\nports = [\"http\"]\n}\n}";
        let file = format!("job \"j\" {{\ngroup \"g\" {{\n{network}\n{task}\n}}\n}}");
        let read = orch_jobfile::read_with("x", file.as_bytes(), &Options::default()).unwrap();
        let inside = |label| read.jobs[0].groups["g"].port_inside(label, 20_000);
        assert_eq!((inside("http"), inside("admin")), (Some(80), admin));
    }
}

#[test]
fn expressions_have_hcls_values() {
    for (expression, value) in [
        ("1 + 2 * 3 - 10 / 4", "4.5"),
        ("!(1 < 2) || 2 == 2.0 ? \"a\" : \"b\"", "a"),
        ("try({a = 1}.b, \"none\")", "none"),
        ("join(\",\", [{a = 1}, {a = 2}][*].a)", "1,2"),
        ("jsonencode({for x in [1, 2, 3] : x % 2 => x...})", r#"{"0":[2],"1":[1,3]}"#),
        ("max([1, 5]...)", "5"),
        ("cidrsubnet(\"10.0.0.0/16\", 8, 3)", "10.0.3.0/24"),
        ("uuidv5(\"dns\", \"python.org\")", "886313e1-3b8a-5372-9b90-0c9aee199e5d"),
        ("\"a ${~ 1 ~} b $${X} ${Y}\"", "a1b ${X} ${Y}"),
    ] {
        assert_eq!(job(with_value(expression)).groups["t"].tasks["t"].command[1], value);
    }
}

#[test]
fn all_causes_are_named_in_one_pass() {
    let text = SAMPLE.replace("  default = { http = 80, admin = 81 }", "");
    let found = problems(text.replace("resources { cpu = 501 }", "secret \"s\" {}\nusr = \"x\""));
    assert_eq!(found[0].split(';').next(), Some("2:1: variable `ports` has no value"));
    assert!(found[1].starts_with("35:7: `secret` is not supported"), "{found:?}");
    assert_eq!(found[2..], ["36:1: unknown field `usr` in `task`; did you mean `user`?"]);
}

#[test]
fn runaway_expressions_are_refused() {
    let loops = "[for a in range(999) : [for b in range(999) : range(999)]]".to_owned();
    for expression in ["[".repeat(100_000), "-".repeat(100_000), "\"${".repeat(100_000), loops] {
        let found = problems(with_value(&expression)).concat();
        assert!(found.contains("levels deep") || found.contains("32 MiB"), "{found}");
    }
    let chain: String = (0..5000).map(|n| format!("a{n} = [local.a{}]\n", n + 1)).collect();
    let found = problems(format!("locals {{\n{chain}}}\n{}", with_value("local.a0"))).concat();
    assert!(found.contains("over 128 expressions"), "{found}");
}

#[test]
fn a_shell_reads_a_dispatchs_meta_from_its_environment() {
    for (driver, config) in [
        ("exec", "command = \"bash\"\nargs = [\"-e\", \"-c\", SCRIPT]"),
        ("docker", "image = \"a:1\"\nentrypoint = [\"sh\", \"-c\"]\nargs = [SCRIPT]"),
    ] {
        let config = config.replace("SCRIPT", "\"echo ${NOMAD_META_x}\"");
        let task = format!("task \"t\" {{\ndriver = \"{driver}\"\nconfig {{\n{config}\n}}\n}}");
        let batch = "type = \"batch\"\nparameterized {\nmeta_required = [\"x\"]\n}";
        let job = job(format!("job \"j\" {{\n{batch}\n{task}\n}}"));
        assert_eq!(job.groups["t"].tasks["t"].command.last().unwrap(), "echo ${NOMAD_META_x}");
    }
}

#[test]
fn a_shell_reads_a_dispatchs_meta_in_any_quotes() {
    for (script, written) in [
        ("a '<X>' \"X\" X", "a '<'\"X\"'>' \"X\" X"),
        ("a \"it's X\" \\' X # it's\nX", "a \"it's X\" \\' X # it's\nX"),
        ("a \"$(b 'X') 'X'\"", "a \"$(b ''\"X\"'') 'X'\""),
        ("a <<E\nit's X\nE\nb 'X'", "a <<E\nit's X\nE\nb ''\"X\"''"),
    ] {
        let [script, written] = [script, written].map(|it| it.replace('X', "${NOMAD_META_x}"));
        let config = format!("config {{\ncommand = \"sh\"\nargs = [\"-c\", {script:?}]\n}}");
        let batch = "type = \"batch\"\nparameterized {\nmeta_required = [\"x\"]\n}";
        let task = format!("task \"t\" {{\ndriver = \"exec\"\n{config}\n}}");
        let job = job(format!("job \"j\" {{\n{batch}\n{task}\n}}"));
        assert_eq!(job.groups["t"].tasks["t"].command[2], written);
    }
}

#[test]
fn a_bridged_container_is_told_its_own_address() {
    let network = "network {\nmode = \"bridge\"\nport \"db\" { to = 80 }\n}";
    let config = "config {\nimage = \"i\"\nargs = [NOMAD_ALLOC_IP_db, NOMAD_ALLOC_ADDR_db]\n}";
    let task = format!("task \"t\" {{\ndriver = \"docker\"\n{config}\n}}");
    let job = job(format!("job \"j\" {{\ngroup \"g\" {{\n{network}\n{task}\n}}\n}}"));
    let command = &job.groups["g"].tasks["t"].command;
    assert_eq!(command, &["${instance.address}", "${instance.address}:80"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mutated_file_is_refused_or_gives_a_valid_job(
        edits in prop::collection::vec(
            (0..SAMPLE.len(), 0..6usize, "[\\[\\]{}()\"$%~<=.,*?:\\\\\n é0-9a-]{0,3}"),
            1..4,
        ),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, length, new) in edits {
            bytes.splice(at.min(bytes.len())..(at + length).min(bytes.len()), new.bytes());
        }
        for job in orch_jobfile::read("x", &bytes).unwrap_or_default() {
            prop_assert!(job.problems().is_empty());
        }
    }
}
