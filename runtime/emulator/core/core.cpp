// Everything that the core library exports: to kernels, to an op's host, and to Python.
//
// Kernels are compiled with -fsanitize=thread, which makes GCC call a __tsan_* function before each
// load and store. They link against the definitions here and not against ThreadSanitizer.

#include <cassert>
#include <csetjmp>
#include <utility>

#include "half.h"
#include "machine.h"

namespace opmill::emulator {
namespace {

// Never destroyed, because other threads may still run ops while the process exits.
Machine& machine = *new Machine;

#define OPMILL_CALLER reinterpret_cast<uintptr_t>(__builtin_return_address(0))

inline bool on_running_stack(const void* address) {
  const char* stack = __atomic_load_n(&running_stack, __ATOMIC_RELAXED);
  return stack &&
         reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stack) < kStackBytes;
}

// Launchers are instrumented too, and other host threads may be running theirs.
inline bool in_kernel() {
  const char here = 0;
  return on_running_stack(&here);
}

inline bool needs_check(const void* address) { return !on_running_stack(address) && in_kernel(); }

// Runs a check on a CUDA thread's stack, and returns only if it passes.
template <class Check>
inline void guarded(uintptr_t caller, Check check) {
  try {
    return check();
  } catch (Fault& fault) {
    machine.scheduler.set_fault(std::move(fault.by(caller)));
  } catch (const std::bad_alloc&) {
    machine.scheduler.set_fault(Machine::out_of_memory());
  }
  machine.scheduler.abandon();
}

template <Operation kOperation>
__attribute__((noinline)) void check_access(const void* address, unsigned size, uintptr_t caller) {
  guarded(caller, [&] {
    machine.checker->access<kOperation>(reinterpret_cast<uintptr_t>(address), size, caller);
  });
}

template <Operation kOperation>
void check_range(const void* address, size_t size, bool packed, uintptr_t caller) {
  if (!needs_check(address)) return;
  guarded(caller, [&] {
    machine.checker->access_range<kOperation>(reinterpret_cast<uintptr_t>(address), size, packed,
                                              caller);
  });
}

// A struct of exactly 16 bytes is reported as a range only when it is not aligned as a vector.
bool is_pack(size_t size) { return size > kWidestAccess && size % kWidestAccess == 0; }

[[noreturn]] void stop_thread(const char* kind, const char* detail, uintptr_t caller = 0) {
  machine.scheduler.set_fault(Fault(kind, detail).by(caller));
  machine.scheduler.abandon();
}

// Where this thread's hand-written launcher was started, if one is running.
thread_local std::jmp_buf* launcher_start = nullptr;

// Returns only to host code that is no hand-written launcher's.
void stop(const char* kind, const char* detail, uintptr_t caller) {
  if (in_kernel()) stop_thread(kind, detail, caller);
  if (!launcher_start) return;
  machine.fail_in_launcher(Fault(kind, format("%s in host code", detail)).by(caller));
  // The compiler takes the hooks for functions that cannot throw. The launcher's tensors leak.
  std::longjmp(*launcher_start, 1);
}

// The start of what -fsanitize=signed-integer-overflow passes to its hooks.
struct OverflowSite {
  const char* file;
  uint32_t line, column;
  const struct Type {
    uint16_t kind;
    uint16_t twice_log_bits;  // Plus one, for signed.
  }* type;
};

// Only these have a limit that a tensor's size can pass.
void overflow(const OverflowSite& site, int32_t a, char operation, int32_t b, uintptr_t caller) {
  if (1 << (site.type->twice_log_bits >> 1) != 32) return;
  char detail[80];
  snprintf(detail, sizeof detail, "%d %c %d does not fit a 32-bit int", a, operation, b);
  stop("overflow", detail, caller);
}

}  // namespace

void launch_grid(const LaunchRequest& request) noexcept { machine.launch(request); }
int multiprocessor_count() noexcept { return machine.multiprocessors; }
void* dynamic_shared_memory() noexcept { return dynamic_shared_base(); }
void fail_assertion(const char* message) noexcept { stop_thread("assertion", message); }
void trap() noexcept {
  stop_thread("trap", "a GPU would abort with no message; call cuda::fail", OPMILL_CALLER);
}

