// How threads share the cache.
//
// With a GIL, that is the readers' lock, and a reference count keeps a value alive. Without it, two
// threads that write one cache line on each call are slower than one thread. So a hit then writes
// only to its thread's stripe: that stripe's lock, its share of the hit count, and a note of the
// value in use, which stands in for a reference. A writer takes every stripe's lock.
#pragma once

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <thread>

namespace heurcache {

#ifdef Py_GIL_DISABLED
constexpr bool kReadersLock = true;
constexpr int kStripes = 32;
constexpr int kNotes = 6;
constexpr int kPadding = 128;

inline int this_stripe() {
  static std::atomic<unsigned> threads{0};
  thread_local const int stripe = threads++ % kStripes;
  return stripe;
}
#else
constexpr bool kReadersLock = false;  // A writer holds the GIL from start to end.
constexpr int kStripes = 1;
constexpr int kNotes = 0;
constexpr int kPadding = 1;

inline int this_stripe() { return 0; }
#endif

// Guards a few dozen instructions that run no Python code and never wait. So no thread holds it at
// a fork or a stop-the-world pause, and spinning is cheaper than sleeping.
class SpinLock {
 public:
  void acquire() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
        if (spins > 64) std::this_thread::yield();
      }
    }
  }
  void release() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

// A value that a reader may use until it gives it back.
struct Loan {
  PyObject* value;
  int stripe;
  int note;  // -1 if the loan is an ordinary reference.
};

class SharedLock {
 public:
  void begin_read(Loan* loan) {
    loan->stripe = this_stripe();
    if (kReadersLock) stripes_[loan->stripe].lock.acquire();
  }

  // Keeps `value`, which may be null, alive until give_back.
  void end_read(Loan* loan, PyObject* value) {
    Stripe& stripe = stripes_[loan->stripe];
    loan->value = value;
    loan->note = -1;
    for (int i = 0; value && i < kNotes; ++i) {
      if (!stripe.in_use[i]) {
        stripe.in_use[loan->note = i] = value;
        break;
      }
    }
    if (loan->note < 0) Py_XINCREF(value);
    if (kReadersLock) stripe.lock.release();
  }

  void give_back(const Loan* loan) {
    bool owned = true;
    if (kNotes && loan->note >= 0) {
      Stripe& stripe = stripes_[loan->stripe];
      stripe.lock.acquire();
      owned = stripe.owned[loan->note];
      stripe.owned[loan->note] = false;
      stripe.in_use[loan->note] = nullptr;
      stripe.lock.release();
    }
    if (owned) Py_DECREF(loan->value);
  }

  void begin_write() {
    for (Stripe& stripe : stripes_) stripe.lock.acquire();
  }
  void end_write() {
    for (Stripe& stripe : stripes_) stripe.lock.release();
  }

  // A writer that removes a value calls this, so that those still using it get real references.
  void retire(PyObject* value) {
    for (Stripe& stripe : stripes_) {
      for (int i = 0; i < kNotes; ++i) {
        if (stripe.in_use[i] == value && !stripe.owned[i]) {
          stripe.owned[i] = true;
          Py_INCREF(value);
        }
      }
    }
  }

 private:
  struct Stripe {
    char padding[kPadding];
    SpinLock lock;
    bool owned[kNotes + 1] = {};
    PyObject* in_use[kNotes + 1] = {};
  };
  Stripe stripes_[kStripes];
};

// A count for statistics. Threads that share a stripe can lose an increment.
class Counter {
 public:
  void add() {
    std::atomic<uint64_t>& count = shares_[this_stripe()].count;
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  uint64_t total() const {
    uint64_t sum = 0;
    for (const Share& share : shares_) sum += share.count.load(std::memory_order_relaxed);
    return sum;
  }
  void reset() {
    for (Share& share : shares_) share.count.store(0, std::memory_order_relaxed);
  }

 private:
  struct Share {
    char padding[kPadding];
    std::atomic<uint64_t> count{0};
  };
  Share shares_[kStripes];
};

// Spares the interpreter from counting references to an object that many threads load. Only the
// garbage collector can free it afterwards.
inline void share_widely([[maybe_unused]] PyObject* object) {
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
  PyUnstable_Object_EnableDeferredRefcount(object);
#endif
}

}  // namespace heurcache
