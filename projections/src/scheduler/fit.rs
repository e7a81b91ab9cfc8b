//! Whether an instance may go on a host. Evaluations, awards, wake-ups and explanations all ask here.

use orch_core::{
    HostState, Name, Obstacle, Resources, Seq, format_bytes, format_cores,
    spec::{GroupSpec, JobKind},
    state::{Host, Job},
};

/// What one instance of a group needs.
pub(super) struct Need<'a> {
    pub job: &'a Job,
    pub name: &'a Name,
    pub group: &'a GroupSpec,
    pub resources: Resources,
}

/// Groups with the same shape fit on the same hosts, so one can be tried for all.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub resources: Resources,
    static_ports: Vec<u16>,
    has_dynamic_ports: bool,
    /// Set if the answer depends on the job itself.
    owner: Option<(Seq, Name)>,
}

/// What the evaluation under way has already put on a host.
#[derive(Clone, Default)]
pub(super) struct Planned {
    pub resources: Resources,
    pub static_ports: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Misfit {
    Lost,
    Silent,
    Cpu(u64),
    Memory(u64),
    Disk(u64),
    PortAssigned(u16),
    Obstacle(Obstacle),
}

impl<'a> Need<'a> {
    pub(super) fn of(job: &'a Job, group: &Name) -> Option<Self> {
        let (name, group) = job.spec().groups.get_key_value(group)?;
        Some(Need { job, name, group, resources: group.resources() })
    }

    pub(super) fn shape(&self) -> Shape {
        Shape {
            resources: self.resources,
            static_ports: self.group.static_ports().collect(),
            has_dynamic_ports: self.group.dynamic_ports() > 0,
            owner: (self.job.spec().kind == JobKind::System)
                .then(|| (self.job.id, self.name.clone())),
        }
    }

    pub(super) fn check(&self, host: &Host, planned: &Planned) -> Result<(), Misfit> {
        let (need, free) = (self.resources, host.free() - planned.resources);
        let is_taken = |port: &u16| host.has_assigned(*port) || planned.static_ports.contains(port);
        if host.state == HostState::Lost {
            Err(Misfit::Lost)
        } else if need.cpu_millis > free.cpu_millis {
            Err(Misfit::Cpu(need.cpu_millis))
        } else if need.memory_bytes > free.memory_bytes {
            Err(Misfit::Memory(need.memory_bytes))
        } else if need.disk_bytes > free.disk_bytes {
            Err(Misfit::Disk(need.disk_bytes))
        } else if let Some(port) = self.group.static_ports().find(is_taken) {
            Err(Misfit::PortAssigned(port))
        } else if let Some(obstacle) =
            host.obstacles.iter().find(|obstacle| self.is_hindered_by(obstacle))
        {
            Err(Misfit::Obstacle(obstacle.clone()))
        } else {
            Ok(())
        }
    }

    fn is_hindered_by(&self, obstacle: &Obstacle) -> bool {
        match obstacle {
            Obstacle::PortInUse(port) => self.group.static_ports().any(|own| own == *port),
            Obstacle::NoDynamicPorts => self.group.dynamic_ports() > 0,
            Obstacle::DiskFull => true,
        }
    }
}

impl Shape {
    /// Sorts before every shape that needs this much or more.
    pub(super) fn first_with(resources: Resources) -> Shape {
        Shape { resources, ..Shape::default() }
    }
}

impl Planned {
    pub(super) fn add(&mut self, need: &Need) {
        self.resources += need.resources;
        self.static_ports.extend(need.group.static_ports());
    }
}

impl Misfit {
    /// As in `8 have under 4 GiB of memory free`.
    pub(super) fn of_hosts(&self, hosts: usize) -> String {
        let (is, has) = if hosts == 1 { ("is", "has") } else { ("are", "have") };
        let text = match self {
            Misfit::Lost => format!("{is} lost"),
            Misfit::Silent => format!("{has} not answered an offer"),
            Misfit::Cpu(1000) => format!("{has} under 1 core of cpu free"),
            Misfit::Cpu(need) => format!("{has} under {} cores of cpu free", format_cores(*need)),
            Misfit::Memory(need) => format!("{has} under {} of memory free", format_bytes(*need)),
            Misfit::Disk(need) => format!("{has} under {} of disk free", format_bytes(*need)),
            Misfit::PortAssigned(port) => format!("{has} port {port} assigned"),
            Misfit::Obstacle(obstacle) => format!("declined because {obstacle}"),
        };
        format!("{hosts} {text}")
    }
}
