//! Limits on the memory and time of one query.
//!
//! SQLite's own limit on memory is for the whole process, so one query could make the others fail.
//! A query has a thread to itself, and so its allocations are counted by thread.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    ptr,
    sync::{Once, OnceLock},
    time::Instant,
};

use rusqlite::ffi;

/// SQLite looks at the time mostly between rows. Planning and work on large values allocate, so
/// the time is also looked at whenever the memory in use passes a multiple of this.
const STRIDE_BYTES: i64 = 64 << 10;

thread_local! {
    static LEFT: Cell<Option<(i64, Instant)>> = const { Cell::new(None) };
}

struct Allocator {
    malloc: unsafe extern "C" fn(c_int) -> *mut c_void,
    realloc: unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    size: unsafe extern "C" fn(*mut c_void) -> c_int,
}

static OWN: OnceLock<Allocator> = OnceLock::new();

/// Holds for this thread until it is dropped.
pub(super) struct Budget(());

impl Budget {
    pub(super) fn new(bytes: u64, deadline: Instant) -> Self {
        LEFT.set(Some((bytes as i64, deadline)));
        Budget(())
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        LEFT.set(None);
    }
}

/// It must come before any other use of SQLite.
pub(super) fn install() {
    static ONCE: Once = Once::new();
    // SAFETY: nothing has used SQLite yet. Each option gets the argument that it is documented to
    // take, and SQLite copies the methods. All zeroes are valid for their options and pointer.
    ONCE.call_once(|| unsafe {
        let mut methods: ffi::sqlite3_mem_methods = std::mem::zeroed();
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_GETMALLOC, &raw mut methods);
        let own = || {
            let (malloc, realloc) = (methods.xMalloc?, methods.xRealloc?);
            Some(Allocator { malloc, realloc, free: methods.xFree?, size: methods.xSize? })
        };
        OWN.get_or_init(|| own().expect("SQLite has not been started"));
        methods.xMalloc = Some(malloc);
        methods.xRealloc = Some(realloc);
        methods.xFree = Some(free);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw mut methods);
        // Its own counting takes a lock for each allocation.
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int);
    });
}

/// False if that is more than is left. A negative amount is given back.
fn spend(bytes: i64) -> bool {
    let Some((left, deadline)) = LEFT.get() else { return true };
    let passes_a_stride = (left - bytes) / STRIDE_BYTES < left / STRIDE_BYTES;
    let is_allowed = bytes <= left && !(passes_a_stride && Instant::now() >= deadline);
    if is_allowed {
        LEFT.set(Some((left - bytes, deadline)));
    }
    is_allowed
}

/// What the C library adds to each block.
const OVERHEAD: i64 = 16;

unsafe extern "C" fn malloc(bytes: c_int) -> *mut c_void {
    match spend(i64::from(bytes) + OVERHEAD) {
        // SAFETY: SQLite's call is passed on to its own allocator.
        true => unsafe { (OWN.wait().malloc)(bytes) },
        false => ptr::null_mut(),
    }
}

unsafe extern "C" fn realloc(block: *mut c_void, bytes: c_int) -> *mut c_void {
    // SAFETY: the block is one of SQLite's own allocator.
    unsafe {
        match spend(i64::from(bytes) - i64::from((OWN.wait().size)(block))) {
            true => (OWN.wait().realloc)(block, bytes),
            false => ptr::null_mut(),
        }
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the block is one of SQLite's own allocator.
    unsafe {
        spend(-i64::from((OWN.wait().size)(block)) - OVERHEAD);
        (OWN.wait().free)(block);
    }
}
