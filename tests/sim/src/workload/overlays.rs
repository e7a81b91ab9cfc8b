//! Jobs whose containers are on overlay networks. The state's invariants check their addresses.

use orch_core::spec::{Container, JobSpec, Overlay};

/// Goes by the job's name, so that a job stays on its network through its versions.
pub(super) fn connect(spec: &mut JobSpec) {
    let overlay = match spec.name.as_str() {
        "r" => Overlay::Job,
        "t" => Overlay::Namespace,
        _ => return,
    };
    set(spec, Some(overlay));
    if !spec.problems().is_empty() {
        set(spec, None);
    }
}

fn set(spec: &mut JobSpec, overlay: Option<Overlay>) {
    for group in spec.groups.values_mut() {
        group.network.overlay = overlay;
        for task in group.tasks.values_mut() {
            task.container = overlay.map(|_| Box::new(Container::of("image")));
        }
    }
}
