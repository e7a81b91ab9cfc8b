//! The names under which hosts tell of their GPUs.
//!
//! What is known of one GPU is in the host's attributes, as `gpu.ID.FIELD`. `gpu.FIELD`, which may
//! be a label, speaks for all of the host's GPUs.

use crate::{Dimension, Name};

/// The thousandths in one device.
pub const WHOLE: u32 = 1000;

pub const MODEL: &str = "model";
pub const MEMORY_MIB: &str = "memory_mib";
pub const NUMA_NODE: &str = "numa_node";
/// Its place among the host's GPUs, which is also its place in each one's [`LINKS`].
pub const INDEX: &str = "index";
/// The way to each of the host's GPUs, in the words of `nvidia-smi topo -m`, with commas between.
pub const LINKS: &str = "links";
/// Why it is kept out of use.
pub const FAILURE: &str = "failure";

/// Kubernetes' word for [`Name::GPU`]. A task that asks for one gets the devices of either.
pub const KUBERNETES_KIND: &str = "nvidia.com/gpu";
/// With a profile such as `1g.5gb` after it, the kind of a slice of a GPU.
pub const MIG_KIND_PREFIX: &str = "nvidia.com/mig-";
pub const DIMENSION: Dimension = Dimension::Device(Name::GPU);

pub fn is_gpu(kind: &str) -> bool {
    kind == Name::GPU.as_str() || kind == KUBERNETES_KIND
}

/// The kind under which such a device is counted.
pub fn counted_as(kind: &Name) -> &Name {
    static GPU: Name = Name::GPU;
    if kind.as_str() == KUBERNETES_KIND { &GPU } else { kind }
}

pub fn attribute(id: &str, field: &str) -> String {
    format!("gpu.{id}.{field}")
}

/// Whether the words of `wanted` come in a row in `model`, in any case. So `A100` names
/// `NVIDIA A100-SXM4-40GB`, and `A10` does not.
pub fn names_model(wanted: &str, model: &str) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
    }
    (0..words(model).count()).any(|skipped| {
        let mut rest = words(model).skip(skipped);
        words(wanted).all(|word| rest.next().is_some_and(|it| it.eq_ignore_ascii_case(word)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_named_by_whole_words() {
        let names = |wanted| names_model(wanted, "NVIDIA A100-SXM4-40GB");
        assert!(["A100", "a100 sxm4", "40gb", "NVIDIA A100-SXM4-40GB"].into_iter().all(names));
        assert!(!["A10", "A100-40GB", "40GB PCIe", "H100"].into_iter().any(names));
    }
}
