// What autograd and the dispatcher must know of an op without running its program.
//
// A set of arguments or results is a bit mask. Tensors are numbered in the order: arguments,
// results, statistics, the results' gradients, the arguments' gradients (a number for every
// argument), temporaries.
#pragma once

#include <cstdint>

#include "opmill/list.h"

namespace opmill::table {

// The arguments and results that the gradient of `argument` reads.
struct Gradient {
  int argument;
  uint64_t arguments;
  uint64_t results;
};

struct Path {
  // For each result, the arguments that its gradient reaches.
  List<uint64_t> sources = {};
  List<Gradient> gradients = {};
  uint64_t writes = 0;
  // The results that come out in float32 under autocast.
  uint64_t widened = 0;
  // Whether a result may be the very memory of an argument.
  bool overwrites_safely = false;
  // With lists: whether its launches serve any position whose tensors are alike.
  bool repeats = false;
};

// What the front of an op does: see runtime/host/front.h. These are sets of arguments.
struct Front {
  uint64_t lists = 0;
  uint64_t packed = 0;
  uint64_t generators = 0;
  uint64_t devices = 0;
  uint64_t layouts = 0;
  uint64_t formats = 0;
  uint64_t packed_results = 0;
  // Whether the arguments end with a seed, and with lists a position after it.
  bool draws = false;
};

struct Op {
  // The name in messages.
  const char* label;
  // It takes a program::Call, and then the arguments that are not tensors.
  void (*program)();
  List<const char*> arguments = {};
  List<const char*> results = {};
  int statistics = 0;
  int temporaries = 0;
  // Sets of arguments: the tensors that cannot be None, those of the class `any`, and so on.
  uint64_t required = 0;
  uint64_t opaque = 0;
  uint64_t written = 0;
  uint64_t differentiable = 0;
  // The private forward returns the old values of these, after the statistics.
  uint64_t old_values = 0;
  // Whether it computes in float64 whatever its arguments' dtypes.
  bool wide = false;
  bool hand_written_only = false;
  Front front = {};
  // For an op with lists: whether a tensor's values can make a call fail.
  bool can_fault = false;
  List<Path> paths = {};

  int result(int place) const { return count(arguments) + place; }
  int statistic(int place) const { return result(count(results)) + place; }
  int result_gradient(int place) const { return statistic(statistics) + place; }
  int gradient(int argument) const { return result_gradient(count(results)) + argument; }
  int temporary(int place) const { return gradient(count(arguments)) + place; }
};

}  // namespace opmill::table
