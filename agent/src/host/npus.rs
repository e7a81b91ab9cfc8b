//! The addresses of a host's Ascend NPUs, each of which has a network port of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::IpAddr,
};

use orch_core::{Name, state::job_devices};

type Devices = BTreeMap<Name, BTreeSet<Name>>;

/// Where Ascend's `hccn_tool` keeps them.
const FILE: &str = "/etc/hccn.conf";
const KINDS: &str = "huawei.com/Ascend";

/// One for each kind that the host offers, if all its devices have an address.
pub(super) fn attributes(devices: &Devices) -> Vec<(String, String)> {
    attributes_from(&fs::read_to_string(FILE).unwrap_or_default(), devices)
}

fn attributes_from(file: &str, devices: &Devices) -> Vec<(String, String)> {
    let address_of = |id: &str| {
        let settings = file.lines().filter_map(|line| line.split_once('='));
        let mut own = settings.filter(|(key, _)| key.trim().strip_prefix("address_") == Some(id));
        Some(format!("{id}={}", own.next_back()?.1.trim().parse::<IpAddr>().ok()?))
    };
    let kinds = devices.iter().filter(|(kind, _)| kind.starts_with(KINDS));
    let listed = kinds.filter_map(|(kind, ids)| {
        let addresses: Vec<_> = ids.iter().map(|id| address_of(id)).collect::<Option<_>>()?;
        Some((job_devices::addresses_attribute(kind), addresses.join(",")))
    });
    listed.filter(|(_, addresses)| !addresses.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_listed_once_each_of_its_devices_has_an_address() {
        let ids = ["0", "1"].map(|id| id.parse().unwrap());
        let devices = [("huawei.com/Ascend910".parse().unwrap(), ids.into())].into();
        let first = "address_0=10.1.0.5\r\nnetmask_0=255.0.0.0\naddress_10=10.1.0.9\n";
        assert!(attributes_from(first, &devices).is_empty());
        let listed = attributes_from(&format!("{first}address_1 = 10.1.0.6"), &devices);
        let name = "device.huawei.com/Ascend910.addresses";
        assert_eq!(listed, [(name.into(), "0=10.1.0.5,1=10.1.0.6".into())]);
    }
}
