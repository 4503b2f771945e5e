//! Copying trees. A copy is a stream of entries from a source (the reader, an archive or a channel) to a sink (the
//! writer, an archive or a channel).

pub mod archive;
pub mod channel_stream;
pub mod chmod;
mod entry;
pub mod escort;
mod gate;
pub mod landing;
mod notes;
pub mod packing;
mod placement;
pub mod reader;
pub mod receiver;
pub mod screen;
mod site;
pub mod snapshot;
pub mod source;
mod stream;
mod symlink_check;
pub mod writer;

pub use self::entry::{Body, Entry, Name, Shape, Top};
pub use self::gate::{Gate, Progress};
pub use self::notes::{Cause, Notes};
pub use self::placement::{Landing, Rules};
pub use self::site::{Dial, Program, Site, as_error, cannot};
pub use self::stream::{Action, Content, Digest, Ending, MOST_LISTED, PIECE_BYTES, Piece, Receipt, Sink, Stop, Want};
