//! Each form of source is cut into [`Row`]s of text, and rows become machines in this one place.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use orch_core::{
    Name, Timestamp, format_bytes,
    model::inventory::{
        DateOrder, InventoryConfig, MAX_MACHINE_BYTES, MAX_MACHINES, MAX_SOURCE_BYTES, Machine,
        MachineState, Source,
    },
};

use super::{Listing, dates, json, table};
use crate::read::table::plain;
use crate::{problem::quoted, read::text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Serial,
    Role,
    Rack,
    Index,
    Addresses,
    Labels,
    Registered,
    Retires,
    State,
    Duration,
    Since,
}

/// Each field's names, in lower case and without punctuation.
pub(super) const NAMES: [(Field, &[&str]); 11] = [
    (Field::Serial, &["serial", "serialnumber", "serialno", "sn", "servicetag"]),
    (Field::Role, &["role"]),
    (Field::Rack, &["rack", "racknumber", "rackno"]),
    (Field::Index, &["indexinrack", "index", "slot"]),
    (Field::Addresses, &["ipv4", "ip", "address", "addresses", "ipaddress", "ipv4address"]),
    (Field::Labels, &["labels"]),
    (Field::Registered, &["registerdate", "registered", "registrationdate"]),
    (Field::Retires, &["retiredate", "retires", "retirementdate"]),
    (Field::State, &["state", "status"]),
    (Field::Duration, &["duration"]),
    (Field::Since, &["timestamp", "since"]),
];

impl Field {
    pub(super) fn named(name: &str) -> Option<Field> {
        let name = plain(name);
        let bare = ["spec", "status"].iter().find_map(|part| name.strip_prefix(part));
        let is_it = |known: &&str| *known == name || Some(*known) == bare;
        NAMES.iter().find(|(_, names)| names.iter().any(is_it)).map(|(field, _)| *field)
    }
}

/// One machine as it was written. A field that is there and empty is not the same as none.
#[derive(Default)]
pub(super) struct Row {
    /// Such as `line 7`.
    pub place: String,
    pub fields: BTreeMap<Field, String>,
    pub labels: BTreeMap<String, String>,
    /// The file ends with it, and without a line break.
    pub is_open: bool,
}

/// Every machine of a GraphQL reply, a machine list or a CSV, which is told by its content.
pub fn read_machines(
    bytes: &[u8],
    config: &InventoryConfig,
    now: Timestamp,
) -> Result<Listing, String> {
    let text = decode(bytes)?;
    let start: String = text.chars().filter(|c| !c.is_whitespace()).take(2).collect();
    match &*start {
        "" => Ok(Listing::default()),
        // A title may start with a bracket too.
        _ if start.starts_with('{') || ["[", "[{", "[]"].contains(&&*start) => {
            machines(json::rows(&text)?, config, now)
        }
        _ => machines(table::rows(&text)?, config, now),
    }
}

/// Every machine of what sabakan answered.
pub fn read_reply(
    bytes: &[u8],
    config: &InventoryConfig,
    now: Timestamp,
) -> Result<Listing, String> {
    machines(json::rows(&decode(bytes)?)?, config, now)
}

/// A spreadsheet's plain CSV is in the system's code page, which is taken for Latin-1.
fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_SOURCE_BYTES {
        return Err(format!("it is larger than {}", format_bytes(MAX_SOURCE_BYTES as u64)));
    }
    let text = text::decode_any_size(bytes).unwrap_or_else(|_| {
        let latin: String = bytes.iter().copied().map(char::from).collect();
        latin.replace("\r\n", "\n").replace('\r', "\n")
    });
    if text.contains('\0') {
        return Err("it is not text; save a spreadsheet as CSV".into());
    }
    Ok(text)
}

fn machines(rows: Vec<Row>, config: &InventoryConfig, now: Timestamp) -> Result<Listing, String> {
    if rows.len() > MAX_MACHINES {
        return Err(format!("it has more than {MAX_MACHINES} machines"));
    }
    let order = match config.source {
        Source::File { dates: Some(order), .. } => Some(order),
        _ => dates::order_of(rows.iter().flat_map(|row| {
            [Field::Registered, Field::Retires].into_iter().filter_map(|field| row.text(field))
        })),
    };
    let nodes = config.template.workers.iter().chain([&config.template.control_plane]);
    let filtered = config.having.roles.iter().chain(&config.not_having.roles);
    let roles: BTreeSet<&Name> = nodes.flat_map(|node| &node.role).chain(filtered).collect();
    let (mut serials, mut addresses) = (BTreeMap::new(), BTreeMap::new());
    let is_open = rows.last().is_some_and(|row| row.is_open);
    let mut listing = Listing { is_open, ..Listing::default() };
    for row in &rows {
        let at_fault = |why: String| format!("{}: {why}", row.place);
        let mut machine = row.machine(order, now).map_err(at_fault)?;
        let respelled = roles.iter().find(|role| role.eq_ignore_ascii_case(&machine.role));
        if let Some(role) = respelled.filter(|_| !roles.contains(&machine.role)) {
            machine.role = Name::clone(role);
        }
        if let Some(other) = serials.insert(machine.serial.clone(), &row.place) {
            return Err(at_fault(format!("{other} has the serial {} too", machine.serial)));
        }
        if let Some(address) = machine.addresses.first()
            && let Some(other) = addresses.insert(*address, &row.place)
        {
            return Err(at_fault(format!("{other} has the address {address} too")));
        }
        let blank = [Field::Rack, Field::State, Field::Addresses].into_iter();
        let at = listing.machines.len();
        listing.blanks.extend(blank.filter(|field| row.is_blank(*field)).map(|field| (at, field)));
        listing.machines.push(machine);
    }
    Ok(listing)
}

