//! The facts of sweeps' items.

use crate::{Hash, JobKey, is_default, model::stored::stored, spec::ItemPage};

stored! {
    /// The next page of a list of items, ahead of the submission that names the list. A list leaves
    /// the state with the last version that names it.
    pub struct JobItemsStored {
        pub job: JobKey,
        pub page: ItemPage,
        /// Lists that no submission has followed. They leave the state.
        #[serde(default, skip_serializing_if = "is_default")]
        pub forget: Vec<(JobKey, Hash)>,
    }
}
