//! The native file's JSON Schema. A test holds its fields to those that the reader asks for.

mod kinds;

use orch_core::spec::{
    Action, CatchUp, Growth, Hook, JobKind, NetworkMode, Overlap, PayloadRule, PullPolicy,
    RestartMode, RestartOn, Signal, TaintEffect, Trigger, Unpack, Until, WhenCutOff,
};
use serde_json::{Value, json};

use self::kinds::*;

pub fn schema() -> Value {
    let mut schema =
        object([job(), placement(), group(), group_life(), task(), container(), files()].concat());
    let defs = json!({
        "group": object([named_group(), placement(), group(), group_life(), task(), container(), files()].concat()),
        "task": object([task(), container(), files(), vec![restart()]].concat()),
    });
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("orch job file");
    schema["required"] = json!(["name"]);
    schema["patternProperties"] = json!({"^x-": {"description": "A place for anchors"}});
    schema["definitions"] = defs;
    schema
}

fn attempts() -> (&'static str, Value, &'static str) {
    ("attempts", either(whole(), word(&["unlimited"])), "How many there may be")
}

fn job() -> Fields {
    let schedule = object(vec![
        ("cron", texts(), "Cron lines"),
        ("time_zone", text(), "Such as Europe/Berlin; UTC by default"),
        ("overlap", word(Overlap::WORDS), "What a tick does while an earlier run goes on"),
        ("catch_up", word(CatchUp::WORDS), "Which missed ticks still run"),
        ("start_deadline", duration(), "A run that is later than this is given up"),
        ("enabled", flag(), "Whether it ticks"),
    ]);
    let parameters = object(vec![
        ("required", texts(), "Keys that a dispatch must give"),
        ("optional", either(texts(), map(text())), "Keys, or keys with their defaults"),
        ("payload", word(PayloadRule::WORDS), "Whether a dispatch brings a payload"),
        ("max_concurrent", whole(), "Runs at one time"),
    ]);
    vec![
        ("name", text(), "The job's name"),
        ("namespace", text(), "The job's namespace"),
        ("kind", word(JobKind::WORDS), "A service by default"),
        ("queue", text(), "The queue whose share it uses"),
        ("priority", whole(), "From 1 to 100; 50 by default"),
        ("preempt", flag(), "Whether it may evict other jobs"),
        ("min_available", whole(), "Instances that are placed together or not at all"),
        ("run_with", texts(), "Jobs that must run on the same host"),
        ("conflicts", texts(), "Globs of jobs that share no host with it"),
        ("replaces", texts(), "Globs of jobs that leave a host when it arrives"),
        ("schedule", either(texts(), schedule), "When a batch job runs"),
        ("parameters", parameters, "What a dispatch gives a batch job"),
        policies(),
        ("max_retry", whole(), "The job fails instead of making this restart by policy"),
        ("min_success", whole(), "The job completes once this many instances have succeeded"),
        ("ttl", duration(), "How long it stays listed once it has finished"),
        ("depends_on", texts(), "Jobs that must first complete or be healthy"),
        ("groups", map(json!({"$ref": "#/definitions/group"})), "The long form: groups by name"),
    ]
}

fn policies() -> (&'static str, Value, &'static str) {
    let policy = object(vec![
        ("on", list(word(&[Trigger::WORDS, &["*"]].concat())), "The events that it answers"),
        ("exit_code", list(whole()), "The exit codes that it answers"),
        ("action", word(Action::WORDS), "What is done"),
        ("timeout", duration(), "A wait before the action"),
    ]);
    ("policies", list(policy), "What is done when instances fail or end")
}

fn named_group() -> Fields {
    let dependency = object(vec![
        ("groups", texts(), "The groups to wait for"),
        ("any", flag(), "One of them will do"),
        ("until", word(Until::WORDS), "What they must be"),
    ]);
    vec![
        ("min_available", whole(), "How many of the gang must come from this group"),
        policies(),
        ("max_retry", whole(), "With this many restarts, the group has failed"),
        ("depends_on", either(texts(), dependency), "Groups that go first"),
    ]
}

