// Runs a Job by Fourier transforms.
#pragma once

#include "filter/job.h"
#include "fourier/tiling.h"

namespace heurcache::HC_ISA::filter {

// The job's weights must be full, and `slots` holds Tiling::bytes for each thread. Returns false,
// having written nothing, if the weights are not finite or are near the limits of the sums' type.
bool run_fft(const Job& job, const Geometry& g, const Tiling& tiling, int threads, char* slots);

}  // namespace heurcache::HC_ISA::filter
