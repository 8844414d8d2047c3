//! A pool of idle connections.

use std::sync::{Mutex, MutexGuard};

use crate::base::threads::locked;
use crate::base::time::{self, Micros, SECOND};

/// The longest that a connection stays in the pool. While a Lambda function is frozen, a NAT may silently drop its
/// connection, and a script sent on it would wait until the deadline.
const LONGEST_IDLE: Micros = 60 * SECOND;

/// Idle connections, each with the time of its last use.
pub struct Idle<C>(Mutex<Vec<(C, Micros)>>);

impl<C> Idle<C> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn take(&self) -> Option<C> {
        let mut connections = self.connections();
        connections.retain(|(_, last_use)| time::now() - last_use < LONGEST_IDLE);
        connections.pop().map(|(connection, _)| connection)
    }

    pub fn put(&self, connection: C) {
        self.connections().push((connection, time::now()));
    }

    pub fn clear(&self) {
        self.connections().clear();
    }

    fn connections(&self) -> MutexGuard<'_, Vec<(C, Micros)>> {
        locked(&self.0)
    }
}
