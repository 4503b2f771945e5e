//! How two boxhome processes talk: the greeting, the frames, and a channel that carries them. It knows no command.

pub mod channel;
mod client;
pub mod frame;
mod messages;
pub mod turns;

pub use self::channel::{Channel, MOST_FRAME_BYTES};
pub use self::client::{Client, GRACE};
pub use self::frame::VERSION;
pub use self::messages::{MOST_BYTES_IN_LIST, MOST_IN_LIST};
