// Checks and counts every load, store and atomic of one launch, before it happens.
#pragma once

#include <optional>

#include "coalescer.h"
#include "grid.h"
#include "image.h"
#include "shadow.h"
#include "sparse.h"

namespace opmill::emulator {

enum class Operation { Read, Write, Atomic };

// The unused margins make an overrun recognisable as one of this buffer.
inline constexpr size_t kArenaBytes = kLargestShared + 2 * kSharedSpacing;

inline char* dynamic_shared_base() {
  alignas(kPageBytes) static char arena[kArenaBytes];
  return arena + kSharedSpacing;
}

class MemoryChecker {
 public:
  MemoryChecker(const LaunchRequest& launch, const BlockSelection& blocks, const Image& image,
                Shadow& global, bool global_is_partial, Ordering& ordering, Coalescer& coalescer)
      : launch_(launch),
        blocks_(blocks),
        image_(image),
        global_(global),
        global_is_partial_(global_is_partial),
        ordering_(ordering),
        coalescer_(coalescer),
        shared_bytes_(launch.shared_bytes) {
    const uintptr_t dynamic = reinterpret_cast<uintptr_t>(dynamic_shared_base());
    dynamic_arena_ = {dynamic - kSharedSpacing, dynamic - kSharedSpacing + kArenaBytes};
    declare_shared("dynamic shared memory", {dynamic, dynamic + launch.shared_bytes});
    static uint64_t launches = 0;
    number_ = ++launches;
  }

  // One instruction's access of 1, 2, 4, 8 or 16 bytes.
  template <Operation kOperation>
  void access(uintptr_t address, unsigned size, uintptr_t instruction) {
    constexpr bool kWriting = kOperation != Operation::Read;
    if (sparse && sparse->accepts(address, size, kWriting, instruction)) return;
    Page* page = global_.cached_page(address);
    if (!page) page = shared_.cached_page(address);
    if (!page) {
      if (!kWriting && (image_.is_constant(address, size) || launch_.is_parameter(address))) return;
      page = &shadow_of(address).page(address);
    }
    const size_t offset = address % kPageBytes;
    if ((address & (size - 1)) || !page->allows(offset, size, kWriting ? kWritable : kOwned)) {
      reject(kOperation, address, size);
    }
    Buffer& buffer = *page->owner(address, kWriting);
    if (page->writable) check_history<kOperation>(*page, buffer, address, size, instruction);
    if (kOperation == Operation::Atomic && !buffer.shared) {
      count(*page, buffer, false, address, size, instruction);
    }
    count(*page, buffer, kWriting, address, size, instruction);
  }

  // A copy of a struct, which a GPU makes in pieces. The compiler does not say how the struct is
  // aligned, so `packed` is the caller's guess that the pieces are 128-bit.
  template <Operation kOperation>
  void access_range(uintptr_t address, size_t size, bool packed, uintptr_t instruction) {
    const Shadow& shadow = shadow_of(address);
    const Buffer* buffer = nearest(shadow, address);
    size_t piece = buffer && buffer->item_size > 1 ? buffer->item_size : 4;
    const size_t bits = address | size | piece | kWidestAccess;
    piece = packed ? kWidestAccess : bits & -bits;
    for (size_t done = 0; done < size; done += piece) {
      access<kOperation>(address + done, piece, instruction + (done << 48));
    }
  }

  size_t shared_bytes() const { return shared_bytes_; }

  SparseChecker* sparse = nullptr;
  // The first race of two global writes. It counts only if the launch fails no assertion: bad
  // offsets make segments overlap before the thread that checks them has had its turn.
  std::optional<Fault> collision;

 private:
  void declare_shared(const std::string& name, Span span) {
    shared_.declare_bytes(name, span, Access::Scratch, true);
  }

