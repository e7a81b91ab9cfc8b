use super::object::{Object, peek_text};
use crate::read::scalars;

/// Who a container runs as. Its own settings go over its pod's.
#[derive(Clone, Copy, Default)]
pub(super) struct Identity {
    user: Option<u32>,
    group: Option<u32>,
    must_not_be_root: bool,
}

impl Identity {
    /// Reads what the security contexts of a pod and of a container have in common.
    pub(super) fn read(security: &Object, outer: Identity) -> Self {
        for field in ["seccompProfile", "appArmorProfile"] {
            let kind = security.get(field).and_then(|profile| peek_text(profile, &["type"]));
            if kind != Some("RuntimeDefault") {
                security.unsupported(&[field], "containers get the profile `RuntimeDefault`");
            }
        }
        security.unsupported(&["seLinuxOptions"], "containers get the engine's default label");
        security.no_effect(&["windowsOptions"], "every host runs Linux");
        Identity {
            user: security.whole("runAsUser").or(outer.user),
            group: security.whole("runAsGroup").or(outer.group),
            must_not_be_root: (security.read("runAsNonRoot", scalars::flag))
                .unwrap_or(outer.must_not_be_root),
        }
    }

    pub(super) fn user(self, security: &Object) -> Option<String> {
        if self.must_not_be_root && self.user == Some(0) {
            security.fault("runAsUser", "`runAsNonRoot` forbids `runAsUser: 0`");
        } else if self.user.is_none() && (self.must_not_be_root || self.group.is_some()) {
            let what = "`runAsNonRoot` or `runAsGroup` with the image's own user";
            security.notes.unsupported(security.at, what, "add `runAsUser`");
        }
        let user = self.user?;
        Some(self.group.map_or_else(|| user.to_string(), |group| format!("{user}:{group}")))
    }
}
