//! A step is one owner's tightening or loosening of one resource. It is admitted or held whole.

use crate::{
    model::{Edit, Intent, InternedStr, Movement, Part, ResourceId, StepKey, Subject},
    plan::fact::Doubt,
};

#[derive(Clone, Debug)]
pub struct Step {
    pub key: StepKey,
    pub resource: ResourceId,
    pub parts: Vec<Part>,
    pub exception: Option<Exception>,
}

/// Why a step may take traffic away from a flow that is wanted.
#[derive(Clone, Debug, PartialEq)]
pub enum Exception {
    /// It restricts the Service with this prefix, for which `Closed` outranks `Served`.
    Restricts(InternedStr),
    /// A pool changes its type as configured, and Azure lets it hold only one type of member.
    ChangesPoolType,
}

/// What a held step, or a Service that has no steps yet, waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Read(Doubt),
    /// The write to this resource must end.
    Write(ResourceId),
    /// Azure refused the step, or another writer keeps undoing it.
    Retry,
    /// Another step must land first.
    Needs(String),
    /// It would break an invariant of the gate.
    Unsafe(String),
    /// Nothing will change until someone acts. Gives the cause and the fix.
    Fix(String),
}

impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Read(doubt) => write!(f, "it waits for a read of {}", doubt.read.describe()),
            Self::Write(id) => write!(f, "it waits for a write to {} to end", id.describe()),
            Self::Retry => f.write_str("it waits to be tried again"),
            Self::Needs(what) => write!(f, "it waits for {what}"),
            Self::Unsafe(harm) => write!(f, "it is held, because {harm}"),
            Self::Fix(cause) => f.write_str(cause),
        }
    }
}

impl From<Doubt> for Wait {
    fn from(doubt: Doubt) -> Self {
        Self::Read(doubt)
    }
}

impl Step {
    pub fn new(owner: Option<Subject>, intent: Intent, resource: &ResourceId) -> Self {
        Self {
            key: StepKey::new(owner, intent),
            resource: resource.clone(),
            parts: Vec::new(),
            exception: None,
        }
    }

    pub fn push(&mut self, edit: Edit, reason: impl Into<String>) {
        self.parts.push(Part {
            subject: self.key.owner.clone(),
            intent: self.key.intent,
            reason: reason.into(),
            movement: None,
            edits: vec![edit],
        });
    }

    /// Adds an edit that the last reason covers too.
    pub fn extend_last_part(&mut self, edit: Option<Edit>) {
        if let Some(last) = self.parts.last_mut() {
            last.edits.extend(edit);
        }
    }

    pub fn with(mut self, edit: Edit, reason: impl Into<String>) -> Self {
        self.push(edit, reason);
        self
    }

    /// Marks it as moving a node, which is worth an event.
    pub fn moving(mut self, movement: Movement) -> Self {
        for part in &mut self.parts {
            part.movement = Some(movement);
        }
        self
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.parts.iter().flat_map(|part| &part.edits)
    }
}
