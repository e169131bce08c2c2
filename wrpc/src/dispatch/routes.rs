//! The table of REST routes.

use super::{Descriptor, Target};

pub(crate) struct Routes;

impl Routes {
    pub(super) fn build(_members: impl Iterator<Item = (Target, &'static Descriptor)>) -> Result<Self, Vec<String>> {
        Ok(Self)
    }
}