  // A library holds the __shared__ variables of all its kernels; this one's show as it uses them.
  Shadow& shadow_of(uintptr_t address) {
    if (dynamic_arena_.holds(address)) return shared_;
    const SharedVariable* variable = image_.shared_near(address);
    if (!variable) return global_;
    // The margin of a library's last variable may reach into a tensor that is mapped after it.
    if (!variable->span.holds(address)) {
      for (const Buffer& buffer : global_.buffers) {
        if (buffer.span.holds(address)) return global_;
      }
    }
    Shadow& shadow = variable->is_global() ? global_ : shared_;
    for (const Buffer& buffer : shadow.buffers) {
      if (buffer.data == variable->span.begin) return shadow;
    }
    if (variable->is_global()) {
      global_.declare_bytes(variable->name(), variable->span, Access::InOut);
      return global_;
    }
    declare_shared(variable->name(), variable->span);
    shared_bytes_ += variable->span.end - variable->span.begin;
    check_limit("the size of shared memory", shared_bytes_, 0, launch_.shared_limit);
    return shared_;
  }

  static const Buffer* nearest(const Shadow& shadow, uintptr_t address) {
    const Buffer* best = nullptr;
    for (const Buffer& buffer : shadow.buffers) {
      if (buffer.owns(address)) return &buffer;
      if (!best || buffer.distance(address) < best->distance(address)) best = &buffer;
    }
    return best;
  }

  static std::string describe_access(Operation operation, unsigned size) {
    const char* const names[] = {"read", "write", "atomic update"};
    return format("%u-byte %s", size, names[static_cast<int>(operation)]);
  }

  [[noreturn]] __attribute__((cold, noinline)) void reject(Operation operation, uintptr_t address,
                                                           unsigned size) {
    Shadow& shadow = shadow_of(address);
    const Buffer* buffer = nearest(shadow, address);
    const std::string what = describe_access(operation, size);
    if (!buffer) throw Fault("out_of_bounds", format("%s at address %#lx", what.c_str(), address));
    if (address & (size - 1)) {
      throw Fault("misaligned", format("%s at an address that is %lu past a multiple of %u",
                                       what.c_str(), address % size, size))
          .at(*buffer, address);
    }
    const uint8_t* permissions = shadow.page(address).permissions + address % kPageBytes;
    for (unsigned i = 0; i < size; ++i) {
      if (permissions[i] & kOwned) continue;
      const uintptr_t bad = address + i;
      const char* where = buffer->span.holds(bad)    ? "into a gap between the elements"
                          : bad < buffer->span.begin ? "before the start"
                                                     : "past the end";
      throw Fault("out_of_bounds", format("%s reaches %s", what.c_str(), where)).at(*buffer, bad);
    }
    while (*permissions & kWritable) ++permissions, ++address;
    throw Fault("write_to_input", what + " of an input").at(*nearest(shadow, address), address);
  }

