//! The requests to one box: each is tried until it is settled, and a last one removes the scratch files.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::lock;

use super::Provider;
use super::record::{self, Heard};
use super::trouble::{Clock, Kind, Trouble};

/// For removing the scratch files after a conversation that has not gone well.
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
    /// Set while there may be scratch files.
    farewell: Mutex<Option<Command>>,
    /// A file API makes missing folders, so the farewell must not overtake a file.
    putting: Mutex<()>,
}

/// `prepare` runs before this process first leaves anything in a cloud. It may arrange for [`hang_up`].
pub fn before_first_box(prepare: fn()) {
    PREPARE.get_or_init(|| prepare);
}

/// For a process that is about to end: it closes every conversation, and no thread that holds one goes on.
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

    /// For a request that changes nothing more when it is carried out twice.
    pub fn persist<T>(&self, mut request: impl FnMut(&dyn Provider) -> Result<T, Trouble>) -> Result<T, Trouble> {
        let outcome = self.clock.persist(|| {
            rest_if_hung_up();
            request(&*self.provider)
        });
        rest_if_hung_up();
        outcome.map_err(|trouble| self.explain(trouble)).inspect_err(|trouble| {
            // Some providers wake a box for any request.
            if matches!(trouble.kind, Kind::Missing | Kind::Paused | Kind::Refused(_)) {
                self.set_farewell(None);
            }
        })
    }

    /// One try.
    pub fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        let putting = lock(&self.putting);
        if HAS_HUNG_UP.load(SeqCst) {
            drop(putting);
            rest_if_hung_up();
        }
        self.provider.put(path, bytes)
    }

    /// The gateway to a box has one word for many troubles. Its provider's record tells whether it has paused or gone.
    fn explain(&self, trouble: Trouble) -> Trouble {
        let may_mislead =
            matches!(trouble.kind, Kind::Missing | Kind::Paused | Kind::Passing | Kind::Dropped | Kind::Lasting);
        let state = may_mislead.then(|| self.provider.look().err()).flatten();
        state.filter(|state| matches!(state.kind, Kind::Missing | Kind::Paused | Kind::Changing)).unwrap_or(trouble)
    }

    /// If this fails, the relay removes its files when it gives up on the host.
    pub fn close(&self, time: Duration) {
        let farewell = lock(&self.farewell).clone();
        if let Some(command) = farewell {
            self.clock.reset(time);
            let _ = self.clock.persist(|| command.run(&*self.provider));
            self.set_farewell(None);
        }
    }
}
