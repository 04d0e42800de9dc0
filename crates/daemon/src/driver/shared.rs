//! The clock of a daemon. The two halves of a signed boundary clock share theirs, since what the first
//! has proved is good only on the oscillator that it was measured against. Both run on one thread,
//! and neither holds the clock while it waits.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;

use vouchtime_clock::Handover;
use vouchtime_linux::{Clock, Upset};

/// What belongs to one of the halves.
#[derive(Default)]
struct User {
    /// The breaks that it has yet to hear of. It asks several times a second.
    upsets: VecDeque<Upset>,
    /// The hardware clocks of its ports.
    hardware: Vec<u32>,
}

struct Inner {
    clock: Clock,
    users: Vec<User>,
    handover: Option<Handover>,
}

/// One user's hold on the clock.
pub(super) struct SharedClock {
    inner: Rc<RefCell<Inner>>,
    user: usize,
}

impl SharedClock {
    /// One for each of so many users.
    pub(super) fn among(clock: Clock, count: usize) -> impl Iterator<Item = Self> {
        let users = (0..count).map(|_| User::default()).collect();
        let inner = Rc::new(RefCell::new(Inner { clock, users, handover: None }));
        (0..count).map(move |user| Self { inner: inner.clone(), user })
    }

    pub(super) fn read(&self) -> Ref<'_, Clock> {
        Ref::map(self.inner.borrow(), |own| &own.clock)
    }

    /// It takes `&mut self`, so that the compiler refuses a second hold at the same time.
    pub(super) fn get(&mut self) -> RefMut<'_, Clock> {
        RefMut::map(self.inner.borrow_mut(), |own| &mut own.clock)
    }

    /// The next break of the unsteered time that this user has not heard of.
    pub(super) fn take_upset(&mut self) -> Option<Upset> {
        let inner = &mut *self.inner.borrow_mut();
        if let Some(upset) = inner.clock.take_upset() {
            inner.handover = None;
            inner.users.iter_mut().for_each(|own| own.upsets.push_back(upset.clone()));
        }
        inner.users[self.user].upsets.pop_front()
    }

    /// Names the hardware clocks of this user's ports, and lets go of those that nobody has.
    pub(super) fn keep_only(&mut self, hardware: Vec<u32>) {
        let inner = &mut *self.inner.borrow_mut();
        inner.users[self.user].hardware = hardware;
        for phc in inner.clock.hardware() {
            if inner.users.iter().all(|own| !own.hardware.contains(&phc)) {
                inner.clock.detach(phc);
            }
        }
    }

    /// Leaves the first half's time for the second, or takes that. The caller has heard of every break.
    pub(super) fn swap_handover(&mut self, new: Option<Handover>) -> Option<Handover> {
        std::mem::replace(&mut self.inner.borrow_mut().handover, new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_users_have_one_clock() {
        let mut users =
            Vec::from_iter(SharedClock::among(Clock::new_virtual(Default::default(), 0.0), 2));
        let (host, step) = (vouchtime_linux::HostReading::now(), vouchtime_wire::Span::secs(5));
        let before = users[1].read().at(host).wall;
        users[0].get().step(step).unwrap();
        assert_eq!(users[1].read().at(host).wall, before + step);
    }
}
