// Each worker has a mailbox. A caller offers its job to idle workers, works on it too, and then
// takes back the offers that nobody accepted, so it never waits for a sleeping thread to wake.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "runtime/pause.h"

namespace heurcache {
namespace {

// How long an idle thread spins before it sleeps: longer than the gap between two layers of a
// network, and too short to slow whatever the process does next.
constexpr std::chrono::microseconds kSpinTime{100};

// The check takes Python's GIL, for which it may have to wait 5 ms.
constexpr Index kMillisecondsBetweenChecks = 100;

std::atomic<bool (*)()> interrupt_check{nullptr};

struct Watch {
  const std::atomic<bool>* callers_verdict;  // Set in a worker, which only follows its caller.
  Index next_check;
};

thread_local Watch watch;

// Ending another library's threads waits for each of them to run. On an overloaded machine that
// takes longer than their spinning would cost, so a slow pause puts off the next ones.
struct Pause {
  static constexpr std::chrono::milliseconds kSlow{1};
  static constexpr int kBackOff = 200;

  int (*function)(int);
  int kind;
  std::chrono::steady_clock::time_point not_before;

  void take() {
    const auto pause = std::exchange(function, nullptr);
    if (!pause) return;
    const auto start = std::chrono::steady_clock::now();
    if (start < not_before) return;
    pause(kind);
    const auto taken = std::chrono::steady_clock::now() - start;
    if (taken > kSlow) not_before = start + kBackOff * taken;
  }
};

thread_local Pause pending_pause;

Index milliseconds() {
  timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return Index(now.tv_sec) * 1000 + now.tv_nsec / 1'000'000;
}

bool is_main_thread() {
#ifdef __APPLE__
  return pthread_main_np();
#else
  return syscall(SYS_gettid) == getpid();
#endif
}

// A job's items are divided into ranges. Each thread starts on its own, and then helps with the
// others. So in consecutive jobs a core tends to get the same part of the data, which it has
// cached.
constexpr int kMaxRanges = 8;

struct alignas(64) Range {
  std::atomic<Index> taken{0};
};

struct Job {
  Task task;
  const void* context;
  Index count;
  int range_count;
  std::atomic<bool> abandoned{false};
  Range ranges[kMaxRanges] = {};
  alignas(64) std::atomic<int> next_slot{1};
  std::atomic<int> finished_workers{0};

  // The caller's verdict reaches the workers through `abandoned`.
  bool goes_on() {
    if (interrupted()) abandoned.store(true, std::memory_order_relaxed);
    return !abandoned.load(std::memory_order_relaxed);
  }

  void work(int slot) {
    for (int turn = 0; turn < range_count; ++turn) {
      const int range = (slot + turn) % range_count;
      const Index first = count * range / range_count, end = count * (range + 1) / range_count;
      while (goes_on()) {
        const Index item = first + ranges[range].taken.fetch_add(1, std::memory_order_relaxed);
        if (item >= end) break;
        task(context, item, slot);
      }
    }
  }
};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns whether `ready` came true within kSpinTime. Yielding now and then lets the thread that we
// wait for run, if it shares our processor.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      relax();
    }
    sched_yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class alignas(64) Worker {
 public:
  // Signals are blocked in the new thread, so that they reach the program's own threads.
  bool start() {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const bool started = pthread_create(&thread_, nullptr, serve, this) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (started) pthread_detach(thread_);
    return started;
  }

  bool offer(Job* job) {
    void* idle = nullptr;
    if (!mailbox_.compare_exchange_strong(idle, job)) return false;
    keep_off_this_cpu();
    if (asleep_.load()) {
      std::lock_guard<std::mutex> lock(mutex_);
      wake_.notify_one();
    }
    return true;
  }

  // Returns false if the worker has already accepted the job.
  bool withdraw(Job* job) {
    void* offered = job;
    return mailbox_.compare_exchange_strong(offered, nullptr);
  }

 private:
  // In a virtual machine, Linux often wakes a thread on its waker's processor and leaves it there
  // while another idles, so that two threads are no faster than one. This costs system calls only
  // when the caller has moved.
  void keep_off_this_cpu() {
#ifdef __linux__
    const int cpu = sched_getcpu();
    if (cpu < 0 || cpu >= CPU_SETSIZE || avoided_cpu_.exchange(cpu) == cpu) return;
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof others, &others) != 0) return;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) > 0) pthread_setaffinity_np(thread_, sizeof others, &others);
#endif
  }

  static void* serve(void* self) {
    for (;;) static_cast<Worker*>(self)->serve_one();
  }

  void serve_one() {
    const auto has_offer = [this] { return mailbox_.load() != nullptr; };
    if (!spin_until(has_offer)) {
      std::unique_lock<std::mutex> lock(mutex_);
      asleep_.store(true);
      // One wake-up ends the wait even if the offer is gone by then: another is likely to follow.
      if (!has_offer()) wake_.wait(lock);
      asleep_.store(false);
    }
    void* offered = mailbox_.load();
    if (!offered || !mailbox_.compare_exchange_strong(offered, this)) return;
    Job* job = static_cast<Job*>(offered);
    watch.callers_verdict = &job->abandoned;
    job->work(job->next_slot.fetch_add(1, std::memory_order_relaxed));
    mailbox_.store(nullptr);
    job->finished_workers.fetch_add(1, std::memory_order_release);
  }

  std::atomic<void*> mailbox_{nullptr};  // Null when idle, an offered job, or `this` when busy.
  std::atomic<bool> asleep_{false};
  std::atomic<int> avoided_cpu_{-1};
  pthread_t thread_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Workers are never destroyed, so nothing has to be joined at exit.
