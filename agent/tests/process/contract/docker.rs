use std::{
    path::{Path, PathBuf},
    process::Command,
};

use orch_agent::{DockerSettings, drivers::DriverSettings};
use orch_core::{
    JobKey, Name,
    spec::{Container, Network, NetworkMode, PullPolicy, TaskSpec},
};
use orch_reconciler::run::{ContainerLaunch, Launch, TASK_DIR_INSIDE};

use super::Fixture;

const TEST_IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/test-image");

pub(super) fn lacking() -> Option<&'static str> {
    let answers = Command::new("docker").arg("version").output();
    (!answers.is_ok_and(|output| output.status.success())).then_some("Docker")
}

pub(super) struct Docker {
    root: PathBuf,
    image: String,
}

impl Fixture for Docker {
    fn new(root: &Path) -> Self {
        let hash = blake3::hash(root.as_os_str().as_encoded_bytes());
        let image = format!("orch-test-contract:{:.16}", hash.to_hex());
        let made = Command::new(TEST_IMAGE).arg(&image).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        Docker { root: root.into(), image }
    }

    fn settings(&self) -> DriverSettings {
        let docker = DockerSettings { socket: "/var/run/docker.sock".into(), config_file: None };
        DriverSettings { docker: Some(docker), ..DriverSettings::default() }
    }

    fn adapt_spec(&self, task: &mut TaskSpec) {
        let container = Container { pull: PullPolicy::Never, ..Container::of(&self.image) };
        task.container = Some(Box::new(container));
    }

    fn adapt_launch(&self, launch: &mut Launch, task: &TaskSpec) {
        launch.env.insert("DIR".into(), TASK_DIR_INSIDE.into());
        launch.container = Some(Box::new(ContainerLaunch {
            job: JobKey { namespace: Name::DEFAULT, name: Name::DEFAULT },
            group: Name::DEFAULT,
            index: 0,
            task: task.clone(),
            // The quickest to make. The end-to-end tests cover the others.
            is_batch: false,
            network: Network { mode: NetworkMode::Host, ..Network::default() },
            network_sysctls: Default::default(),
            published: Default::default(),
            routes: None,
            overlay: None,
            grants: Vec::new(),
        }));
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        let _ = Command::new(TEST_IMAGE).args(["--remove", &self.image]).arg(&self.root).output();
    }
}
