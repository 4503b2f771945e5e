//! A stream across a channel made of two pipes, and the adapter that the host puts in front of it.

use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use boxhome_copy::channel_stream::{RemoteSink, serve_sink};
use boxhome_copy::chmod::Chmod;
use boxhome_copy::{ContentEnd, CopyProgress, CopyRules, ProgressSink, Sink};
use boxhome_protocol::Channel;

use crate::support::*;

/// Runs `send` against a recorder at the other end of a channel.
fn across_channel(send: impl FnOnce(&mut dyn Sink)) -> Recorder {
    let ((down_reader, down_writer), (up_reader, up_writer)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let receiver = thread::spawn(move || {
        let mut channel = Channel::new("sender".into(), down_reader.into(), up_writer.into(), None).unwrap();
        let mut sink = Recorder::default();
        serve_sink(&mut channel, &mut sink);
        sink
    });
    let mut channel = Channel::new("receiver".into(), up_reader.into(), down_writer.into(), None).unwrap();
    send(&mut RemoteSink::new(&mut channel));
    drop(channel);
    receiver.join().unwrap()
}

#[test]
fn a_tree_crosses_a_channel_and_the_result_comes_back() {
    let scratch = Scratch::with(&["from/a"]);
    let sink = across_channel(|sink| assert_eq!(scratch.send(sink, &CopyRules::default()).files, 2));
    assert_eq!((sink.paths(), sink.was_complete), (vec!["", "a"], Some(true)));
    assert_eq!(sink.entries[1].1, b"from/a");
}

#[test]
fn a_sender_that_disappears_leaves_the_stream_incomplete() {
    let sink = across_channel(|sink| sink.put(&dir("d"), &mut ContentEnd::Complete).unwrap());
    assert_eq!(sink.was_complete, Some(false));
}

#[test]
fn the_progress_sink_counts_bytes_and_applies_chmod() {
    let (scratch, progress) = (Scratch::with(&["from/a", "from/b"]), CopyProgress::default());
    let (mut sink, chmod) = (Recorder::default(), Chmod::parse("600").unwrap());
    scratch.send(&mut ProgressSink::new(&mut sink, Some(&chmod), &progress), &CopyRules::default());
    assert_eq!((progress.total_bytes.load(Relaxed), progress.done_bytes.load(Relaxed)), (12, 12));
    assert_eq!(
        sink.entries.iter().map(|(entry, _)| entry.stamp.mode & 0o777).collect::<Vec<_>>(),
        [0o700, 0o600, 0o600]
    );
}
