//! Who does the byte work: desks on a card, and the cores for whatever a card cannot take or fails at.

mod batches;
mod hands;

pub use self::{
    batches::{OnDesk, Task},
    hands::{Crew, Effort},
};
