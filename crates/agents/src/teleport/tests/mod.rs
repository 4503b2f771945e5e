//! Conversations moved between two temporary homes. The samples have the shape that the real agents write.

mod bookkeeping;
mod claude;
mod codex;
mod copilot;
mod exchange;
mod gemini;
mod handback;
mod memory;
mod opencode;
mod other_projects;
mod pi;
mod side;
