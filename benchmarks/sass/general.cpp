// A table of general instances that are compiled only if one is called.
// An exception of the host may pass through a stage, so Python cannot be the one that calls it.
#include <array>
#include <utility>

#include "opmill/launch.h"

namespace {

constexpr int kMostStages = 256;

// Null if the kernels cannot be built.
opmill::StageFunction (*find_general)(int stage);

template <int kStage>
void run_general(const opmill::Launch& launch) {
  if (const opmill::StageFunction stage = find_general(kStage)) stage(launch);
}

constexpr auto kStages = []<int... kNumbers>(std::integer_sequence<int, kNumbers...>) {
  return std::array{run_general<kNumbers>...};
}(std::make_integer_sequence<int, kMostStages>());

}  // namespace

extern "C" __attribute__((visibility("default"))) const opmill::StageFunction* sass_general_stages(
    decltype(find_general) find, int count) {
  find_general = find;
  return count <= kMostStages ? kStages.data() : nullptr;
}
