// Lets the thread pool end another library's idle threads, which would spin on its processors.
#pragma once

namespace heurcache {

// Has this thread call pause(kind) once, before it next shares out work among threads.
// `pause` is OpenMP's `omp_pause_resource_all`.
void pause_before_sharing(int (*pause)(int), int kind);

}  // namespace heurcache
