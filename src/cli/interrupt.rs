//! A pipe that ends tells its box so. A cloud has to be told, also when this process is interrupted.

use std::sync::mpsc;
use std::thread;

use boxhome_remote::cloud;
use boxhome_sys::signals;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// Signals are left alone until a cloud is reached.
pub fn spare_clouds() {
    cloud::before_first_box(|| {
        // Only a thread that runs takes them over, or they would be lost.
        let (watching, begun) = mpsc::channel::<()>();
        let _ = thread::Builder::new().spawn(move || {
            let signals = Signals::new(signals::fatal_signals());
            drop(watching);
            if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
                cloud::shut_down();
                let _ = emulate_default_handler(signal);
            }
        });
        let _ = begun.recv();
    });
}