Worker* workers[kMaxThreads];
std::atomic<int> worker_count{0};
std::atomic<bool> growing{false};

// The child of a fork has none of the threads. Their locks may be held, so they are abandoned.
void forget_workers() {
  worker_count.store(0);
  growing.store(false);
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, forget_workers);

// Returns how many workers exist: fewer than wanted if the system refuses a thread, or if another
// caller is adding some right now.
int grow_to(int wanted) {
  int count = worker_count.load();
  if (count >= wanted || growing.exchange(true)) return count;
  for (count = worker_count.load(); count < wanted; worker_count.store(++count)) {
    Worker* worker = new (std::nothrow) Worker;
    if (!worker || !worker->start()) {
      delete worker;
      break;
    }
    workers[count] = worker;
  }
  growing.store(false);
  return count;
}

}  // namespace

bool interrupted() {
  Watch& own = watch;
  if (own.callers_verdict) return own.callers_verdict->load(std::memory_order_relaxed);
  if (milliseconds() < own.next_check) return false;
  const auto check = interrupt_check.load(std::memory_order_relaxed);
  const bool stop = check && is_main_thread() && check();
  own.next_check = stop ? 0 : milliseconds() + kMillisecondsBetweenChecks;
  return stop;
}

void set_interrupt_check(bool (*check)()) { interrupt_check.store(check); }

void pause_before_sharing(int (*pause)(int), int kind) {
  pending_pause.function = pause, pending_pause.kind = kind;
}

void run_on_pool(int threads, Index count, Task task, const void* context) {
  const int wanted = int(std::min<Index>(std::min(threads, kMaxThreads), count)) - 1;
  if (wanted < 1) {
    for (Index item = 0; item < count && !interrupted(); ++item) task(context, item, 0);
    return;
  }
  pending_pause.take();
  Job job{task, context, count, std::min(wanted + 1, kMaxRanges)};
  Worker* helpers[kMaxThreads];
  int offers = 0;
  for (int i = 0, existing = grow_to(wanted); i < existing && offers < wanted; ++i) {
    if (workers[i]->offer(&job)) helpers[offers++] = workers[i];
  }
  job.work(0);
  int accepted = 0;
  for (int i = 0; i < offers; ++i) accepted += !helpers[i]->withdraw(&job);
  const auto all_finished = [&] {
    return job.finished_workers.load(std::memory_order_acquire) == accepted;
  };
  // A helper that is still busy after a few spins has a long item, or has lost its processor.
  for (int spins = 0; !spin_until(all_finished); ++spins) {
    const timespec nap{0, 50'000};
    if (spins >= 4) nanosleep(&nap, nullptr);
    if (!job.abandoned.load(std::memory_order_relaxed)) job.goes_on();
  }
}

}  // namespace heurcache
