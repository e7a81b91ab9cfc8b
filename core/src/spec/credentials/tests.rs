use super::*;
use crate::spec::JobKind;

const KEY: &[u8; 32] = &[7; 32];

fn job(change: impl FnOnce(&mut TaskSpec)) -> JobSpec {
    let mut job = JobSpec::of_one_task(Name::DEFAULT, JobKind::Batch, vec!["run".into()]);
    change(job.groups.values_mut().flat_map(|it| it.tasks.values_mut()).next().unwrap());
    job
}

fn taken_from(mut job: JobSpec) -> Vec<String> {
    let values = job.extract_credentials(KEY);
    assert!(job.extracted_secrets().iter().eq(values.keys()));
    assert_eq!(job.problems(), []);
    assert_eq!(job.clone().extract_credentials(KEY), BTreeMap::new(), "a second time");
    BTreeSet::from_iter(values.into_values()).into_iter().collect()
}

#[test]
fn a_variable_is_a_credential_by_its_name() {
    let taken = |name: &str| taken_from(job(|it| it.env = [(name.into(), "x y".into())].into()));
    let yes = "PGPASSWORD db_pass MYSQL_PWD APIKEY api-key-2 GH_TOKEN authToken MYSECRETVALUE";
    yes.split(' ').for_each(|name| assert_eq!(taken(name), ["x y"], "{name}"));
    let no = "PWD KEYCLOAK_URL MAX_TOKENS TOKENIZERS_PARALLELISM PASSWORD_FILE PASSIVE HOME";
    no.split(' ').for_each(|name| assert_eq!(taken(name), [""; 0], "{name}"));
}

#[test]
fn credentials_are_found_inside_other_text() {
    for (argument, values) in [
        ("psql postgres://me:p@ss@db:5432/x redis://:r@cache", &["p@ss", "r"][..]),
        ("git clone https://ghp_0123456789abcdefghij@host/x", &["ghp_0123456789abcdefghij"]),
        ("jdbc:mysql://db/x?user=me&password=pw&ssl=1", &["pw"]),
        ("DB_PASSWORD='a b' API_KEY=c run", &["a b", "c"]),
        ("--password=a b&c", &["a b&c"]),
        ("curl -H 'Authorization: Bearer t' x", &["Bearer t"]),
        ("pg://me:a/b+c=@db/x pg://me:it's@db/x", &["a/b+c=", "it's"]),
        ("docker run -u 1:2 x; curl -u me:pw x; curl --user 'me:a b' -u me:$PW", &["a b", "pw"]),
        ("me:pw@tcp(db:3306)/shop", &["pw"]),
        ("run --db-password pw --api-key 'a b' --token-ttl 5 --key k --token -v", &["a b", "pw"]),
        ("curl -H 'X-Api-Key: k' -d '{\"password\":\"p\"}' secret-store:8200", &["k", "p"]),
        ("db:\n  password: a b\nsecrets:\n  - x\napi_key = k\necho bad token: t", &["a b", "k"]),
        ("ssh://git@host:22/x http://host:80/a@b sort --key=2", &[]),
        ("TOKEN=$T curl -H \"Authorization: Bearer $T\" http://me:${PW}@host", &[]),
    ] {
        assert_eq!(taken_from(job(|it| it.command.push(argument.into()))), values, "{argument}");
    }
}

#[test]
fn a_whole_argument_is_a_credential_after_its_option_or_as_a_copy() {
    let job = job(|task| {
        task.command.extend(["--db-password", "a b", "1234", "-p1234"].map(Into::into));
        task.env.insert("TOKEN".into(), "1234".into());
    });
    assert_eq!(taken_from(job.clone()), ["1234", "a b"]);
    let mut extracted = job;
    extracted.extract_credentials(KEY);
    let command = &extracted.groups["default"].tasks["default"].command;
    assert_eq!(
        Vec::from_iter(command.iter().map(|it| it.contains(REFERENCE))),
        [false, false, true, true, false]
    );
}

#[test]
fn a_login_is_found_among_the_arguments_of_curl_alone() {
    let taken = |program: &str| {
        taken_from(job(|it| it.command = [program, "-u", "me:pw"].map(Into::into).into()))
    };
    assert_eq!(taken("/usr/bin/curl"), ["pw"]);
    assert_eq!(taken("docker"), [""; 0]);
}

#[test]
fn a_template_keeps_its_actions_and_a_copy_goes_with_its_original() {
    let text = "A_PASSWORD={{ secret \"a\" }}\nB_PASSWORD=one two\nC=3\n".into();
    let template = Template { text, destination: "env".into(), env: true, ..Template::default() };
    let mut job = job(|task| {
        task.files.templates.push(template);
        task.command.push("-phunter22".into());
        task.env.insert("ROOT_PASSWORD".into(), "hunter22".into());
        task.env.insert("OWN_TOKEN".into(), "Bearer ${secret.own}".into());
    });
    assert_eq!(taken_from(job.clone()), ["hunter22", "one two"]);
    job.extract_credentials(KEY);
    assert!(!serde_json::to_string(&job).unwrap().contains("hunter22"));
}

#[test]
fn a_name_depends_on_the_key_the_namespace_and_the_value_alone() {
    let name = |key, namespace: &str, variable: &str, value: &str| {
        let job = job(|task| task.env = [(variable.into(), value.into())].into());
        let mut job = JobSpec { namespace: namespace.parse().unwrap(), ..job };
        job.extract_credentials(key).pop_first().unwrap().0
    };
    let first = name(KEY, "a", "KEY", "x");
    assert!(is_extracted(&first));
    assert_eq!(first, name(KEY, "a", "TOKEN", "x"));
    let others =
        [name(&[8; 32], "a", "KEY", "x"), name(KEY, "b", "KEY", "x"), name(KEY, "a", "KEY", "y")];
    assert!(!others.contains(&first));
}

#[test]
fn a_task_gets_the_text_that_was_submitted() {
    const PIECES: [&str; 18] = [
        "$",
        "$$",
        "{",
        "}",
        "${job.name}",
        "job.name}",
        "KEY=",
        "--token=",
        "x://",
        "u:",
        "@",
        "'",
        " ",
        "\n",
        "é",
        "hunter22",
        "Authorization:",
        "${X}",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut text = || String::from_iter((0..8).map(|_| random.choice(PIECES).unwrap()));
        let env = [("KEY", text()), ("OTHER", text()), ("TOKEN", "hunter22".into())];
        let before = job(|task| task.env = env.map(|(name, it)| (name.into(), it)).into());
        let mut after = before.clone();
        let values = after.extract_credentials(KEY);
        let value = |name: &str| values.get(name).map(String::as_str);
        let expanded = |text| {
            variables::expand(text, |name| match name.strip_prefix("secret.") {
                Some(secret) => value(secret).map(Into::into),
                None => (name == "job.name").then(|| "JOB".into()),
            })
        };
        let envs = [&before, &after].map(|it| it.groups["default"].tasks["default"].env.values());
        let [before, after] = envs;
        for (before, after) in before.zip(after) {
            assert_eq!(expanded(before), expanded(after), "{before:?} became {after:?}");
            assert_eq!(restored(after, |name| value(name)).as_ref(), Some(before));
        }
    }
}
