//! Keeps an instance's overlay network, and the names on it, as the log has them.

use std::sync::Arc;

use orch_core::{
    gotemplate::{Halt, Sources},
    protocol::subscription::{Found, Input},
    state::overlay::{MAX_MEMBERS, Member},
};
use orch_reconciler::{
    Recipe,
    run::{Launch, Membership},
};

use super::{
    known::Reader,
    layout::Layout,
    peers::{self, Directory},
    worker::Worker,
};
use crate::drivers::{Driver, check_host_for_overlays};

impl Worker {
    fn has_overlay(&self) -> bool {
        self.recipe.claim.group().network.overlay.is_some()
            && self.recipe.task().container.is_some()
    }

    pub(super) async fn prepare_overlay(
        &mut self,
        layout: &Arc<Layout>,
        launch: &mut Launch,
    ) -> Result<(), String> {
        if !self.has_overlay() {
            return Ok(());
        }
        let membership = self.wait_for(layout, |recipe, _, reader| read(recipe, reader)).await?;
        if is_made(&membership).await? {
            self.write_hosts(layout, directory(&membership)).await?;
            launch.mounts.push(peers::mount(layout));
            if let Some(container) = &mut launch.container {
                container.overlay = Some(membership);
            }
        }
        Ok(())
    }

    /// `given` is what the last call put in place. Members come before their names.
    pub(super) async fn refresh_overlay(
        &mut self,
        layout: &Arc<Layout>,
        given: &mut Option<Membership>,
    ) -> Result<(), String> {
        if !self.has_overlay() {
            return Ok(());
        }
        let membership = self.membership().map_err(|halt| halt.to_string())?;
        if given.as_ref() == Some(&membership) || !is_made(&membership).await? {
            return Ok(());
        }
        *given = None;
        let updated = self.drivers.update_overlay(self.recipe.id, membership.clone()).await;
        self.write_hosts(layout, directory(&membership)).await?;
        updated.map_err(|error| error.to_string())?;
        *given = Some(membership);
        Ok(())
    }

    /// Unlike [`Worker::attempt`], it leaves a change that has come in for the next round to see.
    fn membership(&mut self) -> Result<Membership, Halt> {
        let known = self.known.borrow().clone();
        let mut reader = Reader::new(known, self.recipe.clone(), self.task_of(), self.given.time);
        let result = read(&self.recipe, &mut reader);
        self.ask(reader.used);
        result
    }
}

fn read(recipe: &Recipe, reader: &mut Reader) -> Result<Membership, Halt> {
    let Found::Overlay(mut others) = Sources::read(reader, Input::Overlay)? else {
        return Err("the server has answered another question".into());
    };
    let Some(position) = others.iter().position(|it| it.attempt == recipe.id.attempt) else {
        return Err(Halt::Waiting(format!("a place among its overlay's {MAX_MEMBERS} instances")));
    };
    let (group, ports) = (recipe.claim.group(), &recipe.claim.progress.placement.ports);
    let checked = group.checks.iter().filter_map(|check| {
        let label = check.probe.port()?;
        let assigned = ports.get(label).map(|it| group.port_inside(label, *it).unwrap_or(*it));
        assigned.or_else(|| group.literal_port(label))
    });
    Ok(Membership { own: others.remove(position), others, checked_ports: checked.collect() })
}

/// On a host that cannot make it, the engine's bridge serves for as long as all members are there.
async fn is_made(Membership { own, others, .. }: &Membership) -> Result<bool, String> {
    match (check_host_for_overlays().await, others.iter().find(|it| it.host != own.host)) {
        (Ok(()), _) => Ok(true),
        (Err(_), None) => Ok(false),
        (Err(why), Some(Member { host, .. })) => Err(format!(
            "reaching instances on host {host} takes root, iproute2, iptables and VXLAN here: {why}"
        )),
    }
}

/// Its own line is the first, so that the job's name and its aliases lead to itself first.
fn directory(membership: &Membership) -> Directory {
    let mut directory = Directory::default();
    for member in std::iter::once(&membership.own).chain(&membership.others) {
        directory.add(member.address.into(), &member.names);
    }
    directory
}