fn placement() -> Fields {
    let attribute = || ("attribute", text(), "A host's attribute or label");
    let constraint = || {
        vec![
            attribute(),
            ("operator", text(), "Such as =, >= or regexp"),
            ("value", texts(), "What it is compared with"),
        ]
    };
    let preference = vec![
        ("when", text(), "A constraint in words"),
        ("weight", json!({"type": "integer", "minimum": -100, "maximum": 100}), "50 by default"),
    ];
    let toleration = vec![
        ("key", text(), "The taint's key"),
        ("value", text(), "The taint's value"),
        ("effect", word(TaintEffect::WORDS), "The taint's effect"),
    ];
    let distinct = vec![
        attribute(),
        ("limit", whole(), "Instances for each value; 1 by default"),
        ("whole_job", flag(), "The instances of other groups count too"),
    ];
    let spread = vec![
        attribute(),
        ("weight", whole(), "From 1 to 100; 50 by default"),
        ("targets", map(amount(&["70%"])), "Percent of the instances by value"),
    ];
    vec![
        ("host", texts(), "One of these hosts"),
        ("labels", map(texts()), "Every key, with any of its values"),
        ("constraints", list(text_or(constraint())), "Such as `cpu.cores >= 4`"),
        ("tolerations", list(text_or(toleration)), "Taints that it accepts"),
        ("distinct_hosts", flag(), "One instance on a host"),
        ("distinct_property", list(text_or(distinct)), "A limit for each value of an attribute"),
        ("affinities", list(text_or([constraint(), preference].concat())), "Hosts that it prefers"),
        ("spread", list(text_or(spread)), "Attributes over whose values it spreads"),
    ]
}

fn group() -> Fields {
    let host_port = || either(whole(), word(&["dynamic"]));
    let port =
        object(vec![("host", host_port(), "The host's port"), ("to", whole(), "The port inside")]);
    let network = object(vec![
        ("mode", word(NetworkMode::WORDS), "bridge by default"),
        ("hostname", text(), "The containers' host name"),
        ("unpublished", texts(), "The labels of ports that lead into no container"),
        ("aliases", texts(), "More names by which containers reach the instance"),
        ("peers", flag(), "Whether the job's instances on other hosts are reached by name too"),
        ("dns", texts(), "Name servers"),
        ("dns_search", texts(), "Search domains"),
        ("dns_options", texts(), "Options of the resolver"),
        ("extra_hosts", map(text()), "Addresses by name"),
    ]);
    let volume = object(vec![
        ("host", text(), "A volume that the host declares"),
        ("read_only", flag(), "For a host's volume"),
        ("path", text(), "Any path on the host"),
    ]);
    let service = text_or(vec![
        ("name", text(), "The job's name by default"),
        ("port", text(), "A port's label, or \"\" for none"),
        ("tags", texts(), "Shown with each instance"),
        ("meta", map(text()), "Shown with each instance"),
    ]);
    vec![
        ("count", whole(), "How many instances; 1 by default"),
        ("ports", map(either(host_port(), port)), "Ports by label"),
        ("network", either(word(NetworkMode::WORDS), network), "What the containers share"),
        ("volumes", map(either(word(&["instance", "job", "host"]), volume)), "Volumes by name"),
        ("services", list(service), "The names under which it is found"),
        ("checks", list(check()), "Health checks"),
        ("tasks", map(json!({"$ref": "#/definitions/task"})), "The long form: tasks by name"),
    ]
}

fn check() -> Value {
    let restart = object(vec![
        ("after", whole(), "Failures in a row"),
        ("grace", duration(), "Failures this soon after the start do not count"),
    ]);
    object(vec![
        ("name", text(), "For messages"),
        ("http", text(), "A path to request"),
        ("https", text(), "A path to request over TLS"),
        ("tcp", text(), "The label of a port to connect to"),
        ("command", texts(), "A command that must exit with 0"),
        ("port", text(), "The label of the port to request"),
        ("method", text(), "GET by default"),
        ("headers", map(text()), "Of the request"),
        ("body", text(), "Of the request"),
        ("skip_verify", flag(), "Take any certificate"),
        ("server_name", text(), "The name that the certificate must have"),
        ("task", text(), "Where a command runs, and what is restarted"),
        ("interval", duration(), "Between probes"),
        ("timeout", duration(), "For one probe"),
        ("successes", whole(), "In a row, to pass"),
        ("failures", whole(), "In a row, to fail"),
        ("restart", restart, "Restart a task that keeps failing"),
    ])
}

