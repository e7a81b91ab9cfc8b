use orch_core::Name;

pub(super) const JOBS: [&str; 5] = ["p", "q", "r", "s", "t"];

pub(super) fn name(text: &str) -> Name {
    Name::new(text).expect("the simulator's names are valid")
}

pub(super) fn server_name(id: usize) -> Name {
    name(&format!("s{id}"))
}
