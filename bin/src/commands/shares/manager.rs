//! Requests about shares, for the native commands and the dialects alike.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use fairing_messages::frame::MAX_HEAD;
use fairing_messages::request::{JobRequest, Reply, Request};
use fairing_messages::share::{
    Edit, Node, ProjectEntry, Report, ShareError, ShareReply, ShareRequest, UserEntry,
};
use fairing_node::client::{Client, ClientError};

use super::source::{Mistake, TreeSource};
use crate::wording;

/// Leaves room for what agents wrap a request in.
const MAX_REQUEST_BYTES: usize = MAX_HEAD - (1 << 20);

pub struct Manager(Client);

impl Manager {
    pub fn connect() -> Result<Self> {
        crate::commands::connect().map(Self)
    }

    pub fn report(&mut self) -> Result<Report> {
        let ShareReply::Report(report) = self.ask(ShareRequest::Report)? else { return unexpected() };
        Ok(report)
    }

    pub fn tree(&mut self) -> Result<Vec<Node>> {
        let ShareReply::Tree(nodes) = self.ask(ShareRequest::Tree)? else { return unexpected() };
        Ok(nodes)
    }

    pub fn users(&mut self) -> Result<Vec<UserEntry>> {
        let ShareReply::Users(users) = self.ask(ShareRequest::Users)? else { return unexpected() };
        Ok(users)
    }

    pub fn projects(&mut self) -> Result<Vec<ProjectEntry>> {
        let ShareReply::Projects(projects) = self.ask(ShareRequest::Projects)? else { return unexpected() };
        Ok(projects)
    }

    /// The projects that the user may charge, or else all.
    pub fn open_to(&mut self, user: Option<&str>) -> Result<BTreeSet<String>> {
        let request = Request::Job(JobRequest::Projects(user.map(Into::into)));
        let Reply::Projects(names) = self.0.ask(request)? else { return unexpected() };
        Ok(names)
    }

    pub fn edit(&mut self, edit: Edit) -> Result<()> {
        self.ask(ShareRequest::Edit(edit)).map(drop)
    }

    /// A node that the manager refuses is named by its line in `file`.
    pub fn set_tree(&mut self, file: &Path, tree: TreeSource, add_projects: bool) -> Result<()> {
        let (nodes, lines): (_, Vec<usize>) = tree.into_iter().unzip();
        self.try_ask(ShareRequest::Edit(Edit::SetTree { nodes, add_projects }))?.map(drop).map_err(|error| {
            let line =
                if let ShareError::Tree { node, .. } = error { lines.get(node as usize) } else { None };
            let problem = wording::shares::error(&error);
            line.map_or_else(|| anyhow!("{problem}"), |&line| Mistake::new(line, &problem).in_file(file))
        })
    }

    fn ask(&mut self, request: ShareRequest) -> Result<ShareReply> {
        self.try_ask(request)?.map_err(|error| anyhow!(wording::shares::error(&error)))
    }

    fn try_ask(&mut self, request: ShareRequest) -> Result<Result<ShareReply, ShareError>> {
        ensure!(
            fairing_messages::codec::encode(&request).len() <= MAX_REQUEST_BYTES,
            "this is more than the {} that one change may be; make it in parts",
            wording::size(MAX_REQUEST_BYTES as u64)
        );
        let Reply::Shares(reply) = self.0.ask(Request::Job(JobRequest::Shares(request)))? else {
            return unexpected();
        };
        Ok(reply)
    }
}

fn unexpected<T>() -> Result<T> {
    Err(ClientError::Unexpected.into())
}
