#include "runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <thread>

#include "driver.h"

namespace heurcache::test {
namespace {

// The counts are not atomic: a sanitiser reports any two calls that share a slot or an item.
bool runs_each_item_once(int threads, Index count) {
  std::vector<int> visits(count), by_slot(threads);
  parallel_for(threads, count, [&](Index item, int slot) {
    ++visits[item], ++by_slot.at(slot);
    if (item % 16 == 0) std::this_thread::yield();
  });
  return std::count(visits.begin(), visits.end(), 1) == count;
}

bool serves_several_callers() {
  std::atomic<bool> right{true};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&right, caller] {
      for (int round = 0; round < 100; ++round) {
        if (!runs_each_item_once(1 + (round + caller) % 5, 1 + round % 37)) right = false;
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  return right;
}

// Every item waits for the interrupt, so a thread that never hears of it would not return.
bool stops_when_interrupted(int threads) {
  static std::atomic<int> begun;
  begun = 0;
  set_interrupt_check([] { return begun > 0; });
  parallel_for(threads, 100, [](Index, int) {
    ++begun;
    while (!interrupted()) std::this_thread::yield();
  });
  set_interrupt_check(nullptr);
  return begun <= threads && runs_each_item_once(threads, 100);
}

// Neither ThreadSanitizer nor qemu-user lets the child of a threaded process start threads.
#if defined(__SANITIZE_THREAD__) || defined(HC_UNDER_EMULATOR)
constexpr bool kCanFork = false;
#else
constexpr bool kCanFork = true;
#endif

bool works_after_fork() {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(runs_each_item_once(3, 200) ? 0 : 1);
  }
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool check_thread_pool() {
  const bool passed = serves_several_callers() && stops_when_interrupted(1) &&
                      stops_when_interrupted(3) && (!kCanFork || works_after_fork());
  std::printf("thread pool, with several callers%s: %s\n", kCanFork ? " and after fork" : "",
              passed ? "right" : "wrong");
  return passed;
}

const Test registered("thread pool", check_thread_pool);

}  // namespace
}  // namespace heurcache::test
