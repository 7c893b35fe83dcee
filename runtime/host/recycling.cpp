#include "recycling.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "opmill/dtype.h"

namespace opmill::host {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kMostBlocks = 4;
// Below this, giving pages up lazily costs more time than it is worth.
constexpr size_t kLazyBytes = 32 << 20;
// From here on, `malloc` maps fresh pages for every request.
constexpr size_t kAlwaysFreshBytes = 32 << 20;

// A block starts on a huge page, and the page before it ends with its size. So the data alone
// is the DataPtr's context, which torch's copy-on-write storages require.
const size_t kPage = sysconf(_SC_PAGESIZE);

size_t& size_of(void* block) { return static_cast<size_t*>(block)[-1]; }

void* map(size_t bytes) {
  const size_t rounded = (bytes + kPage - 1) & -kPage, total = rounded + kHugePage;
  void* mapping = mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  char* const start = static_cast<char*>(mapping);
  const size_t lead = kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage;
  if (lead > kPage) munmap(start, lead - kPage);
  if (lead < kHugePage) munmap(start + lead + rounded, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(start + lead, bytes & -kHugePage, MADV_HUGEPAGE);
#endif
  size_of(start + lead) = bytes;
  return start + lead;
}

void unmap(void* block) { munmap(static_cast<char*>(block) - kPage, size_of(block) + kPage); }

// Kept blocks count towards these limits, and other allocators cannot ask for them back.
bool has_memory_limit() {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) return true;
  }
  return false;
}

class Pool final : public c10::Allocator {
 public:
  // It is never freed, since a tensor may outlive everything else.
  static Pool& own() {
    static Pool* const only = new Pool;
    return *only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* block = nullptr;
    if (serves(bytes) && !(block = reuse(bytes)) && !(block = map(bytes))) clear();
    // Torch's allocator also has the right words for running out of memory.
    if (!block) return c10::GetCPUAllocator()->allocate(bytes);
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (!kept_.empty()) unmap(take(0));
  }

 private:
  Pool() {
    const char* megabytes = std::getenv("OPMILL_RECYCLE_MB");
    limit_ = (megabytes ? std::strtoull(megabytes, nullptr, 10) : 1024) << 20;
    const auto unlock = [] { own().mutex_.unlock(); };
    pthread_atfork([] { own().mutex_.lock(); }, unlock, unlock);
  }

  // A block that cannot be kept is worth mapping only for its huge pages, and only where `malloc`
  // would not have reused its heap.
  bool serves(size_t bytes) const {
    if (bytes < Recycler::kSmallest || limit_ == 0) return false;
    return bytes >= kAlwaysFreshBytes || (bytes <= limit_ && !has_memory_limit());
  }

  // Without a block of this size, as many bytes are given back as will now be mapped.
  void* reuse(size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (size_t n = kept_.size(); n-- > 0;) {
      if (size_of(kept_[n]) == bytes) return take(n);
    }
    const size_t before = kept_bytes_;
    while (!kept_.empty() && before - kept_bytes_ < bytes) unmap(take(0));
    return nullptr;
  }

  static void release(void* block) {
    c10::profiledCPUMemoryReporter().Delete(block);
    own().keep(block);
  }

  void keep(void* block) {
    const size_t bytes = size_of(block);
    if (has_memory_limit()) return unmap(block), clear();
    if (bytes > limit_) return unmap(block);
#ifdef MADV_FREE
    // The system may take these pages whenever it is short of memory.
    if (bytes >= kLazyBytes) madvise(block, bytes & -kHugePage, MADV_FREE);
#endif
    const std::lock_guard lock(mutex_);
    kept_.push_back(block);
    kept_bytes_ += bytes;
    while (kept_.size() > kMostBlocks || kept_bytes_ > limit_) unmap(take(0));
  }

  void* take(size_t place) {
    void* block = kept_[place];
    kept_.erase(kept_.begin() + place);
    kept_bytes_ -= size_of(block);
    return block;
  }

  std::mutex mutex_;
  // Oldest first.
  std::vector<void*> kept_;
  size_t kept_bytes_ = 0;
  size_t limit_;
};

c10::Allocator* shared = nullptr;

}  // namespace

c10::Allocator& Recycler::instance() { return shared ? *shared : Pool::own(); }

OPMILL_EXPORT c10::Allocator* opmill_recycler() { return &Pool::own(); }
OPMILL_EXPORT void opmill_use_recycler(c10::Allocator* recycler) { shared = recycler; }
OPMILL_EXPORT void opmill_empty_cache() { Pool::own().clear(); }

}  // namespace opmill::host