fn restart() -> (&'static str, Value, &'static str) {
    let policy = object(vec![
        attempts(),
        ("on", word(&[RestartOn::WORDS, &["auto"]].concat()), "Which exits it follows"),
        ("interval", duration(), "Attempts are counted anew after this long"),
        ("mode", word(RestartMode::WORDS), "What happens when they are used up"),
        ("delay", duration(), "The first wait"),
        ("max_delay", duration(), "The longest wait"),
        ("backoff", word(&["exponential", "constant"]), "How the wait grows"),
    ]);
    ("restart", policy, "How a task is restarted in place")
}

fn group_life() -> Fields {
    let reschedule = object(vec![
        attempts(),
        ("interval", duration(), "An attempt that lasts this long starts the count afresh"),
        ("delay", duration(), "The first wait"),
        ("max_delay", duration(), "The longest wait"),
        ("growth", word(Growth::WORDS), "How the wait grows"),
    ]);
    let update = object(vec![
        ("max_parallel", whole(), "Instances replaced at a time; 0 for all"),
        ("min_healthy_time", duration(), "A new instance counts once healthy for this long"),
        ("healthy_deadline", duration(), "For one instance to become healthy"),
        ("progress_deadline", duration(), "For the next instance to count"),
        ("canary", whole(), "Extra instances of the new version, until it is promoted"),
        ("auto_promote", flag(), "Go on once the canaries are healthy"),
        ("auto_revert", flag(), "Go back if the rollout fails"),
    ]);
    vec![
        restart(),
        ("reschedule", reschedule, "How a failed instance is placed again"),
        ("update", update, "How a new version is rolled out"),
        ("when_cut_off", word(WhenCutOff::WORDS), "When its host cannot reach a leader"),
        ("shutdown_delay", duration(), "Between an eviction and the stop signal"),
        ("time_limit", duration(), "A batch attempt that runs longer fails"),
        ("poststop_timeout", duration(), "For the poststop tasks together"),
        ("launch_deadline", duration(), "An attempt that has not run by then is placed again"),
        ("hold", flag(), "Place its instances, and start nothing"),
    ]
}

fn task() -> Fields {
    let resources = object(vec![
        ("cpu", amount(&["0.25"]), "Cores set aside"),
        ("cpu_max", amount(&["2"]), "Cores at which it is throttled"),
        ("memory", size(), "Set aside, and the limit unless there is memory_max"),
        ("memory_max", size(), "Above this it is killed; or unlimited"),
        ("disk", size(), "Set aside, and the limit unless there is disk_max"),
        ("disk_max", size(), "With more in its folders it is killed; or unlimited"),
        ("pids", whole(), "Processes and threads together"),
        ("gpu", whole(), "Short for devices: {gpu: N}"),
        ("devices", map(whole()), "Counts by kind"),
    ]);
    let unit = object(vec![
        ("name", text(), "Such as web.service"),
        ("text", text(), "The unit file"),
        ("companions", map(text()), "Unit files that are installed with it, by name"),
    ]);
    let output = object(vec![
        ("max_file_size", size(), "At which a file is rotated"),
        ("max_files", whole(), "Files kept of each stream"),
    ]);
    vec![
        ("command", texts(), "A list of arguments, or a line for the shell"),
        ("args", texts(), "Added to the command"),
        ("env", map(text()), "Environment variables"),
        ("resources", resources, "What it needs, and its limits"),
        ("user", text(), "USER or USER:GROUP"),
        ("workdir", text(), "Where it starts"),
        ("isolated", flag(), "In namespaces of its own"),
        ("unit", unit, "Run it as a systemd unit"),
        ("hook", word(Hook::WORDS), "When it runs, if it is no main task"),
        ("sidecar", flag(), "It runs for as long as the main tasks do"),
        ("order", whole(), "A prestart task waits for those with a lower number"),
        ("leader", flag(), "Its end ends the other tasks"),
        ("payload_file", text(), "Where a dispatch's payload goes"),
        ("stop_signal", json!({"type": "string", "examples": Signal::WORDS}), "SIGTERM by default"),
        ("kill_timeout", duration(), "Between the stop signal and the kill"),
        ("output", output, "Rotation of its output"),
    ]
}

