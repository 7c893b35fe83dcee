// A pack of elements in registers. It keeps the bits that memory holds and converts them at each
// use, so a thread can have many loads in flight, and a 16-bit row takes half the registers.
#pragma once

#include "opmill/cuda/base.h"

namespace opmill::cuda {

constexpr int kWidestAccess = 16;

template <class V>
constexpr Dtype kNative = kSame<V, bool>     ? Dtype::Bool
                          : kSame<V, float>  ? Dtype::Float32
                          : kSame<V, double> ? Dtype::Float64
                                             : Dtype::Int64;

template <int kBytes>
using Bits =
    Conditional<kBytes == 1, uint8_t,
                Conditional<kBytes == 2, uint16_t, Conditional<kBytes == 4, uint32_t, uint64_t>>>;

// An element of an `any` tensor, in the low bits of a float or double.
template <class V>
OPMILL_INLINE V carrying(uint64_t bits) {
  return math::detail::from_raw_bits<V>(bits);
}

// clang-format off
template <class V, Dtype kDtype>
OPMILL_DEVICE V decode(Bits<item_size(kDtype)> bits) {
  if constexpr (kDtype == Dtype::Int8) return int8_t(bits);
  else if constexpr (kDtype == Dtype::Int16) return int16_t(bits);
  else if constexpr (kDtype == Dtype::Int32) return int32_t(bits);
  else if constexpr (kDtype == Dtype::Float8E4M3) return widen(Float8E4M3{bits});
  else if constexpr (kDtype == Dtype::Float8E5M2) return widen(Float8E5M2{bits});
  else if constexpr (kDtype == Dtype::Float8E8M0) return widen(Float8E8M0{bits});
  else if constexpr (kDtype == Dtype::Float16) return widen(Half{bits});
  else if constexpr (kDtype == Dtype::BFloat16) return widen(BFloat16{bits});
  else if constexpr (kDtype == Dtype::Float32) return bit_cast<float>(bits);
  else if constexpr (kDtype == Dtype::Float64) return V(bit_cast<double>(bits));
  else return carrying<V>(bits);
}

template <Dtype kDtype, class V>
OPMILL_DEVICE Bits<item_size(kDtype)> encode(V x) {
  if constexpr (kDtype == Dtype::Float8E4M3) return narrow<Float8E4M3>(x).bits;
  else if constexpr (kDtype == Dtype::Float8E5M2) return narrow<Float8E5M2>(x).bits;
  else if constexpr (kDtype == Dtype::Float8E8M0) return narrow<Float8E8M0>(x).bits;
  else if constexpr (kDtype == Dtype::Float16) return narrow<Half>(x).bits;
  else if constexpr (kDtype == Dtype::BFloat16) return narrow<BFloat16>(x).bits;
  else if constexpr (kDtype == Dtype::Float32) return bit_cast<uint32_t>(float(x));
  else if constexpr (kDtype == Dtype::Float64) return bit_cast<uint64_t>(double(x));
  else return Bits<item_size(kDtype)>(math::detail::raw_bits(x));
}
// clang-format on

// Two 16-bit elements in one word. From sm_80 on, one instruction rounds both.
template <Dtype kDtype, class V>
OPMILL_DEVICE uint32_t encode_pair(V low, V high) {
#if OPMILL_DEVICE_ARCH >= 800
  if constexpr (kSame<V, float> && (kDtype == Dtype::BFloat16 || kDtype == Dtype::Float16)) {
    uint32_t word;
    if constexpr (kDtype == Dtype::BFloat16) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    }
    return word;
  } else
#endif
    return encode<kDtype>(low) | uint32_t(encode<kDtype>(high)) << 16;
}

// No access is `__restrict__` or `__ldg`, since a result may be the very memory of an argument.
template <class V, Dtype kDtype, int kCount>
struct Pack {
  static constexpr int kSize = item_size(kDtype);
  static constexpr int kBytes = kCount * kSize;
  static constexpr int kWords = (kBytes + 3) / 4;
  using Element = Bits<kSize>;

  uint32_t words[kWords];

  // A pack of one element stands for a broadcast, and gives it for every k.
  OPMILL_DEVICE V operator[](int k) const {
    const int byte = k % kCount * kSize;
    if constexpr (kSize == 8) {
      return decode<V, kDtype>(uint64_t(words[byte / 4 + 1]) << 32 | words[byte / 4]);
    } else {
      return decode<V, kDtype>(Element(words[byte / 4] >> byte % 4 * 8));
    }
  }

  // The element must still be zero.
  OPMILL_DEVICE void set(int k, Element bits) {
    words[k * kSize / 4] |= uint32_t(bits) << k * kSize % 4 * 8;
    if constexpr (kSize == 8) words[2 * k + 1] = uint32_t(bits >> 32);
  }

  static OPMILL_DEVICE Pack of(const V (&values)[kCount]) {
    Pack pack{};
    if constexpr (kSize == 2 && kCount > 1) {
#pragma unroll
      for (int k = 0; k < kCount; k += 2) {
        pack.words[k / 2] = encode_pair<kDtype>(values[k], values[k + 1]);
      }
    } else {
#pragma unroll
      for (int k = 0; k < kCount; ++k) pack.set(k, encode<kDtype>(values[k]));
    }
    return pack;
  }

  // The address is aligned to the pack, or to 128 bits if that is less.
  static OPMILL_DEVICE Pack load(const void* address) {
    Pack pack;
    if constexpr (kBytes <= 4) {
      pack.words[0] = *static_cast<const Bits<kBytes>*>(address);
    } else if constexpr (kBytes == 8) {
      const uint2 two = *static_cast<const uint2*>(address);
      pack.words[0] = two.x, pack.words[1] = two.y;
    } else {
#pragma unroll
      for (int n = 0; n < kWords; n += 4) {
        const uint4 four = static_cast<const uint4*>(address)[n / 4];
        pack.words[n] = four.x, pack.words[n + 1] = four.y;
        pack.words[n + 2] = four.z, pack.words[n + 3] = four.w;
      }
    }
    return pack;
  }

  OPMILL_DEVICE void store(void* address) const {
    if constexpr (kBytes <= 4) {
      *static_cast<Bits<kBytes>*>(address) = Bits<kBytes>(words[0]);
    } else if constexpr (kBytes == 8) {
      write(static_cast<uint2*>(address), {words[0], words[1]});
    } else {
#pragma unroll
      for (int n = 0; n < kWords; n += 4) {
        write(static_cast<uint4*>(address) + n / 4,
              {words[n], words[n + 1], words[n + 2], words[n + 3]});
      }
    }
  }

 private:
  // Assigned from braces, a vector would be stored member by member.
  template <class Vector>
  static OPMILL_DEVICE void write(Vector* address, Vector value) {
    *address = value;
  }
};

}  // namespace opmill::cuda
