//! The connection to one cloud box. It retries requests, and removes the box's scratch files at the end or on a signal.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::lock;

use super::Provider;
use super::record::{self, Heard};
use super::trouble::{Clock, Kind, Trouble};

/// The time allowed for removing the scratch files after a session that failed.
pub const HURRY: Duration = Duration::from_secs(3);

static LINKS: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());
static HAS_HUNG_UP: AtomicBool = AtomicBool::new(false);
static PREPARE: OnceLock<fn()> = OnceLock::new();

#[derive(Clone)]
pub struct Command {
    pub argv: Vec<String>,
    pub as_root: bool,
}

pub struct Link {
    provider: Box<dyn Provider>,
    pub clock: Clock,
    /// The command that removes the scratch files. It is set while any may exist.
    farewell: Mutex<Option<Command>>,
    /// Held during an upload. The cleanup must not overtake one, as the file API would create the directory again.
    putting: Mutex<()>,
}

/// Registers `prepare` to run before this process first leaves files in a cloud box. It may arrange for [`shut_down`].
pub fn before_first_box(prepare: fn()) {
    PREPARE.get_or_init(|| prepare);
}

/// Closes every session and parks the threads that use them. Only for a process that is about to exit.
pub fn hang_up() {
    HAS_HUNG_UP.store(true, SeqCst);
    let close = |link: Arc<Link>| {
        let began = Instant::now();
        while link.putting.try_lock().is_err() && began.elapsed() < HURRY {
            thread::sleep(Duration::from_millis(10));
        }
        link.close(HURRY);
    };
    thread::scope(|scope| {
        for link in lock(&LINKS).iter().filter_map(Weak::upgrade) {
            let _ = thread::Builder::new().spawn_scoped(scope, move || close(link));
        }
    });
}

fn rest_if_hung_up() {
    while HAS_HUNG_UP.load(SeqCst) {
        thread::park();
    }
}

impl Command {
    pub fn run(&self, provider: &dyn Provider) -> Result<Heard, Trouble> {
        record::hear(provider, &provider.run(&self.argv, self.as_root)?)
    }
}

impl Link {
    pub fn new(provider: Box<dyn Provider>, clock: Clock) -> Arc<Self> {
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| PREPARE.get().into_iter().for_each(|prepare| prepare()));
        let link = Arc::new(Self { provider, clock, farewell: Mutex::default(), putting: Mutex::default() });
        let mut links = lock(&LINKS);
        links.retain(|other| other.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        link
    }

    pub fn set_farewell(&self, command: Option<Command>) {
        *lock(&self.farewell) = command;
    }

    /// Makes an idempotent request, with retries.
    pub fn persist<T>(&self, mut request: impl FnMut(&dyn Provider) -> Result<T, Trouble>) -> Result<T, Trouble> {
        let outcome = self.clock.persist(|| {
            rest_if_hung_up();
            request(&*self.provider)
        });
        rest_if_hung_up();
        outcome.map_err(|trouble| self.explain(trouble)).inspect_err(|trouble| {
            // Skip the cleanup: it would fail, or wake the box, as some providers do for any request.
            if matches!(trouble.kind, Kind::Missing | Kind::Paused | Kind::Refused(_)) {
                self.set_farewell(None);
            }
        })
    }

    /// Uploads a file, without retries.
    pub fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        let putting = lock(&self.putting);
        if HAS_HUNG_UP.load(SeqCst) {
            drop(putting);
            rest_if_hung_up();
        }
        self.provider.put(path, bytes)
    }

    /// Replaces `error` with a better one if the provider says that the box is paused or gone. A box's gateway returns
    /// the same error for many causes.
    fn explain(&self, trouble: Trouble) -> Trouble {
        let may_mislead =
            matches!(trouble.kind, Kind::Missing | Kind::Paused | Kind::Passing | Kind::Dropped | Kind::Lasting);
        let state = may_mislead.then(|| self.provider.look().err()).flatten();
        state.filter(|state| matches!(state.kind, Kind::Missing | Kind::Paused | Kind::Changing)).unwrap_or(trouble)
    }

    /// Runs the cleanup command. If that fails, the relay removes its files when it times out.
    pub fn close(&self, time: Duration) {
        let farewell = lock(&self.farewell).clone();
        if let Some(command) = farewell {
            self.clock.reset(time);
            let _ = self.clock.persist(|| command.run(&*self.provider));
            self.set_farewell(None);
        }
    }
}
