//! Whole assignments on a store that counts, holds and fails reads.

mod deletes;
mod fixture;
mod lifetime;
