//! What `orch status` says of the servers' clocks.

use orch_api::{Clocks, ServerClock};
use orch_core::Millis;

use super::escape;

/// A smaller difference may be only the time that a message took.
const WORTH_TELLING: Millis = Millis::seconds(2);

/// Nothing while all is well.
pub(crate) fn describe(clocks: &Clocks) -> String {
    let mut text = String::new();
    for ServerClock { server, skew_ms, is_outvoted } in &clocks.servers {
        let skew = Millis(skew_ms.unsigned_abs());
        if skew > WORTH_TELLING {
            let way = if *skew_ms > 0 { "ahead of" } else { "behind" };
            let outcome = if *is_outvoted { ", so it does not lead" } else { "" };
            let server = escape(server);
            text += &format!("Clock skew: {server} is {skew} {way} the cluster's time{outcome}\n");
        }
    }
    if clocks.log_ahead_ms > WORTH_TELLING {
        let lead = clocks.log_ahead_ms;
        text +=
            &format!("Clock skew: the clock is {lead} behind the log; see docs/guides/clocks.md\n");
    }
    text
}
