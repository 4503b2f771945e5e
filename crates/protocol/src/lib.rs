//! How two boxhome processes talk: the greeting, the frames, and a channel that carries them. It knows no command.

pub mod channel;
mod client;
pub mod frame;
pub mod half_duplex;
mod messages;
mod role;
mod sequence;

pub use self::channel::{Channel, MAX_FRAME_BYTES, WatchedChild};
pub use self::client::{Client, EXIT_TIMEOUT};
pub use self::frame::VERSION;
pub use self::messages::{MAX_BYTES_IN_LIST, MAX_IN_LIST};
pub use self::role::ProcessRole;
pub use self::sequence::StreamSequence;
