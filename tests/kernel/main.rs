//! The access model against the kernel, and an image's view against what Docker and Podman mount.

#[path = "../support/boxed.rs"]
mod boxed;
mod layers;
mod oracle;
#[path = "../audit/layers.rs"]
mod tar_layers;
