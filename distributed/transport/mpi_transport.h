#pragma once

#include <memory>

#include "distributed/transport/transport.h"

namespace lacuna::detail {

/// Returns a transport over all the ranks of the job. Returns null if the process was started alone and has not
/// initialised MPI, because starting MPI takes a third of a second. Throws if a launcher started several tasks that MPI
/// cannot join.
std::unique_ptr<Transport> job_transport(double timeout_seconds);

/// `communicator` is a Fortran handle.
std::unique_ptr<Transport> communicator_transport(int communicator, double timeout_seconds);

/// Makes this process skip MPI_Finalize when it exits, so that the launcher ends the job as failed.
void exit_without_finalising_mpi();

}  // namespace lacuna::detail
