// All that a generated CPU kernel file includes. opmill/cpu/nest.h says how its loops are cut.
#pragma once

#include "opmill/cpu/column_sums.h"
#include "opmill/cpu/scan.h"
#include "opmill/cpu/selection.h"
#include "opmill/cpu/slots.h"
#include "opmill/cpu/tensor.h"

namespace opmill::cpu {

// The element of an `any` tensor that a uniform holds.
template <class Real>
OPMILL_INLINE Real from_bits(Uniform uniform) {
  return math::detail::from_raw_bits<Real>(uniform.integer);
}

// Compilers expect a virtual call to return. A loop that made one would reload all that it reads.
[[noreturn, gnu::noinline, gnu::cold]] inline void fail(const Launch& launch, int site,
                                                        int64_t value) {
  launch.host->fail(site, value);
  __builtin_unreachable();
}

// It takes the halves apart. A whole Int goes through memory, where the callers would then keep it.
[[noreturn, gnu::noinline, gnu::cold]] inline void fail(const Launch& launch, int site,
                                                        isa::U64 low, isa::U64 high,
                                                        unsigned lanes) {
  fail(launch, site, Int(low, high)[__builtin_ctz(lanes)]);
}

// Raises the error of check number `site` if a live lane is not `ok`.
template <class Vector, class Integers>
OPMILL_INLINE void require(const Launch& launch, int site, Vector i, Integers values, Mask ok) {
  const unsigned bad = (i.live() & !ok).bits();
  if (__builtin_expect(bad != 0, false)) fail(launch, site, Int(values).low, Int(values).high, bad);
}

OPMILL_INLINE void require(const Launch& launch, int site, int64_t value, bool ok) {
  if (__builtin_expect(!ok, false)) fail(launch, site, value);
}

}  // namespace opmill::cpu
