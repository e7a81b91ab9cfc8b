//! The limits that users can meet. Input past one is refused before anything is stored.

/// One size holds on every log; it leaves room for headers under NATS's 1 MiB.
pub const MAX_RECORD_BYTES: usize = 1000 * 1024;
/// What one command or decision may add to a record.
pub const MAX_DECISION_BYTES: usize = 740 * 1024;
/// A job's spec, encoded.
pub const MAX_SPEC_BYTES: usize = 256 * 1024;
pub const MAX_NAME_BYTES: usize = 128;
pub const MAX_INSTANCES_PER_JOB: u64 = 1_000_000;
pub const MAX_GROUPS_PER_JOB: usize = 64;
pub const MAX_TASKS_PER_GROUP: usize = 32;
pub(crate) const MAX_CHECKS_PER_GROUP: usize = 32;
pub const MAX_PORTS_PER_GROUP: usize = 64;
pub(crate) const MAX_DEVICES_PER_GROUP: usize = 64;
/// A group's placement rules together, and each of a job's lists of other jobs.
pub const MAX_RULES: usize = 64;
pub const MAX_QUEUES: usize = 1000;
/// Linux refuses to start a process with a longer argument or variable.
pub const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;
pub const MAX_CPU_MILLIS: u64 = 1_000_000 * 1000;
/// Memory or disk, of a task or a host: 1 PiB. Sums of these cannot overflow.
pub const MAX_SIZE_BYTES: u64 = 1 << 50;
/// Any duration in a spec: ten years.
pub const MAX_DURATION_MS: u64 = 10 * 365 * 24 * 3600 * 1000;
/// A reason that an agent gives. Longer ones are cut.
pub const MAX_MESSAGE_BYTES: usize = 512;
/// Tokens and hosts' credentials together.
pub const MAX_CREDENTIALS: usize = 100_000;
/// A host's attributes and labels together, encoded.
pub const MAX_HOST_INFO_BYTES: usize = 32 * 1024;
pub(crate) const MAX_CRON_LINES: usize = 16;
pub const MAX_PARAMETERS: usize = 64;
pub const MAX_PAYLOAD_BYTES: usize = 16 * 1024;
/// The keys and values of one dispatch together.
pub(crate) const MAX_META_BYTES: usize = 16 * 1024;
/// A template's children that have not finished, whatever its `max_concurrent`.
pub const MAX_LIVE_RUNS: u32 = 10_000;
/// A template's runs that wait for their turn.
pub const MAX_WAITING_RUNS: usize = 10_000;
pub const MAX_WATCHES: usize = 1000;
/// A watch's matches that wait for its action. Further ones are counted, and not acted on.
pub const MAX_WATCH_BACKLOG: u32 = 1000;
pub const MAX_URL_BYTES: usize = 2048;
/// Secrets in a cluster.
pub const MAX_SECRETS: usize = 100_000;
/// The values of one item together, each with a byte after it.
pub const MAX_ITEM_BYTES: usize = 32 * 1024;
pub const MAX_ITEM_COLUMNS: usize = 256;
pub const MAX_ITEM_PAGE_BYTES: usize = 256 * 1024;
/// An item is found by going through its page.
pub const MAX_ITEM_PAGE_ROWS: usize = 2048;
/// One list of items.
pub const MAX_ITEM_LIST_BYTES: u64 = 256 << 20;
/// Those of all the jobs in the live state.
pub const MAX_STORED_ITEM_BYTES: u64 = 1 << 30;
/// Of a gang whose tasks are told of each other. Their addresses must fit in one variable.
pub const MAX_RANKS: u64 = 2048;

/// Whether a namespace may add to something of which the cluster has a limit. So that none can take
/// all of it from the others, one that holds under a hundredth has room up to twice the limit.
/// `own` gives the sizes of what the namespace holds, and is read only as far as needed.
pub fn has_room(total: u64, limit: u64, own: impl Iterator<Item = u64>) -> bool {
    let mut sums = [0].into_iter().chain(own).scan(0, |sum, size| {
        *sum += size;
        Some(*sum)
    });
    total < limit || (total / 2 < limit && sums.all(|sum| sum < limit / 100))
}

/// Tokens with an account in NATS. The leader writes each one's events to a stream of its own.
pub const MAX_SUBSCRIBERS: usize = 64;
