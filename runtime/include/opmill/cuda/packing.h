// Whether the addresses and sizes of a call let its kernel move whole packs.
#pragma once

#include "opmill/cuda/planning.h"
#include "opmill/cuda/tile.h"

namespace opmill::cuda {

// Whether each pack of the operand starts at a multiple of `unit` elements, if the leader's does.
OPMILL_HOST bool is_aligned(const Launch& launch, const Operand& operand, const Operand& leader,
                            int inner, int unit) {
  uint64_t offsets = address_in_elements(operand) - address_in_elements(leader);
  for (int dim = 0; dim < launch.dims; ++dim) {
    if (dim != inner) offsets |= operand.stride[dim] - leader.stride[dim];
  }
  for (int axis = 0; axis < operand.indexed; ++axis) offsets |= operand.index_stride[axis];
  return offsets % unit == 0;
}

OPMILL_HOST bool packs_fit(const Launch& launch, const Key& key, const Shape& shape,
                           Role (*role_of)(int)) {
  const int inner = key.inner == Side::Kept ? 0 : launch.kept_dims;
  const int64_t run = launch.size[inner];
  const bool is_peeled = shape.form == Form::Peeled;
  if (is_peeled) {
    // Which elements of a peeled row are added together depends on where the row lies.
    if (launch.independent_rows && shape.folds > 0) return false;
    // A thread keeps its columns only if all its rows start alike.
    if (shape.spreads && launch.kept_dims > 1) return false;
    if (run < tuning::kFewestPeeledPacks * shape.width) return false;
  } else if (run == 0 || run % shape.width != 0) {
    return false;
  }
  const Operand leader = is_peeled ? launch.operands[shape.leader] : Operand{};
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& operand = launch.operands[n];
    const Role role = role_of(n);
    const bool reads = operand.access == Access::Read;
    if (!operand.present || !(reads || operand.access == Access::Write)) continue;
    if (reads && (role.gathered ? is_peeled : operand.indexed || (is_peeled && !role.large)))
      continue;
    const int size = item_size(operand.dtype);
    if (role.members > 1) {
      const char* expected = launch.operands[role.first].data + role.place * size;
      if (operand.stride[inner] != role.members || operand.data != expected) return false;
      if (role.place > 0) continue;
    } else if (key.operands[n].stride != Stride::One) {
      continue;
    }
    const int unit = smaller(shape.width * role.members, kWidestAccess / size);
    if (!is_aligned(launch, operand, leader, inner, unit)) return false;
  }
  return true;
}

// Never for the narrow tile, which the others are where the key allows no packs.
template <class Tile>
bool packs_fit(const Launch& launch) {
  if constexpr (Tile::kForm == Form::Narrow) {
    return false;
  } else {
    return packs_fit(launch, Tile::key(), Tile::shape(), Tile::role_of);
  }
}

}  // namespace opmill::cuda
