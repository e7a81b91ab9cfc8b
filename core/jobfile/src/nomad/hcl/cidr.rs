//! The functions of IPv4 and IPv6 prefixes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    functions::Answer,
    value::{expected, whole},
};

const NO_ROOM: &str = "the prefix has no room";

struct Prefix {
    net: IpNet,
    first: u128,
    last: u128,
}

impl Prefix {
    fn of(value: &Value) -> Result<Self, String> {
        let net = value.as_str().and_then(|written| written.parse::<IpNet>().ok());
        let net = net.ok_or_else(|| expected("a prefix such as 10.0.0.0/16", value))?;
        let [first, last] = [net.network(), net.broadcast()].map(|address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        });
        Ok(Prefix { net, first, last })
    }

    fn address(&self, bits: Option<u128>) -> Result<IpAddr, String> {
        let bits = bits.filter(|it| (self.first..=self.last).contains(it)).ok_or(NO_ROOM)?;
        Ok(match self.net {
            IpNet::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
            IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
        })
    }

    /// The length of a prefix that has so many more bits, and how many addresses it holds.
    fn longer(&self, more: &Value) -> Result<(u8, u128), String> {
        let length =
            u8::try_from(whole(more)?).ok().and_then(|it| it.checked_add(self.net.prefix_len()));
        let size =
            |length| 1_u128.checked_shl(self.net.max_prefix_len().checked_sub(length)?.into());
        Ok(length.zip(length.and_then(size)).ok_or(NO_ROOM)?)
    }
}

pub(super) fn netmask(arguments: &[Value]) -> Answer {
    Ok(Prefix::of(&arguments[0])?.net.netmask().to_string().into())
}

/// A negative number counts from the end.
pub(super) fn host(arguments: &[Value]) -> Answer {
    let (prefix, number) = (Prefix::of(&arguments[0])?, i128::from(whole(&arguments[1])?));
    let bits = match number {
        0.. => prefix.first.checked_add_signed(number),
        _ => prefix.last.checked_add_signed(number + 1),
    };
    Ok(prefix.address(bits)?.to_string().into())
}

pub(super) fn subnet(arguments: &[Value]) -> Answer {
    let prefix = Prefix::of(&arguments[0])?;
    let (length, size) = prefix.longer(&arguments[1])?;
    let offset = u128::try_from(whole(&arguments[2])?).ok().and_then(|it| it.checked_mul(size));
    let first = prefix.address(offset.and_then(|it| it.checked_add(prefix.first)))?;
    Ok(format!("{first}/{length}").into())
}

/// One after another, each at the next place that suits its size.
pub(super) fn subnets(arguments: &[Value]) -> Answer {
    let prefix = Prefix::of(&arguments[0])?;
    let mut next = Some(prefix.first);
    let subnet = |more| {
        let (length, size) = prefix.longer(more)?;
        let start = next.and_then(|it| it.checked_next_multiple_of(size));
        next = start.and_then(|it| it.checked_add(size));
        Ok(Value::from(format!("{}/{length}", prefix.address(start)?)))
    };
    arguments[1..].iter().map(subnet).collect()
}
