//! Other systems' files as coroner events: one module a format, and no network.

mod companions;
mod events;
mod excerpt;
mod format;
pub mod kubernetes;
mod lookahead;
mod merge;
pub mod notices;
mod objects;
mod parser;
mod paths;
mod py_spy;
mod ray_serve;
mod records;
mod skim;
pub mod skypilot;
pub mod slurm;
mod source;
mod stamper;
mod tail;
mod text;
mod upload;

pub use format::Format;
pub use merge::Merged;
pub use parser::{Options, Parsed, Problem};
pub use skim::Screen;
pub use source::Progress;
pub use tail::Tail;
pub use upload::{Upload, UploadError};
