// Pairs the items of a pattern with dimensions. A set of dimensions is a bit mask.
#pragma once

#include "shapes.h"

namespace opmill::host {

using table::Form;
using table::Item;

constexpr uint64_t bit(int place) { return uint64_t(1) << place; }
inline int lowest(uint64_t set) { return __builtin_ctzll(set); }
inline bool is_variadic(const Item& item) {
  return item.form == Form::Star || item.form == Form::Dots;
}

struct Ranks {
  int least = 0;
  int optional = 0;
  const Item* variadic = nullptr;

  explicit Ranks(List<Item> pattern) {
    for (const Item& item : pattern) {
      if (is_variadic(item)) variadic = &item;
      optional += item.form == Form::Optional;
      least += item.form == Form::One || item.form == Form::Group;
    }
  }
};

inline uint64_t Shapes::dims_of(List<int> axes) const {
  uint64_t dims = 0;
  for (const int axis : axes) dims |= dims_[axis];
  return dims;
}

inline uint64_t Shapes::units_of(const Item& part) const {
  uint64_t dims = 0;
  for (const table::Unit& unit : part.units) {
    dims |= dims_[unit.axis] & (count(unit.within) ? reach_of(unit.within).ranked : dots_);
  }
  return dims;
}

inline bool Shapes::has(const Item& part) const {
  return dims_of(part.axes) & (part.form == Form::Optional ? real_ : known_);
}

// Calls visit(item, the tensor's dimension or kNone, the call's dimension or kNone for a group).
template <class Visit>
void Shapes::for_each_dim(const Placed& tensor, Visit visit) const {
  const Ranks ranks(tensor.pattern);
  int absent = ranks.least + ranks.optional - tensor.view.rank, place = 0;
  for (const Item& part : tensor.pattern) {
    uint64_t dims = dims_of(part.axes) | units_of(part);
    if (is_variadic(part)) {
      int skipped = tensor.is_argument ? __builtin_popcountll(dims) + absent : 0;
      for (; dims; dims &= dims - 1) {
        if (skipped-- <= 0) visit(part, place++, lowest(dims));
      }
      continue;
    }
    const bool there =
        tensor.is_argument ? part.form != Form::Optional || absent-- <= 0 : has(part);
    visit(part, there ? place++ : kNone, part.form == Form::Group ? kNone : lowest(dims));
  }
}

}  // namespace opmill::host
