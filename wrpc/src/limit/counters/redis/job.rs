//! One operation as a series of atomic steps. It is a single step unless its keys lie in different slots of a cluster:
//! those are charged in turn, and given back on a refusal.

use smallvec::SmallVec;

use super::script::{Action, Runner, Step};
use crate::limit::counters::{StoreError, Verdict64, Verdicts64};

/// Positions among the operation's charges.
type Indices = SmallVec<[usize; 4]>;

pub(super) struct Job {
    operation: Step,
    /// The charges grouped by hash tag, in the order in which the tags first appear.
    groups: SmallVec<[Indices; 1]>,
    finished_groups: usize,
    verdicts: SmallVec<[Option<Verdict64>; 2]>,
    refused: bool,
    error: Option<StoreError>,
}

impl Job {
    pub(super) fn new(operation: Step, runner: &Runner) -> Self {
        let mut groups: SmallVec<[Indices; 1]> = SmallVec::new();
        for (index, charge) in operation.charges.iter().enumerate() {
            match groups
                .iter_mut()
                .find(|group| runner.hash_tag(&operation.charges[group[0]]) == runner.hash_tag(charge))
            {
                Some(group) => group.push(index),
                None => groups.push(Indices::from_slice(&[index])),
            }
        }
        let verdicts = operation.charges.iter().map(|_| None).collect();
        Self { operation, groups, finished_groups: 0, verdicts, refused: false, error: None }
    }

    /// The step to take next. Its answer goes to [`record_answer`](Self::record_answer) or [`fail`](Self::fail).
    pub(super) fn next_step(&mut self) -> Option<Step> {
        let Step { action, ref charges, now } = self.operation;
        if self.error.is_some() {
            return None;
        }
        if let Some(group) = self.groups.get(self.finished_groups) {
            // After a refusal the rest are still judged, since the caller has to wait for the longest.
            let action = if self.refused { Action::Attempt } else { action };
            return Some(Step { action, charges: group.iter().map(|&index| charges[index]).collect(), now });
        }
        let mut answered = charges.iter().zip(&mut self.verdicts).filter(|_| self.refused);
        answered.find_map(|(charge, verdict)| {
            let verdict = verdict.as_mut()?;
            let receipt = verdict.receipt.take()?;
            verdict.remaining = verdict.remaining.saturating_add(charge.cost_u64());
            Some(Step { action: Action::Refund(receipt.stamp), charges: SmallVec::from_slice(&[*charge]), now })
        })
    }

    pub(super) fn record_answer(&mut self, verdicts: impl Iterator<Item = Verdict64>) {
        // Only refunds follow the last group, and their answers are ignored.
        let mut group = self.groups.get(self.finished_groups).into_iter().flatten();
        for verdict in verdicts {
            if let Some(&index) = group.next() {
                self.refused |= self.operation.charges[index].stops_others(&verdict);
                self.verdicts[index] = Some(verdict);
            }
        }
        self.finished_groups += 1;
    }

    /// Groups the charges anew if none has been taken, since Redis has turned out to be sharded.
    pub(super) fn regroup(&mut self, runner: &Runner) {
        if self.finished_groups == 0 {
            *self = Self::new(self.operation.clone(), runner);
        }
    }

    pub(super) fn fail(&mut self, error: StoreError) {
        self.error = Some(error);
    }

    /// One verdict for each charge. A refusal stands even if giving back has failed.
    pub(super) fn finish(self) -> Result<Verdicts64, StoreError> {
        match self.error {
            Some(error) if self.finished_groups < self.groups.len() => Err(error),
            _ => Ok(self.verdicts.into_iter().flatten().collect()),
        }
    }
}
