//! Logins to Vault and identities, in native files and in Nomad's.

use orch_core::{
    Millis,
    spec::{Identity, OnChange, Signal, TaskSpec, Vault},
};
use orch_jobfile::to_native;

use crate::{job, problems, task};

fn file(of_job: &str, of_group: &str, of_task: &str) -> String {
    let task = format!(
        "task \"t\" {{\ndriver = \"raw_exec\"\nconfig {{ command = \"x\" }}\n{of_task}\n}}"
    );
    format!("job \"j\" {{\n{of_job}\ngroup \"g\" {{\n{of_group}\n{task}\n}}\n}}")
}

/// It also survives `orch convert`.
fn read(of_job: &str, of_group: &str, of_task: &str) -> TaskSpec {
    let spec = job(file(of_job, of_group, of_task));
    assert_eq!(job(to_native(&spec).unwrap().yaml), spec);
    spec.groups["g"].tasks["t"].clone()
}

#[test]
fn the_innermost_vault_block_holds_whole() {
    let of_job = "vault {\nrole = \"j\"\nenv = false\nchange_mode = \"signal\"\n}";
    let of_group = "vault {\nrole = \"g\"\ndisable_file = true\nallow_token_expiration = true\n}";
    let role = |name: &str| Vault { role: Some(name.into()), ..Vault::default() };
    let vault = |of_group, of_task| *read(of_job, of_group, of_task).files.vault.unwrap();
    let on_change = OnChange::Signal(Signal::Hup);
    assert_eq!(vault("", ""), Vault { without_env: true, on_change, ..role("j") });
    assert_eq!(vault(of_group, ""), Vault { without_file: true, may_expire: true, ..role("g") });
    assert_eq!(vault(of_group, "vault {}"), Vault::default());
    assert_eq!(task("command: x\nvault: {}").files.vault, Some(Box::default()));
}

#[test]
fn an_identity_that_reaches_the_task_has_nomads_names() {
    let login =
        |audience| format!("identity {{\nname = \"vault_default\"\naud = [\"{audience}\"]\n}}");
    assert_eq!(read("", "vault {}", &login("vault.io")), read("", "vault {}", ""));
    assert_eq!(read("", "vault {}", &login("bao")).files.vault.unwrap().audience, ["bao"]);
    let named =
        "identity {\nname = \"s3\"\naud = [\"a\"]\nttl = \"1m\"\nenv = true\nfile = true\n}";
    let identities = read("", "", &format!("{named}\nidentity {{ env = true }}")).files.identities;
    let expected = Identity {
        audience: vec!["a".into()],
        ttl_ms: Millis::seconds(60),
        env: Some("NOMAD_TOKEN_s3".into()),
        file: Some("${task.secrets_dir}/nomad_s3.jwt".into()),
        on_change: OnChange::Nothing,
    };
    assert_eq!(identities["s3"], expected);
    assert_eq!(identities["default"].env.as_deref(), Some("NOMAD_TOKEN"));
}

#[test]
fn what_could_not_work_is_refused() {
    let native = |lines: &str| format!("name: web\ncommand: x\n{lines}");
    let sets_tag = "template {\ndestination = \"e\"\nenv = true\ndata = \"TAG=a\"\n}";
    for (text, why) in [
        (file("", "", "vault { cluster = \"other\" }"), "a second Vault"),
        (file("", "", "env { A = \"unix://${NOMAD_SECRETS_DIR}/api.sock\" }"), "the Task API"),
        (
            file("", "", &format!("{sets_tag}\nservice {{ tags = [\"${{TAG}}\"] }}")),
            "from a template",
        ),
        (native("identities: {a: {audience: [b]}}"), "needs `env` or `file`"),
        (native("identities: {a: {env: A, ttl: 1s}}"), "a ttl is at least 2s"),
        (native("identities: {a: {file: ../a}}"), "leads out"),
        (native("vault: {}\nsecrets: [vault_token]"), "the destination of something else"),
        (native("vault: {role: \"a\\nb\"}"), "one line"),
        (native("templates: [{destination: a, wait: {min: 9s, max: 1s}}]"), "longer than `max`"),
        (native("templates: [{destination: a, text: '{{ secret (env \"A\") }}'}]"), "computes"),
    ] {
        let found = problems(&text);
        assert!(found.iter().any(|it| it.contains(why)), "{text}: {found:?}");
    }
}
