//! Subscriptions, outbound events and rooms.

mod rooms;
mod subscriptions;
