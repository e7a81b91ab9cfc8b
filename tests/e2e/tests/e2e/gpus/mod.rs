//! GPUs that an agent finds through a stand-in for NVIDIA's library, and pinned cores.

use std::process::Command;

use orch_harness::{Cli, Daemon, Machine, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::script_job;

/// The daemon goes before its sandbox.
fn up(flags: &[&str], prepare: impl FnOnce(&Sandbox)) -> (Daemon, Cli, Sandbox) {
    let sandbox = Sandbox::default();
    sandbox.write("nvml.c", include_str!("nvml.c"));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"]);
    assert!(compile.current_dir(sandbox.root()).status().unwrap().success());
    prepare(&sandbox);
    let mut path = sandbox.root().as_os_str().to_owned();
    std::env::var_os("LD_LIBRARY_PATH").into_iter().for_each(|it| path.extend([":".into(), it]));
    let (cli, args) = (sandbox.cli("data"), [&["up", "--name", "a", "--cpu", "8"], flags].concat());
    let mut daemon = Daemon::new(&cli, &args).prepared("a", move |command| {
        command.env("LD_LIBRARY_PATH", &path);
    });
    daemon.start(1);
    (daemon, cli, sandbox)
}

fn host(cli: &Cli) -> Value {
    cli.json(&["host", "list"])["hosts"][0].clone()
}

fn given(cli: &Cli, flags: &[&str]) -> String {
    let tell = ["--", "sh", "-c", "echo $ORCH_DEVICE_GPU $ORCH_GPU_SHARE"];
    cli.ok(&[&["run"], flags, &tell].concat()).trim().into()
}

#[test]
fn an_agent_finds_its_gpus_and_tasks_choose_among_them() {
    let (mut daemon, cli, sandbox) = up(&[], |_| {});
    let found = host(&cli);
    assert_eq!(found["devices"]["gpu"]["ids"], json!(["GPU-0", "GPU-1", "GPU-2", "GPU-3"]));
    assert_eq!(found["devices"]["nvidia.com/mig-1g.5gb"]["ids"], json!(["MIG-5", "MIG-6"]));
    let said = |name: &str| found["attributes"][name].as_str().unwrap().to_owned();
    let fields = ["model", "memory_mib", "numa_node", "links", "compute_capability"];
    let third = fields.map(|field| said(&format!("gpu.GPU-2.{field}")));
    assert_eq!(third, ["NVIDIA A100-SXM4-40GB", "40960", "1", "NV2,SYS,X,PIX,SYS", "8.0"]);
    assert!(cli.ok(&["host", "show", "a"]).contains("Tesla T4"));

    assert_eq!(given(&cli, &["--gpu", "2"]), "GPU-0,GPU-2 1");
    assert_eq!(given(&cli, &["--name", "quarter", "--gpu", "H100,t4:0.25"]), "GPU-3 0.25");
    assert_eq!(given(&cli, &["--gpu-memory", "20GiB"]), "GPU-0 0.5");
    assert!(cli.ok(&["why", "quarter"]).contains("fragmentation"));
    assert!(
        cli.run(&["run", "--gpu", "1.5", "--", "true"]).exits(2).stderr.contains("cannot span")
    );
    let slice = "resources: {devices: {nvidia.com/mig-1g.5gb: 1}}";
    cli.submit(&script_job("slice", "batch", "echo $CUDA_VISIBLE_DEVICES >> $S/slice", slice));
    assert_eq!(sandbox.wait_for_lines("slice", 1), ["MIG-5"]);

    // As after an upgrade of the driver's packages.
    sandbox.write("mismatch", "");
    daemon.terminate();
    daemon.start(1);
    assert_eq!(given(&cli, &["--gpu", "T4:1"]), "GPU-3 1");
}

#[test]
fn a_failed_gpu_is_kept_out_of_use_and_its_task_moves() {
    let (_daemon, cli, sandbox) = up(&["--device", "gpu=4"], |it| it.write("lost-0", ""));
    assert_eq!(host(&cli)["devices"], json!({"gpu": {"ids": ["1", "2", "3"], "used": 0}}));
    let script = "echo $ORCH_DEVICE_GPU >> $S/seen; exec sleep 900";
    cli.submit(&script_job("train", "service", script, "resources: {gpu: 0.5}"));
    assert_eq!(sandbox.wait_for_lines("seen", 1), ["1"]);

    // A program's own page fault is no failure of its GPU.
    sandbox.write("xid-3", "31");
    wait_until("the event to be read", || !sandbox.root().join("xid-3").exists());
    sandbox.write("lost-2", "");
    sandbox.write("xid-1", "48");
    wait_until("the task to move", || sandbox.lines("seen").last().is_some_and(|it| it == "3"));
    let shown = cli.ok(&["host", "show", "a"]);
    assert!(shown.contains("Xid 48") && shown.contains("GPU is lost"), "{shown}");
    assert_eq!(host(&cli)["devices"]["gpu"]["ids"], json!(["3"]));
}

#[test]
fn pinned_tasks_get_a_core_each_also_after_a_restart_of_the_agent() {
    let mut machine = Machine::up();
    let script = "echo $ORCH_CORES $(awk '/Cpus_allowed_list/ {print $2}' /proc/self/status) >> $S/cores; \
                  exec sleep 900";
    let pinned = "resources: {cpu: 1, pin_cores: true}";
    machine.submit(&script_job("one", "service", script, pinned));
    machine.wait_for_pids("one", 1);
    machine.sandbox.wait_for_lines("cores", 1);
    machine.crash_and_restart();
    machine.submit(&script_job("two", "service", script, pinned));
    let lines = machine.sandbox.wait_for_lines("cores", 2);
    for (told, allowed) in lines.iter().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(told, allowed);
    }
    let has_two = rustix::thread::sched_getaffinity(None).unwrap().count() > 1;
    assert_eq!(lines[0] != lines[1], has_two);
}