fn container() -> Fields {
    let login = object(vec![
        ("username", text(), "At the registry"),
        ("password", text(), "As ${secret.NAME}"),
    ]);
    let ends = || vec![("source", text(), "On the host"), ("target", text(), "In the container")];
    let bind = [ends(), vec![("read_only", flag(), "It cannot write there")]].concat();
    let device = [ends(), vec![("permissions", text(), "Some of r, w and m")]].concat();
    vec![
        ("image", text(), "Run it as a container"),
        ("entrypoint", texts(), "In place of the image's"),
        ("pull", word(PullPolicy::WORDS), "When the image is pulled"),
        ("pull_timeout", duration(), "A pull that takes longer fails"),
        ("login", login, "For a private registry"),
        ("binds", list(text_or(bind)), "SOURCE:TARGET or SOURCE:TARGET:ro"),
        ("tmpfs", either(texts(), map(size())), "Paths, or sizes by path"),
        ("shm_size", size(), "Of /dev/shm"),
        ("ulimits", map(text()), "A number, unlimited or SOFT:HARD, by name"),
        ("sysctls", map(text()), "Kernel settings"),
        ("cap_add", texts(), "Capabilities to add"),
        ("cap_drop", texts(), "Capabilities to drop"),
        ("host_devices", list(text_or(device)), "Device files of the host"),
        ("container_labels", map(text()), "Labels on the container"),
        ("privileged", flag(), "It has the rights of the host's root"),
        ("host_pid", flag(), "It sees the host's processes"),
        ("read_only", flag(), "Of the root file system"),
        ("init", flag(), "The engine's init is the first process"),
    ]
}

fn files() -> Fields {
    let on_change = || {
        text_or(vec![
            ("script", texts(), "A command to run beside the task"),
            ("timeout", duration(), "For the script"),
            ("restart_on_error", flag(), "Restart the task if the script fails"),
        ])
    };
    let destination = || ("destination", text(), "Relative to the task's folder");
    let artifact = text_or(vec![
        ("url", text(), "What to fetch"),
        destination(),
        ("as_file", flag(), "The destination is the file's own path"),
        ("checksum", text(), "Such as sha256:HEX"),
        ("unpack", word(Unpack::WORDS), "The archive's format"),
        ("headers", map(text()), "Of the request"),
    ]);
    let template = object(vec![
        ("text", text(), "The template"),
        ("source", text(), "A file that holds the template instead"),
        destination(),
        ("delimiters", json!({"type": "array", "items": text()}), "In place of {{ and }}"),
        ("env", flag(), "Its lines join the environment"),
        ("permissions", text(), "Octal, such as 644"),
        ("on_change", on_change(), "restart, nothing, a signal or a script"),
        ("splay", duration(), "The longest random wait before on_change"),
        ("secrets", texts(), "Globs of further secrets that it may read"),
    ]);
    let mount = text_or(vec![
        ("volume", text(), "One of the group's volumes"),
        destination(),
        ("read_only", flag(), "It cannot write there"),
    ]);
    vec![
        ("secrets", either(texts(), map(text())), "Secrets as files: names, or names by file"),
        ("on_secret_change", on_change(), "restart, nothing, a signal or a script"),
        ("artifacts", list(artifact), "Fetched before it starts"),
        ("templates", list(template), "Files that are rendered for it"),
        ("mounts", list(mount), "VOLUME:DESTINATION or VOLUME:DESTINATION:ro"),
        ("nomad_folders", flag(), "Give it Nomad's local, secrets and alloc"),
    ]
}