  template <Operation kOperation>
  void check_history(Page& page, const Buffer& buffer, uintptr_t address, unsigned size,
                     uintptr_t instruction) {
    if (page.histories.empty() || size < 1u << page.shift) page.refine(__builtin_ctz(size));
    const unsigned step = 1u << page.shift;
    const Stamp now = ordering_.now();
    for (uintptr_t byte = address; byte < address + size; byte += step) {
      const size_t offset = byte % kPageBytes;
      History& history = page.histories[offset >> page.shift];
      // Each block has its own shared memory: what another did to these bytes means nothing.
      const auto unordered = [&](Stamp earlier) {
        return earlier && (!buffer.shared || ordering_.in_this_block(earlier)) &&
               !ordering_.precedes(earlier);
      };
      const auto require_order = [&](Stamp earlier, const char* action) {
        if (unordered(earlier)) throw race(kOperation, size, buffer, byte, earlier, action);
      };
      const auto remember = [&](Stamp(&slots)[2]) { slots[unordered(slots[0]) ? 1 : 0] = now; };

      if (kOperation != Operation::Write || buffer.shared) {
        require_order(history.write, "write");
      } else if (unordered(history.write) && !collision) {
        collision = race(kOperation, size, buffer, byte, history.write, "write").by(instruction);
        collision->in("block", to_json(blocks_[ordering_.turn_of(now)]));
        collision->in("thread", to_json(unravel(thread_of(now), launch_.block)));
      }
      if (kOperation != Operation::Atomic) {
        for (Stamp earlier : history.atomics) require_order(earlier, "atomic update");
      }
      if (kOperation != Operation::Read) {
        for (Stamp earlier : history.reads) require_order(earlier, "read");
      }
      if (kOperation != Operation::Write) {
        const Stamp written = history.latest_write();
        if (buffer.shared
                ? !ordering_.in_this_block(written)
                : !written && !global_is_partial_ && !page.allows(offset, step, kHoldsData) &&
                      !launcher_wrote(byte, step)) {
          report_uninitialized(kOperation, size, buffer, byte);
        }
      }
      if (kOperation == Operation::Read) remember(history.reads);
      if (kOperation == Operation::Atomic) remember(history.atomics);
      if (kOperation == Operation::Write) history = {now, {}, {}};
    }
  }

  bool launcher_wrote(uintptr_t address, unsigned size) const {
    const auto* bytes = reinterpret_cast<const unsigned char*>(address);
    return launch_.site && std::count(bytes, bytes + size, kUnwrittenByte) < size;
  }

  [[noreturn]] __attribute__((cold, noinline)) static void report_uninitialized(
      Operation operation, unsigned size, const Buffer& buffer, uintptr_t address) {
    throw Fault("uninitialized", format("%s of %s memory that nothing has written",
                                        describe_access(operation, size).c_str(), space_of(buffer)))
        .at(buffer, address);
  }

  __attribute__((cold, noinline)) Fault race(Operation operation, unsigned size,
                                             const Buffer& buffer, uintptr_t address, Stamp earlier,
                                             const char* action) const {
    return Fault("race", format("%s of %s memory races with the %s by block %s, thread %s",
                                describe_access(operation, size).c_str(), space_of(buffer), action,
                                describe(blocks_[ordering_.turn_of(earlier)]).c_str(),
                                describe(unravel(thread_of(earlier), launch_.block)).c_str()))
        .at(buffer, address);
  }

  static const char* space_of(const Buffer& buffer) { return buffer.shared ? "shared" : "global"; }

  void count(Page& page, Buffer& buffer, bool writing, uintptr_t address, unsigned size,
             uintptr_t instruction) {
    const unsigned lane = thread_of(ordering_.now()) % kWarpSize;
    coalescer_.record(instruction, &buffer, writing, size, lane, address);
    if (buffer.shared) return;
    if (page.launch != number_) {
      page.launch = number_;
      memset(page.touched, 0, sizeof(page.touched));
    }
    Traffic& traffic = buffer.traffic[writing];
    uint32_t& touched = page.touched[writing][address % kPageBytes / kSectorBytes];
    const uint32_t bytes = ((1u << size) - 1) << address % kSectorBytes;
    traffic.bytes += size;
    traffic.accesses_of_width[__builtin_ctz(size)] += 1;
    traffic.distinct_sectors += touched == 0;
    if (bytes & ~touched) {
      traffic.distinct_bytes += bytes & touched ? __builtin_popcount(bytes & ~touched) : size;
      touched |= bytes;
    }
  }

  const LaunchRequest& launch_;
  const BlockSelection& blocks_;
  const Image& image_;
  Shadow& global_;
  // Blocks were skipped, so global memory that looks unwritten may not be on a GPU.
  bool global_is_partial_;
  Ordering& ordering_;
  Coalescer& coalescer_;
  Shadow shared_;
  Span dynamic_arena_;
  size_t shared_bytes_;
  uint64_t number_;
};

}  // namespace opmill::emulator
