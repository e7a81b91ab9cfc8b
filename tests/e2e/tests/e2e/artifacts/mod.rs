//! Artifacts' sources, their formats and the host's cache, against real Git and a real object store.

use std::net::TcpStream;

use orch_harness::{Daemon, Machine, Sandbox, nats::cached, skip, unused_address, wait_for};

use crate::{files::shell, script_job, secrets::wait_for_reason};

struct Site {
    _server: Daemon,
    machine: Machine,
    /// Without a scheme.
    address: String,
    api: String,
}

impl Site {
    /// `script` fills `www` and `repos`. The server is the agent's proxy too.
    fn with(script: &str) -> Site {
        let sandbox = Sandbox::default();
        shell(&sandbox, &format!("mkdir www repos; {script}"));
        sandbox.write("serve.py", include_str!("serve.py"));
        let mut server = Daemon::new(&sandbox.cli("").of_program("python3".into()), &["serve.py"]);
        server.spawn();
        let address = format!("127.0.0.1:{}", sandbox.wait_for_lines("port", 1)[0]);
        let (proxy, api) = (format!("http://{address}"), unused_address().to_string());
        let daemon = Daemon::new(
            &sandbox.cli("data"),
            &["up", "--cpu", "16", "--memory", "64GiB", "--listen", &api],
        )
        .prepared("up", move |command| _ = command.env("HTTP_PROXY", &proxy));
        let mut machine = Machine { daemon, sandbox };
        machine.start();
        Site { _server: server, machine, address, api }
    }

    /// What a Nomad job with these `artifact` blocks prints.
    #[track_caller]
    fn run(&self, name: &str, blocks: &[&str], script: &str) -> String {
        let blocks = String::from_iter(blocks.iter().map(|it| format!("artifact {{\n{it}\n}}\n")));
        let job = format!(
            "job \"{name}\" {{\ntype = \"batch\"\ntask \"t\" {{\ndriver = \"raw_exec\"\n{blocks}\
             config {{\ncommand = \"sh\"\nargs = [\"-ec\", {script:?}]\n}}\n}}\n}}\n"
        );
        self.machine.sandbox.write("job.nomad", job.replace("@AT@", &self.address));
        self.machine.ok(&["run", "job.nomad"])
    }

    #[track_caller]
    fn fails(&self, name: &str, artifact: &str, why: &str) {
        let more = format!("artifacts: [{}]", artifact.replace("@AT@", &self.address));
        self.machine.submit(&script_job(name, "batch", "true", &more));
        self.machine.wait_for_phase(name, "failed");
        wait_for_reason(&self.machine, name, why);
    }

    fn answers_for(&self, path: &str) -> Vec<String> {
        let lines = self.machine.sandbox.lines("answers");
        lines.iter().filter_map(|line| line.strip_suffix(path)).map(|it| it.trim().into()).collect()
    }
}

#[test]
fn an_artifact_gets_its_name_its_folder_and_its_format_as_in_nomad() {
    let site = Site::with(
        "mkdir -p app-1.2/bin app-1.2/doc; echo run > app-1.2/bin/run; ln -s /bin/sh app-1.2/bin/shell
         echo doc > app-1.2/doc/text; echo spaced > 'www/a b'; tar czf www/one.tgz app-1.2/doc
         for kind in xz bz2 zst; do tar caf www/app.tar.$kind app-1.2; done
         echo lone | xz > www/lone.xz; head -c -9 www/app.tar.xz > www/cut.tar.xz
         cd www; sha256sum app.* > SUMS; echo changed >> app.tar.bz2.sum",
    );
    let blocks = [
        r#"source = "http://@AT@/a%20b""#,
        r#"source = "http://@AT@/a%20b?filename=named""#,
        "source = \"http://@AT@/app.tar.xz//app-*/bin\"\noptions { checksum = \"file:http://@AT@/SUMS\" }",
        "source = \"http://@AT@/app.tar.bz2//app-1.2/doc\"\ndestination = \"local/bz2\"",
        "source = \"http://@AT@/app.tar.zst\"\ndestination = \"local/zst\"",
        "source = \"http://@AT@/lone.xz\"\ndestination = \"local/xz\"\nmode = \"file\"",
        "source = \"http://@AT@/one.tgz\"\ndestination = \"local/one\"\nmode = \"file\"",
        r#"source = "http://files.invalid/a%20b?filename=proxied""#,
    ];
    let script = "cd local; ./shell -c 'cat a?b named run bz2/text zst/*/bin/run xz one proxied'; test ! -e doc";
    assert_eq!(
        site.run("good", &blocks, script),
        "spaced\nspaced\nrun\ndoc\nrun\nlone\ndoc\nspaced\n"
    );
    assert_eq!(site.answers_for("http://files.invalid/a%20b"), ["200"]);
    assert_eq!(site.answers_for(" /lone.xz"), ["200"], "loopback goes past the proxy");
    for (name, artifact, why) in [
        ("none", "{url: 'http://@AT@/one.tgz', subdir: lib}", "it has nothing at"),
        ("two", "{url: 'http://@AT@/app.tar.xz', unpack: tar.xz, subdir: '*/*'}", "matches both"),
        ("cut", "{url: 'http://@AT@/cut.tar.xz', unpack: tar.xz}", "cannot unpack it"),
        ("sum", "{url: 'http://@AT@/one.tgz', checksum: 'file:http://@AT@/SUMS'}", "lacks one.tgz"),
    ] {
        site.fails(name, artifact, why);
    }
}

