//! A job's definition, which takes a fifth of the memory while it is packed.

use std::cell::OnceCell;
use std::ops::Deref;
use std::sync::Arc;

use fairing_messages::job::{JobRecord, Program};
use fairing_messages::keeper::Definition;
use fairing_messages::{Environment, JobKey, OsText, codec};

/// It unpacks itself when it is read, and stays so until it is told to rest.
pub struct Dormant {
    awake: OnceCell<Arc<Definition>>,
    /// Empty until its first rest.
    packed: Box<[u8]>,
    /// These two are shared with other jobs.
    script: Option<Arc<OsText>>,
    environment: Option<Environment>,
}

impl From<Arc<Definition>> for Dormant {
    fn from(definition: Arc<Definition>) -> Self {
        Self { awake: definition.into(), packed: Box::default(), script: None, environment: None }
    }
}

impl Dormant {
    pub fn rest(&mut self) {
        let Some(definition) = self.awake.take().filter(|_| self.packed.is_empty()) else { return };
        let Definition { record, key, program } = Arc::unwrap_or_clone(definition);
        let mut program = program.map(Arc::unwrap_or_clone);
        if let Some(Program { script, environment, .. }) = &mut program {
            (self.script, self.environment) = (script.take(), Some(std::mem::take(environment)));
        }
        self.packed = codec::encode(&(record, key, program))[..].into();
    }
}

impl Deref for Dormant {
    type Target = Arc<Definition>;

    fn deref(&self) -> &Arc<Definition> {
        self.awake.get_or_init(|| {
            let (record, key, program): (JobRecord, JobKey, Option<Program>) =
                codec::decode(&self.packed).expect("it was encoded by `rest`");
            let program = program.zip(self.environment.clone()).map(|(program, environment)| {
                Arc::new(Program { script: self.script.clone(), environment, ..program })
            });
            Arc::new(Definition { record, key, program })
        })
    }
}
