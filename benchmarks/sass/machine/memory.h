// Global memory, which is this process's own. It checks each access, and counts what DRAM moves.
#pragma once

#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "h100.h"
#include "kernel.h"

namespace sass {

// Where a sector is found, nearest first.
enum class Level : uint8_t { None, L1, L2, Dram };

class Memory {
 public:
  int64_t dram_sectors = 0;

  void allow(uint64_t begin, uint64_t end, bool writable) {
    regions_.push_back({begin, end, writable});
  }

  void forbid_all() {
    regions_.clear();
    latest_ = {};
  }

  char* check(uint64_t address, int bytes, bool writes) {
    if (!latest_.holds(address, bytes, writes)) {
      const auto holds = [&](const Region& each) { return each.holds(address, bytes, writes); };
      const auto found = std::find_if(regions_.begin(), regions_.end(), holds);
      if (found == regions_.end()) {
        throw Fault(writes ? "a write outside the op's outputs"
                           : "a read outside the op's tensors");
      }
      latest_ = *found;
    }
    return reinterpret_cast<char*>(address);
  }

  void begin_launch(int64_t concurrent_blocks) {
    concurrent_blocks_ = concurrent_blocks;
    first_block_ = block_ + 1;
  }

  void begin_block() { ++block_; }

  // A sector stays in L2 until other sectors have filled it. Blocks run one at a time here, so
  // between two uses by one block, each block that would run beside it counts as moving as much.
  // A cluster is one block in this.
  Level touch(uint64_t sector, bool writes) {
    Use& last = use_of(sector);
    const bool is_own = last.block == block_;
    const int64_t between = (dram_sectors - last.time) * h100::kSectorBytes;
    const bool is_cached =
        last.block != 0 && between * (is_own ? concurrent_blocks_ : 1) < h100::kL2Bytes;
    const bool is_near = is_own || (last.block >= first_block_ && between < h100::kL1Bytes);
    // A sector goes back to DRAM once, however often it is written while it is cached.
    const bool was_dirty = is_cached && last.is_dirty;
    const bool moves = writes ? !was_dirty : !is_cached;
    dram_sectors += moves;
    last = {dram_sectors, block_, writes || was_dirty};
    return moves ? Level::Dram : is_near ? Level::L1 : Level::L2;
  }

 private:
  struct Region {
    uint64_t begin = 0;
    uint64_t end = 0;
    bool writable = false;

    bool holds(uint64_t address, int bytes, bool writes) const {
      return address >= begin && address < end && address + bytes <= end && (writable || !writes);
    }
  };

  struct Use {
    int64_t time;
    // Counted from 1 over all launches.
    uint32_t block;
    bool is_dirty;
  };

  static constexpr int kPageSectors = 4096;
  using Page = std::array<Use, kPageSectors>;

  Use& use_of(uint64_t sector) {
    if (sector / kPageSectors != page_number_) {
      page_number_ = sector / kPageSectors;
      page_ = &pages_[page_number_];
    }
    return (*page_)[sector % kPageSectors];
  }

  std::vector<Region> regions_;
  Region latest_;
  std::unordered_map<uint64_t, Page> pages_;
  uint64_t page_number_ = -1;
  Page* page_ = nullptr;
  uint32_t block_ = 0;
  uint32_t first_block_ = 0;
  int64_t concurrent_blocks_ = 1;
};

}  // namespace sass
