//! The one description of a deployment, `description.yaml`, and the templates that are made from it.
//!
//! `dynamerge stack` calls `stack::template(&settings, &tables)`. `make deploy-files` writes the rest.

mod description;
#[cfg(test)]
mod files;
pub mod stack;
mod tables;
mod template;
