// Holds back the CUDA launches for the positions of an op's lists, so that like ones become one.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "opmill/emulator/api.h"
#include "opmill/launch.h"

namespace opmill::host {

class Queue {
 public:
  // It runs after the launches that this position has added before.
  void add(const Deferred& deferred) {
    if (round_ == rounds_.size()) rounds_.emplace_back();
    Alike& alike = rounds_[round_++][copy(deferred.common, deferred.common_bytes)];
    alike.launch = deferred.launch;
    alike.members.push_back(copy(deferred.member, deferred.member_bytes));
  }

  // The memory of a position's launches.
  void keep(at::Tensor tensor) {
    kept_bytes_ += tensor.nbytes();
    kept_.push_back(std::move(tensor));
  }

  void next_position() {
    round_ = 0;
    if (kept_bytes_ < kMostKeptBytes || emulator) return;
    flush();
    kept_.clear(), kept_bytes_ = 0;
  }

  void flush() {
    round_ = 0;
    for (const auto& round : std::exchange(rounds_, {})) {
      for (const auto& [common, alike] : round) {
        std::vector<const void*> members;
        for (const Bytes& member : alike.members) members.push_back(member.data());
        alike.launch(common.data(), members.data(), int(members.size()));
      }
    }
  }

  // Set once the positions' one call has begun there.
  const emulator::Api* emulator = nullptr;

 private:
  using Bytes = std::vector<char>;
  struct Alike {
    decltype(Deferred::launch) launch;
    std::vector<Bytes> members;
  };

  static constexpr size_t kMostKeptBytes = size_t(256) << 20;

  static Bytes copy(const void* data, size_t size) {
    return {static_cast<const char*>(data), static_cast<const char*>(data) + size};
  }

  std::vector<std::map<Bytes, Alike>> rounds_;
  size_t round_ = 0;
  std::vector<at::Tensor> kept_;
  size_t kept_bytes_ = 0;
};

}  // namespace opmill::host
