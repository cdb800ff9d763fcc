use std::sync::{Arc, OnceLock};

use super::LinkError;

type Callback = Box<dyn FnOnce(Result<(), LinkError>) + Send + Sync>;

/// Counts operations: each holds a clone. It fires once, when the last clone is dropped, with the
/// first error if there was one.
#[derive(Clone)]
pub struct Completion(Arc<Counted>);

struct Counted {
    error: OnceLock<LinkError>,
    callback: Option<Callback>,
}

impl Completion {
    /// The callback may run inside an endpoint, so it should only wake someone or post a message.
    pub fn new(callback: impl FnOnce(Result<(), LinkError>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Counted { error: OnceLock::new(), callback: Some(Box::new(callback)) }))
    }

    /// Keeps `guard` alive until the operations have ended.
    pub fn holding(guard: impl Send + Sync + 'static) -> Self {
        Self::new(move |_| drop(guard))
    }

    /// The operations that have not ended, apart from this handle.
    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// Goes on telling how many handles there are, without being one.
    pub fn handles(&self) -> impl Fn() -> usize + use<> {
        let counted = Arc::downgrade(&self.0);
        move || counted.strong_count()
    }

    pub fn fail(self, error: &LinkError) {
        self.0.error.get_or_init(|| error.clone());
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        if let Some(callback) = self.callback.take() {
            callback(self.error.take().map_or(Ok(()), Err));
        }
    }
}
