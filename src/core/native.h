// The few things that the core needs and Cython cannot say.
#pragma once

#include <Python.h>

#include <cstdint>

// threadpoolctl tells this library from others named "_core" by this symbol.
extern "C" __attribute__((visibility("default"), used)) inline void heurcache_core() {}

namespace heurcache {

// Both halves of a 128-bit product, so that every input bit reaches the low bits.
inline uint64_t fold_product(uint64_t a, uint64_t b) {
#ifdef __x86_64__  // GCC passes a 128-bit value through the stack, which slows every look-up.
  uint64_t high;
  asm("mulq %2" : "+a"(a), "=d"(high) : "r"(b) : "cc");
  return a ^ high;
#else
  return a * b ^ static_cast<uint64_t>(static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// Reads an attribute through its descriptor, which saves looking the name up in the type.
inline PyObject* get_descriptor(PyObject* descriptor, PyObject* instance) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(instance));
  return Py_TYPE(descriptor)->tp_descr_get(descriptor, instance, type);
}

// Gives a type's instances vectorcall through the function pointer at `field`. Python 3.11 does not
// pass the flag on to subclasses. A subclass with its own __call__ keeps the ordinary route.
inline void enable_vectorcall(PyObject* instance, PyObject* base, void* field) {
  PyTypeObject* type = Py_TYPE(instance);
  if (type->tp_call != reinterpret_cast<PyTypeObject*>(base)->tp_call) return;
  type->tp_vectorcall_offset = static_cast<char*>(field) - reinterpret_cast<char*>(instance);
  type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

}  // namespace heurcache