impl Row {
    fn text(&self, field: Field) -> Option<&str> {
        let is_nothing = |text: &str| {
            ["", "-", "n/a", "#n/a", "na", "null"].iter().any(|it| text.eq_ignore_ascii_case(it))
        };
        self.fields.get(&field).map(|text| text.trim()).filter(|text| !is_nothing(text))
    }

    /// The source has the field, and says nothing in it of this machine.
    fn is_blank(&self, field: Field) -> bool {
        self.fields.contains_key(&field) && self.text(field).is_none()
    }

    fn name(&self, field: Field, what: &str) -> Result<Name, String> {
        let text = self.text(field).ok_or_else(|| format!("there is no {what}"))?;
        Name::new(text).map_err(|why| format!("the {what} {} will not do: {why}", quoted(text)))
    }

    fn machine(&self, order: Option<DateOrder>, now: Timestamp) -> Result<Machine, String> {
        let serial = self.name(Field::Serial, "serial")?;
        if serial.contains("E+") && serial.replace(',', ".").parse::<f64>().is_ok() {
            let fix = "format the column as text, and enter it again";
            return Err(format!("a spreadsheet has rounded the serial {serial}; {fix}"));
        }
        let rack = self.text(Field::Rack).map(|text| whole(text, "rack"));
        let index = self.text(Field::Index).map(|text| whole(text, "index"));
        let date = |field| self.text(field).map_or(Ok(None), |text| dates::read(text, order));
        let state = match self.text(Field::State) {
            Some(text) => text.to_lowercase().parse().map_err(|why| format!("the state {why}"))?,
            None if self.is_blank(Field::State) => MachineState::Uninitialized,
            None => MachineState::Healthy,
        };
        let retired_since = match (state, self.text(Field::Duration)) {
            (MachineState::Retired, Some(seconds)) => Some(before(now, seconds)?),
            (MachineState::Retired, None) => Some(date(Field::Since)?.unwrap_or(now).min(now)),
            _ => None,
        };
        let machine = Machine {
            role: self.name(Field::Role, "role")?,
            serial,
            rack: rack.transpose()?.unwrap_or(0),
            rack_unknown: self.is_blank(Field::Rack),
            index_in_rack: index.transpose()?.unwrap_or(0),
            addresses: self.addresses()?,
            labels: self.all_labels()?,
            register_date: date(Field::Registered)?,
            retire_date: date(Field::Retires)?,
            state,
            retired_since,
        };
        if machine.stored_bytes() > MAX_MACHINE_BYTES {
            let limit = format_bytes(MAX_MACHINE_BYTES as u64);
            return Err(format!("a machine with its labels can take at most {limit}"));
        }
        Ok(machine)
    }

    fn addresses(&self) -> Result<Vec<IpAddr>, String> {
        let text = self.text(Field::Addresses).unwrap_or_default();
        let words = text.split(|c: char| c.is_whitespace() || ",;|".contains(c));
        words
            .filter(|word| !word.is_empty())
            .map(|word| word.parse().map_err(|_| format!("{} is no IP address", quoted(word))))
            .collect()
    }

    fn all_labels(&self) -> Result<BTreeMap<String, String>, String> {
        let mut labels = self.labels.clone();
        let listed = self.text(Field::Labels).unwrap_or_default().split([',', ';', '|', '\n']);
        for pair in listed.filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once(['=', ':']).ok_or_else(|| {
                format!("the label {} is not written as NAME=VALUE", quoted(pair))
            })?;
            labels.insert(name.trim().into(), value.trim().into());
        }
        Ok(labels)
    }
}

/// Also as `rack 3`, or as a spreadsheet's `3.00` or `3E+00`.
fn whole(text: &str, what: &str) -> Result<u32, String> {
    let lower = text.to_lowercase();
    let number = lower.strip_prefix(what).map_or(&*lower, str::trim_start);
    let digits = match number.split_once(['.', ',']) {
        Some((digits, "0" | "00")) => digits,
        _ => number,
    };
    let scientific = || {
        let value: f64 = number.parse().ok().filter(|_| number.contains("e+"))?;
        Some(value as u32).filter(|whole| f64::from(*whole) == value)
    };
    digits
        .parse()
        .ok()
        .or_else(scientific)
        .ok_or_else(|| format!("the {what} {} is not a whole number", quoted(text)))
}

fn before(now: Timestamp, seconds: &str) -> Result<Timestamp, String> {
    match seconds.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() => {
            Ok(Timestamp(now.0.saturating_sub((seconds * 1000.0) as u64)))
        }
        _ => Err(format!("the duration {} is not a number of seconds", quoted(seconds))),
    }
}
