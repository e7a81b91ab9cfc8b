//! A task's GPUs and other devices.

use orch_core::{
    Name,
    model::gpu::WHOLE,
    spec::{GpuRequest, TaskSpec},
};

use super::rules::constraint;
use crate::{
    native::{form::Form, kinds::*},
    problem::Fault,
    read::scalars,
};

pub(super) fn devices(form: &mut Form, it: &mut TaskSpec) {
    let counts = named("counts by kind, such as `{gpu: 1}`", |_| whole());
    form.plain("devices", counts, &mut it.devices, "Counts by kind");
    let mut share = it.gpu.share_millis.map(u64::from);
    form.optional(
        "gpu_share",
        thousandths(scalars::gpus),
        &mut share,
        "The part of each of its GPUs",
    );
    it.gpu.share_millis =
        share.filter(|it| *it != u64::from(WHOLE)).map(|it| it.try_into().unwrap_or(u32::MAX));
    let amount = thousandths(|node| {
        let millis = scalars::gpus(node)?;
        let tried = TaskSpec::native(Vec::new()).ask_for_gpus(millis);
        tried.map(|()| millis).map_err(|why| Fault::new(node.at, why))
    });
    if let Some(millis) = form.alias("gpu", amount, "Whole GPUs, or a share of one such as 0.25") {
        if share.is_some() && (1..WHOLE.into()).contains(&millis) {
            form.fail("with `gpu_share`, `gpu` is the number of GPUs", None);
        }
        it.ask_for_gpus(millis).expect("it was tried when it was read");
    }
    let GpuRequest { models, memory_bytes, constraints, .. } = &mut it.gpu;
    form.plain(
        "gpu_model",
        texts(),
        models,
        "A model such as A100, or several of which any will do",
    );
    form.plain(
        "gpu_memory",
        size(),
        memory_bytes,
        "Of each GPU; without `gpu`, a share this large",
    );
    form.plain(
        "gpu_constraints",
        list(constraint()),
        constraints,
        "Such as `compute_capability >= 8`",
    );
    it.devices.retain(|_, count| *count > 0);
    if !form.has("gpu") && it.gpus().next().is_none() && it.gpu != GpuRequest::default() {
        it.devices.insert(Name::GPU, 1);
        if it.gpu.memory_bytes > 0 && share.is_none() {
            it.gpu.share_millis = Some(GpuRequest::LEAST_SHARE);
        }
    }
}