void run_launcher(void (*launcher)(void*), void* context) noexcept {
  std::jmp_buf start;
  std::jmp_buf* const outer = std::exchange(launcher_start, &start);
  if (!setjmp(start)) launcher(context);
  launcher_start = outer;
}

bool admit_transfer(const void* address, size_t size, bool writing) noexcept {
  const uintptr_t begin = reinterpret_cast<uintptr_t>(address);
  machine.transfer({begin, begin + size}, writing, OPMILL_CALLER);
  // A sparse call has tensors of gigabytes, whose values do not matter.
  return Machine::pending_fault.empty() && !(machine.sparse && size > kLargestSparseTransfer);
}

int block_barrier(bool predicate) noexcept {
  return machine.scheduler.block_barrier(predicate, OPMILL_CALLER);
}

void cluster_barrier() noexcept { machine.scheduler.cluster_barrier(OPMILL_CALLER); }

uint64_t warp_collective(WarpOp op, unsigned mask, uint64_t value, unsigned operand,
                         int width) noexcept {
  return machine.scheduler.warp_collective(op, mask, value, operand, width, OPMILL_CALLER);
}

void memory_fence() noexcept { machine.ordering.fence(); }

uint64_t atomic_load(const void* address, size_t size) noexcept {
  check_access<Operation::Atomic>(address, size, OPMILL_CALLER);
  guarded(OPMILL_CALLER, [&] { machine.ordering.atomic(reinterpret_cast<uintptr_t>(address)); });
  uint64_t bits = 0;
  memcpy(&bits, address, size);
  return bits;
}

void atomic_store(void* address, size_t size, uint64_t bits) noexcept {
  memcpy(address, &bits, size);
}

float half_to_float(uint16_t bits) noexcept { return widen_half(bits); }
uint16_t round_to_half(double value) noexcept { return round_to_16_bits<10>(value); }
uint16_t round_to_bfloat16(double value) noexcept { return round_to_16_bits<7>(value); }

#pragma GCC visibility push(default)
extern "C" {

#define OPMILL_ACCESS_HOOKS(size)                                                           \
  void __tsan_read##size(void* address) {                                                   \
    if (needs_check(address)) check_access<Operation::Read>(address, size, OPMILL_CALLER);  \
  }                                                                                         \
  void __tsan_write##size(void* address) {                                                  \
    if (needs_check(address)) check_access<Operation::Write>(address, size, OPMILL_CALLER); \
  }
OPMILL_ACCESS_HOOKS(1)
OPMILL_ACCESS_HOOKS(2)
OPMILL_ACCESS_HOOKS(4)
OPMILL_ACCESS_HOOKS(8)
OPMILL_ACCESS_HOOKS(16)

void __tsan_read_range(void* address, size_t size) {
  check_range<Operation::Read>(address, size, is_pack(size), OPMILL_CALLER);
}

void __tsan_write_range(void* address, size_t size) {
  check_range<Operation::Write>(address, size, is_pack(size), OPMILL_CALLER);
}

void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}

// A launcher's own atomics: the guards of static variables, and reference counts.
#define OPMILL_ATOMIC_HOOK(bits, name, builtin)                                              \
  uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* address, uint##bits##_t value, \
                                              int) {                                         \
    return builtin(address, value, __ATOMIC_SEQ_CST);                                        \
  }
#define OPMILL_EXCHANGE_HOOK(bits, strength)                                               \
  bool __tsan_atomic##bits##_compare_exchange_##strength(                                  \
      uint##bits##_t* address, uint##bits##_t* expected, uint##bits##_t value, int, int) { \
    return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST,  \
                                       __ATOMIC_SEQ_CST);                                  \
  }
