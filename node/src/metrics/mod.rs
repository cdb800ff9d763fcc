//! `/metrics`, `/healthz` and `/targets`, served from a thread that never waits for the scheduler.

mod catalogue;
mod discovery;
mod state;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Arbiter, Recipient};
use fairing_actors::exec::CheckUp;
use fairing_actors::host::Directory;
use fairing_actors::job::Survey;
use fairing_actors::store::Store;
use fairing_messages::HostName;
use fairing_messages::host::Load;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};

pub use self::catalogue::install;

/// Samples pile up until they are put into buckets, whether or not anyone scrapes.
const UPKEEP_EVERY: Duration = Duration::from_secs(2);
const MAX_SCRAPES: usize = 64;
const SCRAPE_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What only the manager can show.
#[derive(Clone)]
pub struct Overview {
    pub name: HostName,
    pub survey: watch::Receiver<Arc<Survey>>,
    pub hosts: Directory,
    pub store: Arc<dyn Store>,
}

pub struct Pages {
    pub recorder: PrometheusHandle,
    pub load: watch::Receiver<Load>,
    pub reporter: Recipient<CheckUp>,
    pub manager: Option<Overview>,
}

impl Pages {
    pub fn serve(self, listener: std::net::TcpListener) {
        Arbiter::new().spawn_fn(|| {
            let listener = TcpListener::from_std(listener).expect("this thread has a runtime");
            actix::spawn(Rc::new(self).accept(listener));
        });
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        let (scrapes, mut upkeep) =
            (Arc::new(Semaphore::new(MAX_SCRAPES)), tokio::time::interval(UPKEEP_EVERY));
        loop {
            tokio::select! {
                _ = upkeep.tick() => self.recorder.run_upkeep(),
                (stream, _) = crate::link::accepted(|| listener.accept()) => {
                    let Ok(permit) = scrapes.clone().try_acquire_owned() else { continue };
                    let scrape = tokio::time::timeout(SCRAPE_WITHIN, self.clone().attend(stream));
                    actix::spawn(async move { (scrape.await, permit) });
                }
            }
        }
    }

    async fn attend(self: Rc<Self>, stream: TcpStream) -> anyhow::Result<()> {
        let (pages, reached_at) = (&*self, stream.local_addr()?);
        let service = service_fn(|request| async move {
            let (status, kind, body) = pages.page(request.uri().path(), reached_at).await;
            let mut response = Response::new(body);
            *response.status_mut() = status;
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            Ok::<_, Infallible>(response)
        });
        Ok(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn page(&self, path: &str, reached_at: SocketAddr) -> (StatusCode, &'static str, String) {
        match (path, &self.manager) {
            ("/metrics", _) => (StatusCode::OK, TEXT, self.recorder.render() + &self.state()),
            ("/healthz", _) => match self.trouble().await {
                None => (StatusCode::OK, TEXT, "ok\n".into()),
                Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, trouble + "\n"),
            },
            ("/targets", Some(Overview { name, hosts, .. })) => (
                StatusCode::OK,
                "application/json",
                discovery::targets(&hosts.views(), name, reached_at).to_string(),
            ),
            _ => (
                StatusCode::NOT_FOUND,
                TEXT,
                "there are /metrics, /healthz and, on the manager, /targets\n".into(),
            ),
        }
    }

    fn state(&self) -> String {
        // Copies, so that no actor waits for a lock while this is written out.
        let load = self.load.borrow().clone();
        let cluster = self.manager.as_ref().map(|all| (all.survey.borrow().clone(), all.hosts.views()));
        state::render(&load, cluster.as_ref().map(|(survey, views)| (&**survey, &views[..])))
    }

    async fn trouble(&self) -> Option<String> {
        let Ok(links) = self.reporter.send(CheckUp).timeout(ANSWER_WITHIN).await else {
            return Some("the agent's actors do not answer".into());
        };
        (!links.has_keeper)
            .then(|| "the agent has no keeper that answers".into())
            .or_else(|| (!links.is_in_touch).then(|| "the agent is not in touch with the manager".into()))
            .or_else(|| self.manager.as_ref()?.store.trouble())
    }
}
