//! Jobs that were submitted with the same script or environment share one copy of it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use fairing_messages::OsText;
use fairing_messages::job::Program;
use foldhash::{HashMap, HashSet};

use super::admission::arguments_size;

#[derive(Default)]
pub(super) struct Programs {
    texts: HashSet<Arc<OsText>>,
    /// By address, so that counting a text does not read it.
    users: HashMap<usize, u32>,
    bytes: usize,
}

fn texts(program: &Program) -> impl Iterator<Item = &Arc<OsText>> {
    program.script.iter().chain([&program.environment.0])
}

fn address(text: &Arc<OsText>) -> usize {
    Arc::as_ptr(text).addr()
}

impl Programs {
    /// Swaps the program's texts for those that are held already. Gives the size of all, were it added.
    pub fn share(&self, program: &mut Program) -> usize {
        let mut bytes = self.bytes + arguments_size(program);
        for text in program.script.iter_mut().chain([&mut program.environment.0]) {
            match self.texts.get(text) {
                Some(held) => *text = held.clone(),
                None => bytes += text.0.len(),
            }
        }
        bytes
    }

    pub fn add(&mut self, program: &Program) {
        self.bytes += arguments_size(program);
        for text in texts(program) {
            *self.users.entry(address(text)).or_insert_with(|| {
                self.bytes += text.0.len();
                self.texts.insert(text.clone());
                0
            }) += 1;
        }
    }

    pub fn remove(&mut self, program: &Program) {
        self.bytes -= arguments_size(program);
        for text in texts(program) {
            let Entry::Occupied(mut users) = self.users.entry(address(text)) else { continue };
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
                self.bytes -= text.0.len();
                self.texts.remove(text);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_held_and_counted_once_until_its_last_job_has_gone() {
        let mut programs = Programs::default();
        let [first, second] = ["one", "three"].map(|script| {
            let mut program = Program { script: Some(Arc::new(script.into())), ..Program::default() };
            program.environment.push("A", "1");
            let foreseen = programs.share(&mut program);
            programs.add(&program);
            assert_eq!(programs.bytes, foreseen);
            program
        });
        assert!(Arc::ptr_eq(&first.environment.0, &second.environment.0));
        assert_eq!(programs.bytes, 12);
        programs.remove(&first);
        assert_eq!(programs.bytes, 9);
        programs.remove(&second);
        assert_eq!((programs.bytes, programs.texts.len(), programs.users.len()), (0, 0, 0));
    }
}
