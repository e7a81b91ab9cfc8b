//! The devices of the task's own job.

use super::{misunderstood, name};
use crate::{
    gotemplate::{
        Halt,
        functions::Context,
        value::{Value, text},
    },
    protocol::subscription::{Found, Input},
};

/// The instances that hold devices of a kind. `Rank` counts the devices through the whole job.
pub(super) fn of_job(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let input = Input::Devices(name(&text(&arguments[0]))?);
    let Found::Devices(holders) = context.sources.read(input)? else { return Err(misunderstood()) };
    let mut ranks = 0..;
    let described = holders.into_iter().map(|it| {
        let devices = it.devices.into_iter().zip(&mut ranks).map(|((id, address), rank)| {
            Value::record([
                ("ID", id.as_str().into()),
                ("Address", address.unwrap_or_default().into()),
                ("Rank", Value::Int(rank)),
            ])
        });
        Value::record([
            ("Group", it.group.as_str().into()),
            ("Index", Value::Int(it.index.into())),
            ("Node", it.host.as_str().into()),
            ("NodeAddress", it.host_address.into()),
            ("Devices", devices.collect()),
        ])
    });
    Ok(described.collect())
}
