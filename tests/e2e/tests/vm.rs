//! orch where most users run it: on Debian's kernel, with systemd and cgroup v2. `ops/vm-test` makes
//! the disk and runs these.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use orch_harness::{printed_by, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Longer than the guest gives a script.
const PATIENCE: Duration = Duration::from_secs(1300);
const BOOT_PATIENCE: Duration = Duration::from_secs(300);

/// It has a copy of the disk to itself.
struct Vm {
    qemu: Child,
    shell: BufReader<UnixStream>,
    folder: TempDir,
}

fn made(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("ORCH_VM").expect("ops/vm-test runs this")).join(name)
}

impl Vm {
    /// With the package installed.
    fn boot() -> Vm {
        let folder = TempDir::new().unwrap();
        let mut copy = Command::new("cp");
        printed_by(copy.arg("--sparse=always").arg(made("disk")).arg(folder.path())).unwrap();
        let (qemu, shell) = power_on(&folder);
        let mut vm = Vm { qemu, shell, folder };
        vm.await_boot();
        vm.run("dpkg --install /root/orch.deb");
        assert_eq!(vm.run("stat --file-system --format %T /sys/fs/cgroup"), "cgroup2fs\n");
        vm
    }

    fn line(&mut self, patience: Duration) -> String {
        let mut line = String::new();
        self.shell.get_ref().set_read_timeout(Some(patience)).unwrap();
        if self.shell.read_line(&mut line).unwrap_or(0) == 0 {
            let console = fs::read(self.folder.path().join("console")).unwrap();
            panic!("the machine is silent:\n{}", String::from_utf8_lossy(&console));
        }
        line
    }

    fn await_boot(&mut self) {
        while !self.line(BOOT_PATIENCE).ends_with("ready\n") {}
    }

    fn send(&mut self, script: &str) {
        writeln!(self.shell.get_mut(), "{}", BASE64_STANDARD.encode(script)).unwrap();
    }

    fn try_run(&mut self, script: &str) -> Result<String, String> {
        self.send(script);
        let line = self.line(PATIENCE);
        let (code, printed) = line.split_once(' ').unwrap();
        let printed = BASE64_STANDARD.decode(printed.trim()).unwrap();
        let printed = String::from_utf8_lossy(&printed).into_owned();
        if code == "0" {
            Ok(printed)
        } else {
            Err(format!("{script}: exit code {code}\n{printed}"))
        }
    }

    #[track_caller]
    fn run(&mut self, script: &str) -> String {
        self.try_run(script).unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    fn eventually(&mut self, script: &str) -> String {
        wait_for(script, || self.try_run(script))
    }

    fn submit(&mut self, job: Value) {
        self.run(&format!("orch run --detach - <<'END'\n{job}\nEND"));
    }

    fn await_status(&mut self, job: &str, text: &str) {
        self.eventually(&format!(
            "orch status {job} --json | grep -F '{text}' || {{ orch status {job}; false; }}"
        ));
    }

    fn start_orch(&mut self) {
        self.run("systemctl enable --now orch");
        self.eventually("orch host list | grep ready");
    }

    fn reboot(&mut self) {
        self.send("systemctl reboot");
        self.await_boot();
    }

    /// All that the guest has not written to its disk is lost.
    fn cut_power(&mut self) {
        self.qemu.kill().and_then(|()| self.qemu.wait()).unwrap();
        (self.qemu, self.shell) = power_on(&self.folder);
        self.await_boot();
    }
}

fn power_on(folder: &TempDir) -> (Child, BufReader<UnixStream>) {
    let socket = folder.path().join("shell");
    let _of_the_last_boot = fs::remove_file(&socket);
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.current_dir(folder).stdin(Stdio::null()).stderr(Stdio::null());
    // Inside another virtual machine, KVM can open and yet never start a guest.
    qemu.arg("-accel").arg(env::var_os("ORCH_VM_ACCEL").unwrap_or("tcg".into()));
    qemu.args("-nodefaults -display none -smp 2 -m 3G".split(' '));
    qemu.args(
        "-serial file:console -serial unix:shell,server=on -device virtio-rng-pci".split(' '),
    );
    qemu.args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]);
    qemu.arg("-kernel").arg(made("kernel")).arg("-initrd").arg(made("initrd"));
    let qemu = qemu.args(["-append", "root=/dev/vda rw console=ttyS0 quiet"]).spawn().unwrap();
    (qemu, BufReader::new(wait_for("QEMU", || UnixStream::connect(&socket))))
}

impl Drop for Vm {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}

#[test]
#[ignore = "ops/vm-test runs it"]
fn the_tests_of_drivers_limits_and_isolation_pass() {
    let mut vm = Vm::boot();
    let tests = [
        "ORCH_TEST_IN_OWN_MACHINE=1 test-process --skip docker",
        "ORCH=/usr/bin/orch test-e2e limits:: pressure:: teams:: secrets_on_a_host",
    ];
    let results = tests.map(|command| vm.try_run(&format!("{command} --test-threads 2")));
    for printed in results.iter().map(|it| it.as_ref().unwrap_or_else(|error| error)) {
        println!("{printed}");
    }
    assert!(results.iter().all(|it| it.as_ref().is_ok_and(|it| !it.contains(" 0 passed"))));
}

