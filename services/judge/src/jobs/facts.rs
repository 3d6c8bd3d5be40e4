//! What was said of one subject, in an order that does not depend on arrival, and in bounded space.

use std::{cmp::Ordering, collections::BTreeMap, num::NonZeroU32};

use coroner_schema::{Body, Record};
use serde::{Deserialize, Serialize};

use super::ending::Ending;
use crate::small_map::insert_in_order;

/// Of the records that say the same thing about one attempt, this many of the first and of the last are kept.
const KEPT_AT_EACH_END: usize = 8;
const FOLD_SLACK: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Facts {
    records: Vec<Record>,
    length_after_fold: usize,
}

impl Facts {
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// A repeat is ignored, whatever its id.
    pub fn insert(&mut self, record: Record) {
        insert_in_order(&mut self.records, record, order);
        if self.records.len() > self.length_after_fold * 3 / 2 + FOLD_SLACK {
            self.fold();
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Record) -> bool) {
        self.records.retain(keep);
        self.records.shrink_to_fit();
        self.length_after_fold = self.length_after_fold.min(self.records.len());
    }

    fn fold(&mut self) {
        let mut openings = 0;
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, record) in self.records.iter().enumerate() {
            openings += usize::from(matches!(record.event.body, Body::JobSubmitted(_) | Body::JobStarted(_)));
            alike.entry((openings, stated_attempt(record), gist(record))).or_default().push(index);
        }
        let mut is_kept = vec![true; self.records.len()];
        for indices in alike.values().filter(|indices| indices.len() > 2 * KEPT_AT_EACH_END) {
            for index in &indices[KEPT_AT_EACH_END..indices.len() - KEPT_AT_EACH_END] {
                is_kept[*index] = false;
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.records.retain(|_| is_kept.next().unwrap_or(true));
        self.length_after_fold = self.records.len();
    }
}

/// The attempt that the sender named.
pub fn stated_attempt(record: &Record) -> Option<u32> {
    let attempt = match &record.event.body {
        Body::JobStarted(data) => data.attempt,
        Body::JobProbed(data) => data.attempt,
        Body::JobExited(data) => data.attempt,
        Body::JobCancelled(data) => data.attempt,
        Body::LogWritten(data) => data.attempt,
        _ => None,
    };
    attempt.map(NonZeroU32::get)
}

fn gist(record: &Record) -> (&'static str, &'static str, Option<Ending>) {
    let state = match &record.event.body {
        Body::JobProbed(data) => data.status.into(),
        Body::ClusterObserved(data) => data.state.into(),
        Body::NodeObserved(data) => data.state.into(),
        Body::ControllerObserved(data) => data.state.into(),
        _ => "",
    };
    (record.event.body.event_type().into(), state, Ending::of(record))
}

fn order(a: &Record, b: &Record) -> Ordering {
    let moment = |record: &Record| (record.time(), record.event.body.event_type().lifecycle_order());
    let content = |record: &Record| serde_json::to_string(&record.event.body).unwrap_or_default();
    moment(a).cmp(&moment(b)).then_with(|| content(a).cmp(&content(b)))
}
