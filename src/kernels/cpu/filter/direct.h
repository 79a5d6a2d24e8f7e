// Runs a Program on strips of columns. Each row of the input is read once into a ring buffer, with
// its borders, and goes through every pass while it is in the cache.
#pragma once

#include "filter/program.h"

namespace heurcache::HC_ISA::filter {

// The size of a strip, and one thread's workspace. Offsets count bytes, and pitches elements.
struct Blocking {
  Index strip, band;  // Pixels of a row; rows of the planes that wait for the last pass.
  Index pitch, ring, planes;
  Index spare_at, pointers_at, planes_at, bytes;

  Blocking(const Geometry& g, bool separable, Index word);
};

// `slots` holds Blocking::bytes for each thread.
template <class A>
void run_direct(const Job& job, const Geometry& g, const Program<A>& program, int threads,
                char* slots);

}  // namespace heurcache::HC_ISA::filter