#[test]
#[ignore = "ops/vm-test runs it"]
fn limits_hold_under_the_packaged_unit_through_its_restart_and_a_reload() {
    let mut vm = Vm::boot();
    vm.start_orch();
    let resources = json!({"cpu": 0.5, "cpu_max": 1, "memory": "32MiB", "pids": 50});
    vm.submit(json!({"name": "web", "command": ["sleep", "901"], "resources": resources}));
    let unit = json!({"name": "db.service", "text": "[Service]\nExecStart=/bin/sleep 902"});
    vm.submit(json!({"name": "db", "unit": unit, "resources": resources}));
    let limits = "for it in 901 902; do pid=$(pgrep -xf \"(/bin/)?sleep $it\"); echo $pid; \
                  cd /sys/fs/cgroup/$(cut -d: -f3 /proc/$pid/cgroup); \
                  cat cpu.weight cpu.max memory.max pids.max; done";
    let before = vm.eventually(limits);
    assert_eq!(before.matches("\n50\n100000 100000\n33554432\n50\n").count(), 2, "{before}");
    vm.run("systemctl restart orch; systemctl daemon-reload; systemctl daemon-reexec");
    vm.eventually("orch exec web -- true");
    assert_eq!(vm.run(limits), before);
    let hog = vm.try_run("orch run --memory 16MiB -- dd if=/dev/zero of=/dev/null bs=100M count=1");
    assert!(hog.unwrap_err().contains("ran out of memory"));
}

#[test]
#[ignore = "ops/vm-test runs it"]
fn work_comes_back_after_a_reboot_and_a_power_cut_and_nothing_acknowledged_is_lost() {
    let mut vm = Vm::boot();
    vm.start_orch();
    let note =
        |name| format!("echo $DB_PASSWORD >> /var/{name}; sync /var/{name} /var; exec sleep 900");
    let env = json!({"DB_PASSWORD": "hush-value"});
    vm.submit(json!({"name": "web", "command": note("web"), "env": env}));
    vm.submit(json!({"name": "work", "kind": "batch", "command": note("work"), "env": env}));
    let text = format!("[Service]\nExecStart=/bin/sh -c '{}'", note("unit").replace('$', "$$"));
    vm.submit(json!({"name": "unit", "unit": {"name": "own.service", "text": text}, "env": env}));
    vm.run("orch run --name once -- sh -c 'echo ran >> /var/once'; sync");
    let have_started = |vm: &mut Vm, times| {
        for job in ["web", "work", "unit"] {
            vm.eventually(&format!("test $(grep -c hush /var/{job}) = {times}"));
            vm.await_status(job, "\"phase\":\"running\"");
        }
        assert_eq!(vm.run("cat /var/once"), "ran\n");
    };
    have_started(&mut vm, 1);
    vm.reboot();
    have_started(&mut vm, 2);
    vm.run("for it in $(seq 20); do orch run --detach --name last-$it --cpu 999 -- true; done");
    vm.cut_power();
    have_started(&mut vm, 3);
    assert_eq!(vm.run("orch status | grep -c last-"), "20\n");
    vm.run("orch replay --from 0; systemctl stop orch; orch store verify");
    let on_disk = "find /var/lib/orch -xdev -type f -exec grep -l hush-value {} + || true";
    assert_eq!(vm.run(on_disk), "");
}

#[test]
#[ignore = "ops/vm-test runs it"]
fn nfs_exports_are_mounted_for_their_attempts_and_their_data_is_never_deleted() {
    let mut vm = Vm::boot();
    vm.run(
        "mkdir -m 777 /srv/share; mkdir -p /etc/exports.d /etc/nfs.conf.d; \
         printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' > /etc/nfs.conf.d/short.conf; \
         echo '/srv/share 127.0.0.1(rw,no_root_squash,no_subtree_check)' > /etc/exports.d/t.exports; \
         systemctl restart nfs-server",
    );
    // A server that has just started lets no file be opened until its grace time is over.
    vm.eventually("mount -t nfs 127.0.0.1:/srv/share /mnt");
    vm.run("touch /mnt/probe && rm /mnt/probe && umount /mnt");
    vm.start_orch();
    vm.run("orch volume create share --nfs 127.0.0.1:/srv/share --mount-flag noatime");
    let job = |name: &str, kind: &str, volume: Value, script: &str| json!({"name": name, "kind": kind, "command": script, "volumes": {"v": volume}, "mounts": ["v:data"]});
    let script = "stat -f -c %T data/ >> data/seen; exec sleep 900";
    vm.submit(job("db", "service", json!({"named": "share"}), script));
    vm.eventually(
        "grep -x nfs /srv/share/seen || { orch status db; grep nfs /proc/mounts; false; }",
    );
    let mounts = "grep -F 127.0.0.1:/srv/share /proc/mounts";
    assert!(vm.run(mounts).contains("noatime"));

    // The mount outlasts the agent, which must also find it again.
    vm.run("systemctl restart orch");
    vm.eventually("orch exec db -- cat data/seen");
    let export = json!({"nfs": "127.0.0.1:/srv/share", "read_only": true});
    let mut reader = job("reader", "batch", export, "grep nfs /data/seen && ! touch /data/new");
    (reader["isolated"], reader["mounts"]) = (true.into(), json!(["v:/data"]));
    vm.submit(reader);
    vm.await_status("reader", "\"phase\":\"completed\"");
    vm.submit(job("typo", "batch", json!({"nfs": "127.0.0.1:/srv/other"}), "true"));
    vm.await_status("typo", "\"phase\":\"failed\"");
    assert!(vm.run("orch status typo").contains("cannot mount 127.0.0.1:/srv/other"));

    vm.run("orch stop db --purge");
    vm.eventually(&format!("! {mounts}"));
    assert!(vm.eventually("orch volume delete share").contains("left its storage"));
    assert_eq!(vm.run("ls /srv/share; cat /srv/share/seen"), "seen\nnfs\n");
}
