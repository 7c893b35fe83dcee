// The lists in which a generated stage says what it does with each operand.
#pragma once

#include "opmill/cuda/reductions.h"

namespace opmill::cuda {

struct Role {
  // Whether it has an element for each of the stage's.
  bool large = false;
  // Whether a pass reads it at indices that may be the same for a whole pack.
  bool gathered = false;
  // An interleaved operand has a `place` among some `members`, which start with operand `first`.
  int members = 1;
  int place = 0;
  int first = 0;
};

template <int... kNumbers>
struct Operands {
  static constexpr int kCount = sizeof...(kNumbers);

  template <class Visit>
  static constexpr void each([[maybe_unused]] Visit visit) {
    (visit(kNumbers), ...);
  }

  static constexpr bool has([[maybe_unused]] int operand) { return (... || (operand == kNumbers)); }
};

// Each group is the operands whose elements take turns in one tensor, as the halves of pairs do.
template <class... Members>
struct Groups {
  static constexpr int kCount = sizeof...(Members);

  static constexpr void describe([[maybe_unused]] int operand, [[maybe_unused]] Role& role) {
    (describe_in<Members>(operand, role), ...);
  }

 private:
  template <class Group>
  static constexpr void describe_in(int operand, Role& role) {
    if (!Group::has(operand)) return;
    role.members = 0;
    Group::each([&](int member) {
      if (role.members == 0) role.first = member;
      if (member == operand) role.place = role.members;
      ++role.members;
    });
  }
};

template <class... Types>
struct Folds {
  static constexpr int kCount = sizeof...(Types);
  // With the padding that a struct of them all may have.
  static constexpr int kStep = (... || (alignof(Types) > 4)) ? 2 : 1;
  static constexpr int kWords = (0 + ... + int(ceil_div(kWordsOf<Types>, kStep) * kStep));

  static constexpr int largest() {
    int words = 0;
    ((words = larger(words, kWordsOf<Types>)), ...);
    return words;
  }
};

// A generated stage derives from it, and replaces the lists that are not empty.
struct Stage {
  using Folds = cuda::Folds<>;
  using Large = Operands<>;
  // Loaded for a whole iteration before any is used.
  using Held = Operands<>;
  using Gathered = Operands<>;
  // What the indices of gather_together() are made from.
  using Indices = Operands<>;
  // Those that the values of rough functions are stored to.
  using Rounded = Operands<>;
  using Interleaved = Groups<>;
};

template <class Stage>
constexpr Role role_in(int operand) {
  Role role{Stage::Large::has(operand), Stage::Gathered::has(operand)};
  Stage::Interleaved::describe(operand, role);
  return role;
}

}  // namespace opmill::cuda
