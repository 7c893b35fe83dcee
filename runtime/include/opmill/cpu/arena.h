// A thread's working memory. A small launch finds all of it on the stack.
#pragma once

#include <cstdint>
#include <new>

namespace opmill::cpu {

class Arena {
 public:
  Arena() {}
  Arena(const Arena&) = delete;
  ~Arena() {
    while (blocks_) {
      void* next = *static_cast<void**>(blocks_);
      operator delete(blocks_);
      blocks_ = next;
    }
  }

  // Uninitialised, aligned to a cache line, and alive as long as the arena.
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes((count * sizeof(T) + kLine - 1) / kLine * kLine));
  }

 private:
  static constexpr uintptr_t kLine = 64;

  [[gnu::noinline]] void* take_bytes(uintptr_t bytes) {
    if (used_ + bytes <= sizeof local_) return local_ + (used_ += bytes) - bytes;
    // The block starts with a link to the one before it.
    void* block = operator new(bytes + kLine);
    *static_cast<void**>(block) = blocks_;
    blocks_ = block;
    return reinterpret_cast<void*>((reinterpret_cast<uintptr_t>(block) + kLine) & -kLine);
  }

  alignas(kLine) char local_[32 << 10];
  uintptr_t used_ = 0;
  void* blocks_ = nullptr;
};

}  // namespace opmill::cpu
