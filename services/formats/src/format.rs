//! The table of formats. A new source is one module and one line in each function here.

use crate::{
    events, kubernetes,
    parser::{Context, Parser},
    py_spy, ray_serve, skypilot, slurm, text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Format {
    /// coroner's own events, as JSON.
    Events,
    /// Kubernetes' objects in JSON or YAML, listed or watched.
    Kubernetes,
    /// The logs of Ray Serve's replicas, proxies and controller.
    RayServe,
    /// The log of a SkyPilot job's controller.
    Skypilot,
    /// SkyPilot's `spot_jobs.db`.
    SkypilotDatabase,
    /// `sky jobs queue`, as a table or as JSON.
    SkypilotQueue,
    /// The log of a SkyServe controller, or `sky serve status`.
    SkypilotServe,
    /// A table from Slurm's `sacct`, `sacctmgr show event` or `sinfo`.
    Slurm,
    /// `sacct --json`.
    SlurmJson,
    /// `slurmctld.log`.
    SlurmLog,
    /// A job's output, as Docker or Kubernetes keeps it or as a logger writes it in JSON.
    Container,
    /// A node's log: dmesg, journalctl, syslog or /dev/kmsg.
    Kernel,
    /// What `py-spy dump` prints.
    PySpy,
    /// A job's output.
    Text,
}

impl Format {
    /// `start` is the first part of the file.
    pub(crate) fn recognise(start: &str) -> Self {
        if events::recognises(start) {
            Self::Events
        } else if py_spy::recognises(start) {
            Self::PySpy
        } else if kubernetes::recognises(start) {
            Self::Kubernetes
        } else if ray_serve::recognises(start) {
            Self::RayServe
        } else if skypilot::database::is_dump(start) {
            Self::SkypilotDatabase
        } else if skypilot::queue::recognises(start) {
            Self::SkypilotQueue
        } else if skypilot::serve::recognises(start) {
            Self::SkypilotServe
        } else if skypilot::controller_log::recognises(start) {
            Self::Skypilot
        } else if slurm::json::recognises(start) {
            Self::SlurmJson
        } else if slurm::table::recognises(start) {
            Self::Slurm
        } else if slurm::controller_log::recognises(start) {
            Self::SlurmLog
        } else if text::container::recognises(start) {
            Self::Container
        } else if text::kernel::recognises(start) {
            Self::Kernel
        } else {
            Self::Text
        }
    }

    /// Whether it holds lines and no records. Its events then always come in order of time.
    pub(crate) fn is_plain_log(self) -> bool {
        matches!(self, Self::Container | Self::Kernel | Self::Text)
    }

    pub(crate) fn parser(self, context: Context) -> Box<dyn Parser> {
        match self {
            Self::Events => Box::new(events::EventsParser::new(context)),
            Self::Kubernetes => Box::new(kubernetes::KubernetesParser::new(context)),
            Self::RayServe => Box::new(ray_serve::RayServeParser::new(context)),
            Self::Skypilot => Box::new(skypilot::controller_log::ControllerLogParser::new(context)),
            Self::SkypilotDatabase => Box::new(skypilot::database::DatabaseParser::new(context)),
            Self::SkypilotQueue => Box::new(skypilot::queue::QueueParser::new(context)),
            Self::SkypilotServe => Box::new(skypilot::serve::ServeParser::new(context)),
            Self::Slurm => Box::new(slurm::table::TableParser::new(context)),
            Self::SlurmJson => Box::new(slurm::json::JsonParser::new(context)),
            Self::SlurmLog => Box::new(slurm::controller_log::ControllerLogParser::new(context)),
            Self::Container => Box::new(text::container::ContainerParser::new(context)),
            Self::Kernel => Box::new(text::kernel::KernelParser::new(context)),
            Self::PySpy => Box::new(py_spy::PySpyParser::new(context)),
            Self::Text => Box::new(text::TextParser::new(context)),
        }
    }
}
