// Typed views of a warp's registers, and instructions that compute each lane by itself.
#pragma once

#include <functional>
#include <type_traits>

#include "warp.h"

namespace sass {

// Runs an instruction in the lanes that are active and pass its guard. There is at least one.
using Action = std::function<void(Warp&, Mask)>;

template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// A register, or lanes that hold a constant.
struct Word {
  int number = kZero;
  const Lanes* constant = nullptr;

  const Lanes& of(const Warp& warp) const { return constant ? *constant : warp.registers[number]; }
};

// A source. Its value is ((bits >> shift & keep) ^ flip) + carry, which spells every modifier.
template <class T>
struct In {
  Word low = {};
  Word high = {};
  int shift = 0;
  Bits<T> keep = -1;
  Bits<T> flip = 0;
  Bits<T> carry = 0;

  // A function from a lane to its value.
  auto of(const Warp& warp) const {
    return [in = *this, lows = low.of(warp).data(), highs = high.of(warp).data()](int lane) {
      Bits<T> bits = lows[lane];
      if constexpr (sizeof(T) == 8) bits |= uint64_t(highs[lane]) << 32;
      return std::bit_cast<T>(Bits<T>(((bits >> in.shift & in.keep) ^ in.flip) + in.carry));
    };
  }
};

// A predicate's 0 or 1. It is as wide as a register, so that loops over lanes become vector code.
using Flag = uint32_t;

inline Mask lanes_where(const In<Flag>& predicate, const Warp& warp) {
  const auto flag = predicate.of(warp);
  Mask mask = 0;
  for (int lane = 0; lane < kWarp; ++lane) mask |= flag(lane) << lane;
  return mask;
}

template <class T>
struct Out {
  using Values = std::array<T, kWarp>;

  int number = kDiscarded;

  void write(Warp& warp, Mask mask, const Values& values) const {
    if (number == kDiscarded) return;
    const bool is_uniform = (number >= kFirstUniform && number < kFirstPredicate) ||
                            (number >= kFirstUniformPredicate && number < kFirstBarrier);
    if (is_uniform) mask = kAllLanes;
    for (unsigned word = 0; word < sizeof(T) / 4; ++word) {
      uint32_t* __restrict lanes = warp.registers[number + word].data();
      for (int lane = 0; lane < kWarp; ++lane) {
        const uint32_t bits = std::bit_cast<Bits<T>>(values[lane]) >> 32 * word;
        const uint32_t chosen = -(mask >> lane & 1);
        lanes[lane] = (bits & chosen) | (lanes[lane] & ~chosen);
      }
    }
  }

  void fill(Warp& warp, Mask mask, T value) const {
    Values values;
    values.fill(value);
    write(warp, mask, values);
  }
};

// `function` runs in every lane, active or not, so it must be harmless on any bits.
template <class T, class Function, class... Sources>
Action lanewise(Out<T> out, Function function, In<Sources>... in) {
  return [=](Warp& warp, Mask mask) {
    typename Out<T>::Values values;
    [&, function](auto... source) {
      for (int lane = 0; lane < kWarp; ++lane) values[lane] = function(source(lane)...);
    }(in.of(warp)...);
    out.write(warp, mask, values);
  };
}

// A result with up to two predicates beside it.
template <class T>
struct Flagged {
  T value;
  Flag first = 0;
  Flag second = 0;
};

template <class T>
struct FlaggedOut {
  Out<T> value = {};
  Out<Flag> first = {};
  Out<Flag> second = {};
};

template <class T, class Function, class... Sources>
Action lanewise(FlaggedOut<T> out, Function function, In<Sources>... in) {
  if (out.first.number == kDiscarded && out.second.number == kDiscarded) {
    return lanewise(out.value, [function](auto... x) { return function(x...).value; }, in...);
  }
  return [=](Warp& warp, Mask mask) {
    typename Out<T>::Values values;
    Out<Flag>::Values first, second;
    [&, function](auto... source) {
      for (int lane = 0; lane < kWarp; ++lane) {
        const Flagged<T> found = function(source(lane)...);
        values[lane] = found.value, first[lane] = found.first, second[lane] = found.second;
      }
    }(in.of(warp)...);
    out.value.write(warp, mask, values);
    out.first.write(warp, mask, first);
    out.second.write(warp, mask, second);
  };
}

}  // namespace sass
