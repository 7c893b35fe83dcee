// Reduces a launch to a key, and keeps the table of an op's instances.
#include "instances.h"

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace opmill::host {
namespace {

constexpr int64_t kLimit = int64_t(1) << 31;

// Offsets into memory that exists cannot overflow 64 bits.
bool fits_32_bits(const Launch& launch) {
  if (launch.rows >= kLimit || launch.length >= kLimit || launch.rows * launch.length >= kLimit) {
    return false;
  }
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& operand = launch.operands[n];
    int64_t last = 0;
    for (int dim = 0; dim < launch.dims; ++dim) {
      if (launch.size[dim] > 1) last += (launch.size[dim] - 1) * operand.stride[dim];
    }
    for (int k = 0; k < operand.indexed; ++k) {
      if (operand.index_size[k] >= kLimit) return false;
      if (operand.index_size[k] > 1) last += (operand.index_size[k] - 1) * operand.index_stride[k];
    }
    if (last >= kLimit) return false;
  }
  return true;
}

bool holds(Stride claim, int64_t stride) {
  return claim == Stride::Any || stride == (claim == Stride::One);
}

// The stage, the number of operands, and the part of the key that is in use.
std::string_view identity(const Instance& instance) {
  constexpr size_t kFixed =
      offsetof(Instance, key) + offsetof(Key, operands) - offsetof(Instance, stage);
  return {reinterpret_cast<const char*>(&instance.stage),
          kFixed + instance.operand_count * sizeof(OperandKey)};
}

}  // namespace

bool find_key(const Launch& launch, const Innermost& innermost, Key& key) {
  const bool looped = innermost.side == Side::Looped;
  const int first = looped ? launch.kept_dims : 0;
  key.general = false;
  key.wide = launch.wide;
  key.fits_32_bits =
      instance_settings.allows_32_bits && launch.small_integers && fits_32_bits(launch);
  key.blocking = innermost.blocking;
  std::copy(innermost.loops.begin(), innermost.loops.end(), key.loops);
  key.inner = innermost.side;
  const bool is_short = launch.length >= 2 && launch.length <= kMaxShortLength;
  key.length = looped && innermost.is_last_axis && is_short ? launch.length : 0;
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& operand = launch.operands[n];
    Stride stride = innermost.strides[n];
    if (launch.size[first] > 1 && !holds(stride, operand.stride[first])) {
      // A key for the next dimension out would be new only because of a size.
      if (innermost.dropped) return false;
      stride = Stride::Any;
    }
    key.operands[n] = {operand.dtype, stride, operand.present};
  }
  return true;
}

Side inner_side(const Launch& launch) {
  if (launch.rows == 1) return Side::Looped;
  if (launch.length == 1) return Side::Kept;
  int votes = 0;
  for (int n = 0; n < launch.operand_count; ++n) {
    const int64_t kept = launch.operands[n].stride[0];
    const int64_t looped = launch.operands[n].stride[launch.kept_dims];
    if (kept && looped) votes += kept < looped ? 1 : -1;
  }
  return votes > 0 ? Side::Kept : Side::Looped;
}

std::atomic<const Instance*>& Kernels::bucket(const Instance& instance) {
  const size_t hash = std::hash<std::string_view>()(identity(instance));
  return buckets_[hash % (1 << kBucketBits)];
}

const Instance* Kernels::find(const Instance& wanted) {
  for (const Instance* each = bucket(wanted); each; each = each->next) {
    if (each->generation == wanted.generation && identity(*each) == identity(wanted)) return each;
  }
  return nullptr;
}

void Kernels::insert(const Instance& instance) {
  std::atomic<const Instance*>& head = bucket(instance);
  Instance* added = new Instance(instance);
  const Instance* old = head;
  do {
    added->next = old && old->generation == added->generation ? old : nullptr;
  } while (!head.compare_exchange_weak(old, added));
}

OPMILL_EXPORT void opmill_configure_instances(bool enabled, bool allows_32_bits) {
  instance_settings.enabled = enabled;
  instance_settings.allows_32_bits = allows_32_bits;
  ++instance_settings.generation;
}

}  // namespace opmill::host