#[test]
fn the_cache_spares_downloads_and_never_gives_what_is_stale_or_damaged() {
    let site = Site::with("for name in summed tagged plain; do echo old > www/$name; done");
    let (machine, address) = (&site.machine, &site.address);
    let sum = shell(&machine.sandbox, "sha256sum < www/summed | cut -d' ' -f1");
    let summed = format!("source = \"http://@AT@/summed?checksum={sum}\"");
    let blocks = [&summed, r#"source = "http://@AT@/tagged""#, r#"source = "http://@AT@/plain""#];
    let run =
        |name| site.run(name, &blocks, "cd local; cat summed tagged plain; echo mine > summed");
    assert_eq!([run("a"), run("b")], ["old\nold\nold\n"; 2]);
    shell(&machine.sandbox, "echo new | tee www/tagged www/plain");
    assert_eq!(run("c"), "old\nnew\nnew\n");
    assert_eq!(site.answers_for("/summed"), ["200"]);
    assert_eq!(site.answers_for("/tagged"), ["200", "304", "200"]);
    shell(
        &machine.sandbox,
        "find data/agent/artifacts -type f ! -name '*.json' -exec truncate -s 1 {} +",
    );
    assert_eq!(run("d"), "old\nnew\nnew\n");

    for version in ["1", "2"] {
        let more = format!(
            "artifacts: ['http://{address}/plain?{version}']\nupdate: {{order: stop_first}}"
        );
        machine.submit(&script_job(
            "web",
            "service",
            "cat plain >> $S/seen; exec sleep 900",
            &more,
        ));
        machine.sandbox.wait_for_lines("seen", version.parse().unwrap());
    }
    assert!(machine.events(&[]).iter().any(|it| it.to_string().contains("preflight")));
    assert_eq!(site.answers_for("/plain?2"), ["200"]);
}

#[test]
fn a_repository_is_cloned_at_its_ref_and_its_login_stays_secret() {
    let site = Site::with(
        "export GIT_CONFIG_GLOBAL=/dev/null; save() { git add -A; git -c user.name=a -c user.email=a@a commit -qm a; }
         git init -q -b main repos/lib.git; cd repos/lib.git; echo lib > file; save; cd ..
         git init -q -b main app.git; cd app.git; mkdir conf; echo one > conf/file; save; git tag v1
         git -c protocol.file.allow=always submodule -q add ../lib.git lib; echo two > conf/file; save
         git checkout -qb next; echo three > conf/file; save; git checkout -q main",
    );
    let first = shell(&site.machine.sandbox, "git -C repos/app.git rev-parse v1");
    let block = |to: &str, rest: &str| {
        format!(
            "source = \"git::http://ann:open%20sesame@@AT@/app.git{rest}\"\ndestination = \"local/{to}\""
        )
    };
    let blocks = [
        block("all", ""),
        block("tag", "//conf?ref=v1&depth=1"),
        block("branch", "//conf?ref=next"),
        block("commit", &format!("?ref={first}")),
        block("part", "//conf"),
    ];
    let script =
        "cd local; cat all/conf/file all/lib/file tag/file branch/file commit/conf/file part/file
                  git -C all rev-list --count HEAD; ! grep -rl sesame .";
    assert_eq!(
        site.run("good", &blocks.each_ref().map(String::as_str), script),
        "two\nlib\none\nthree\none\ntwo\n2\n"
    );
    let url = "http://ann:open%20sesame@@AT@/app.git";
    site.fails("ref", &format!("{{url: '{url}', git: {{ref: none}}}}"), "remote ref none");
    assert!(site.machine.events(&[]).iter().all(|it| !it.to_string().contains("open%20sesame")));

    // The agent's own login is for privileged jobs alone.
    site.machine.sandbox.write(".netrc", "machine 127.0.0.1 login ann password \"open sesame\"");
    let token = site.machine.token("deploy", &["--namespace", "default"]);
    let deployer = site.machine.sandbox.cli("elsewhere").remote(&site.api, &token);
    let run = |cli: &orch_harness::Cli, name: &str, url: &str| {
        let job = format!(
            "name: {name}\nkind: batch\ncommand: cat conf/file\nartifacts: [{{url: '{url}', git: {{}}}}]"
        );
        site.machine.sandbox.write("job.yaml", job.replace("@AT@", &site.address));
        cli.run(&["run", "job.yaml"])
    };
    assert_eq!(run(&site.machine, "admin", "http://@AT@/app.git").exits(0).stdout, "two\n");
    assert_eq!(run(&deployer, "own", url).exits(0).stdout, "two\n");
    assert_ne!(
        run(&deployer, "agents", "http://@AT@/app.git").says("could not read Username").code,
        0
    );
}

#[test]
fn a_new_ref_on_a_sticky_disk_drops_the_old_refs_files_and_none_of_the_tasks() {
    let site = Site::with(
        "export GIT_CONFIG_GLOBAL=/dev/null; save() { git add -A; git -c user.name=a -c user.email=a@a commit -qm a; git tag $1; }
         git init -q -b main repos/app.git; cd repos/app.git; mkdir old mixed shape
         touch kept edited old/a mixed/a shape/a; ln -s kept link; save v1
         git rm -qr edited old mixed shape link; touch shape; save v2",
    );
    let script = "for it in repo ${instance.dir}/data/repo; do (cd $it; \
                  [ -e mixed/own ] || { touch mixed/own; echo mine > edited; }; \
                  echo $(find * | sort) >> $S/seen); done; exec sleep 900";
    let clones = |tag: &str| {
        let url = format!("http://ann:open%20sesame@{}/app.git", site.address);
        let clone = |to| format!("{{url: '{url}', git: {{ref: {tag}}}, destination: '{to}'}}");
        format!("artifacts: [{}, {}]", clone("repo"), clone("${instance.dir}/data/repo"))
    };
    let first = "edited kept link mixed mixed/a mixed/own old old/a shape shape/a";
    let second = "edited kept mixed mixed/own shape";
    // Without a new clone, the last one stays.
    let versions = [(clones("v1"), first), (clones("v2"), second), (String::new(), second)];
    for (number, (artifacts, files)) in versions.into_iter().enumerate() {
        let more = format!("sticky_disk: stay\n{artifacts}");
        site.machine.submit(&script_job("web", "service", script, &more));
        let seen = site.machine.sandbox.wait_for_lines("seen", 2 * number + 2);
        assert_eq!(seen[2 * number..], [files; 2]);
    }
}

#[test]
fn objects_and_their_folders_come_from_an_object_store() {
    if !cached("minio/bin/minio").exists() {
        return skip("MinIO");
    }
    let site = Site::with("mkdir -p up/conf; echo one > up/conf/a; tar czf up/app.tgz -C up conf");
    let (sandbox, store) = (&site.machine.sandbox, unused_address().to_string());
    let settings = [
        ("ROOT_USER", "ann"),
        ("ROOT_PASSWORD", "open/sesame+"),
        ("UPDATE", "off"),
        ("BROWSER", "off"),
        ("CI_CD", "1"),
    ];
    let mut minio = Daemon::new(
        &sandbox.cli("").of_program(cached("minio/bin/minio")),
        &["server", "--address", &store, "store"],
    )
    .prepared("minio", move |command| {
        _ = command.envs(settings.map(|(name, it)| (format!("MINIO_{name}"), it)))
    });
    minio.spawn();
    wait_for("MinIO", || TcpStream::connect(&store));
    let script = format!(
        "put() {{ curl -fsS --retry 20 --retry-delay 1 --aws-sigv4 aws:amz:us-east-1:s3 -u ann:open/sesame+ \
           -H x-amz-content-sha256:UNSIGNED-PAYLOAD -X PUT --data-binary @$1 http://{store}/bucket$2; }}
         put /dev/null; put up/app.tgz /app.tgz; put up/conf/a /conf/a; put up/conf/a /conf/deep/b%20%2B%C3%A9; put up/conf/a /confused"
    );
    shell(sandbox, &script);
    let block = |key: &str, to: &str| {
        let keys =
            "options {\naws_access_key_id = \"ann\"\naws_access_key_secret = \"open/sesame+\"\n}";
        format!(
            "source = \"s3::http://{store}/bucket/{key}\"\ndestination = \"local/{to}\"\n{keys}"
        )
    };
    let blocks = [block("app.tgz", "app"), block("conf", "all")];
    for name in ["first", "again"] {
        let found = site.run(
            name,
            &blocks.each_ref().map(String::as_str),
            "cd local; grep -r one . | sort",
        );
        assert_eq!(found, "./all/a:one\n./all/deep/b +é:one\n./app/conf/a:one\n");
    }
    assert!(site.machine.events(&[]).iter().all(|it| !it.to_string().contains("open/sesame")));
    let artifact =
        |key: &str, s3: &str| format!("{{url: 'http://{store}/bucket/{key}', s3: {{{s3}}}}}");
    site.fails("keyless", &artifact("app.tgz", ""), "without a key");
    site.fails("wrong", &artifact("app.tgz", "access_key: ann, secret_key: guessed"), "403");
    shell(
        sandbox,
        "mkdir .aws; printf '[default]\\naws_access_key_id = ann\\naws_secret_access_key = open/sesame+' > .aws/credentials",
    );
    site.fails("missing", &artifact("con", ""), "no such object");
}