#define OPMILL_ATOMIC_HOOKS(bits)                                                        \
  uint##bits##_t __tsan_atomic##bits##_load(const uint##bits##_t* address, int) {        \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                   \
  }                                                                                      \
  void __tsan_atomic##bits##_store(uint##bits##_t* address, uint##bits##_t value, int) { \
    __atomic_store_n(address, value, __ATOMIC_SEQ_CST);                                  \
  }                                                                                      \
  OPMILL_ATOMIC_HOOK(bits, exchange, __atomic_exchange_n)                                \
  OPMILL_ATOMIC_HOOK(bits, fetch_add, __atomic_fetch_add)                                \
  OPMILL_ATOMIC_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                \
  OPMILL_ATOMIC_HOOK(bits, fetch_and, __atomic_fetch_and)                                \
  OPMILL_ATOMIC_HOOK(bits, fetch_or, __atomic_fetch_or)                                  \
  OPMILL_ATOMIC_HOOK(bits, fetch_xor, __atomic_fetch_xor)                                \
  OPMILL_EXCHANGE_HOOK(bits, strong)                                                     \
  OPMILL_EXCHANGE_HOOK(bits, weak)
OPMILL_ATOMIC_HOOKS(8)
OPMILL_ATOMIC_HOOKS(16)
OPMILL_ATOMIC_HOOKS(32)
OPMILL_ATOMIC_HOOKS(64)

void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_atomic_signal_fence(int) {}

// Calls to these get no hooks, so the linker sends them here.
void* __wrap_memmove(void* to, const void* from, size_t size) {
  // The compiler copies large parameters to a thread's stack with memcpy.
  if (in_kernel() && !machine.scheduler.is_parameter(from)) {
    check_range<Operation::Read>(from, size, false, OPMILL_CALLER);
  }
  check_range<Operation::Write>(to, size, false, OPMILL_CALLER);
  return memmove(to, from, size);
}

void* __wrap_memcpy(void* to, const void* from, size_t size)
    __attribute__((alias("__wrap_memmove")));

void* __wrap_memset(void* to, int byte, size_t size) {
  check_range<Operation::Write>(to, size, false, OPMILL_CALLER);
  return memset(to, byte, size);
}

// A GPU yields an unspecified value, and a CPU would kill the process.
void __ubsan_handle_divrem_overflow(void*, void*, void*) {
  stop("division_by_zero", "integer division by zero", OPMILL_CALLER);
}

void __ubsan_handle_add_overflow(const OverflowSite* site, uintptr_t a, uintptr_t b) {
  overflow(*site, a, '+', b, OPMILL_CALLER);
}

void __ubsan_handle_sub_overflow(const OverflowSite* site, uintptr_t a, uintptr_t b) {
  overflow(*site, a, '-', b, OPMILL_CALLER);
}

void __ubsan_handle_mul_overflow(const OverflowSite* site, uintptr_t a, uintptr_t b) {
  overflow(*site, a, '*', b, OPMILL_CALLER);
}

void __ubsan_handle_negate_overflow(const OverflowSite* site, uintptr_t a) {
  overflow(*site, 0, '-', a, OPMILL_CALLER);
}

void __wrap___assert_fail(const char* condition, const char* file, unsigned line,
                          const char* function) {
  char detail[512];
  snprintf(detail, sizeof detail, "assertion `%s` failed", condition);
  stop("assertion", detail, OPMILL_CALLER);
  __assert_fail(condition, file, line, function);
}

const char* opmill_emulator_take_log() { return machine.take_log(); }

// Valid until this thread's next call; empty if there is no fault.
const char* opmill_emulator_take_fault() {
  thread_local std::string taken;
  taken.clear();
  taken.swap(Machine::pending_fault);
  return taken.c_str();
}

void opmill_emulator_configure(int multiprocessors, uint64_t edge_blocks, bool sparse) {
  machine.sparse = sparse;
  machine.multiprocessors = multiprocessors;
  machine.edge_blocks = edge_blocks;
}

const Api* opmill_emulator_api() {
  static const Api api{
      [](const char* op) { machine.begin(op); },
      [](const Region& region) { machine.declare(region); },
      [] { machine.synchronize(); },
      [] { machine.end(); },
      [] { return !Machine::pending_fault.empty(); },
  };
  return &api;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace opmill::emulator
