// What is known about each byte. A page is built when first touched, so gaps cost nothing.
#pragma once

#include <cstring>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "buffer.h"
#include "ordering.h"

namespace opmill::emulator {

inline constexpr size_t kPageBytes = 4096;
inline constexpr size_t kSectorBytes = 32;
inline constexpr size_t kWidestAccess = 16;

enum Permission : uint8_t { kOwned = 1, kWritable = 2, kHoldsData = 4 };

// The accesses that a later one could race with. Two unordered readers are enough: whichever
// thread writes next differs from one of them. The same goes for atomics.
struct History {
  Stamp write;
  Stamp reads[2];
  Stamp atomics[2];

  Stamp latest_write() const { return std::max({write, atomics[0], atomics[1]}); }
};

struct Page {
  uint8_t permissions[kPageBytes];
  std::vector<Buffer*> buffers;
  bool writable;

  // One History for each 2^shift bytes: as coarse as the accesses so far allow.
  unsigned shift;
  std::vector<History> histories;

  // The bytes of each sector that launch number `launch` has read, and has written.
  uint64_t launch;
  uint32_t touched[2][kPageBytes / kSectorBytes];

  // Whether all `size` bytes, a power of two, have the permission.
  bool allows(size_t offset, size_t size, Permission permission) const {
    uint64_t words[2];
    const uint8_t* bytes = permissions + offset;
    const uint64_t wanted = 0x0101010101010101u * permission;
    if (size >= 8) {
      memcpy(&words[0], bytes, 8);
      memcpy(&words[1], bytes + size - 8, 8);
      return (words[0] & words[1] & wanted) == wanted;
    }
    return bytes[0] & bytes[size - 1] & bytes[size / 2] & bytes[(size - 1) / 2] & permission;
  }

  void refine(unsigned finer) {
    std::vector<History> split(kPageBytes >> finer);
    if (!histories.empty()) {
      for (size_t i = 0; i < split.size(); ++i) split[i] = histories[i >> (shift - finer)];
    }
    histories.swap(split);
    shift = finer;
  }

  // Where buffers overlap, a write belongs to one that is writable and a read to one with data.
  Buffer* owner(uintptr_t address, bool writing) const {
    if (buffers.size() == 1) return buffers[0];
    Buffer* fallback = nullptr;
    for (Buffer* buffer : buffers) {
      if (!buffer->owns(address)) continue;
      if (writing ? buffer->writable() : buffer->holds_data()) return buffer;
      fallback = buffer;
    }
    return fallback;
  }
};

class Shadow {
 public:
  Buffer& declare(const Region& region, bool shared = false) {
    Buffer& buffer = buffers.emplace_back(region, shared);
    for (auto& [number, page] : pages_) paint(*page, number, buffer);
    return buffer;
  }

  void declare_bytes(const std::string& name, Span span, Access access, bool shared = false) {
    const int64_t size = span.end - span.begin;
    const int64_t stride = 1;
    const void* data = reinterpret_cast<const void*>(span.begin);
    declare({name.c_str(), data, 1, 1, &size, &stride, access}, shared);
  }

  Page* cached_page(uintptr_t address) const {
    const uintptr_t number = address / kPageBytes;
    const Recent& recent = recent_[slot(number)];
    return recent.number == number ? recent.page : nullptr;
  }

  Page& page(uintptr_t address) {
    const uintptr_t number = address / kPageBytes;
    auto found = pages_.find(number);
    if (found == pages_.end()) {
      found = pages_.emplace(number, std::make_unique<Page>()).first;
      for (Buffer& buffer : buffers) paint(*found->second, number, buffer);
    }
    recent_[slot(number)] = {number, found->second.get()};
    return *found->second;
  }

  // The first byte of the run that neither a kernel nor the host has written, or zero.
  uintptr_t first_unwritten(Span run) {
    for (uintptr_t address = run.begin; address < run.end;) {
      const Page* cached = cached_page(address);
      const Page& here = cached ? *cached : page(address);
      if (here.permissions[address % kPageBytes] & kHoldsData) {
        ++address;
        continue;
      }
      if (here.histories.empty()) return address;
      if (!here.histories[address % kPageBytes >> here.shift].latest_write()) return address;
      address = ((address >> here.shift) + 1) << here.shift;
    }
    return 0;
  }

  std::deque<Buffer> buffers;

 private:
  struct Recent {
    uintptr_t number;
    Page* page;
  };

  static size_t slot(uintptr_t number) { return number * 0x9e3779b97f4a7c15u >> 56; }

  static void paint(Page& page, uintptr_t number, Buffer& buffer) {
    const uintptr_t base = number * kPageBytes;
    const uint8_t granted =
        kOwned | (buffer.writable() ? kWritable : 0) | (buffer.holds_data() ? kHoldsData : 0);
    bool present = false;
    buffer.find_run({base, base + kPageBytes}, [&](Span run) {
      uint8_t* bytes = page.permissions + (run.begin - base);
      size_t size = run.end - run.begin;
      for (; size >= 16; size -= 16, bytes += 16) {
        for (int i = 0; i < 16; ++i) bytes[i] |= granted;
      }
      while (size--) bytes[size] |= granted;
      present = true;
      return false;
    });
    if (!present) return;
    page.buffers.push_back(&buffer);
    page.writable |= buffer.writable();
  }

  std::unordered_map<uintptr_t, std::unique_ptr<Page>> pages_;
  Recent recent_[256] = {};
};

}  // namespace opmill::emulator
