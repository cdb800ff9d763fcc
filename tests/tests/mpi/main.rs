//! Debian's Open MPI and MPICH, and programs that use PMIx directly.

mod libraries;
mod no_libpmix;
mod pmix;
