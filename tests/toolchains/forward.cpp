// Stands in for an op's CPU kernels, and sends each launch to PROGRAM, their build for ARM.
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "wire.h"

using namespace opmill;
using namespace wire;

namespace {

struct Server {
  FILE *in, *out;

  Server() {
    int ends[2];
    posix_spawn_file_actions_t actions;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) abort();
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {0, 1}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    char qemu[] = "qemu-aarch64", program[] = PROGRAM, *words[] = {qemu, program, nullptr};
    if (posix_spawnp(nullptr, qemu, &actions, nullptr, words, environ)) abort();
    close(ends[1]);
    in = fdopen(ends[0], "r"), out = fdopen(ends[0], "w");
  }
};

// Operands that overlap, or nearly touch, keep their distance.
std::vector<Region> regions_of(const Launch& launch) {
  std::vector<Region> each, merged;
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& operand = launch.operands[n];
    int64_t count = 1;
    bool is_empty = !operand.present || !operand.data || operand.access == Access::Position;
    const auto add = [&](int64_t size, int64_t stride) {
      count += std::max<int64_t>(size - 1, 0) * stride;
      is_empty |= size == 0 && stride != 0;
    };
    for (int dim = 0; dim < launch.dims; ++dim) add(launch.size[dim], operand.stride[dim]);
    for (int axis = 0; axis < operand.indexed; ++axis)
      add(operand.index_size[axis], operand.index_stride[axis]);
    if (!is_empty) each.push_back({operand.data, operand.data + count * item_size(operand.dtype)});
  }
  std::sort(each.begin(), each.end(), [](Region a, Region b) { return a.begin < b.begin; });
  for (const Region region : each) {
    if (merged.empty() || region.begin >= merged.back().end + 16) merged.push_back(region);
    merged.back().end = std::max(merged.back().end, region.end);
  }
  return merged;
}

void forward(int function, const Launch& launch) {
  static Server server;
  const std::vector<Region> regions = regions_of(launch);
  const Request request = {function, launch.host->threads(), int64_t(regions.size()), launch};
  send(server.out, &request);
  send(server.out, launch.operands, launch.operand_count);
  const Uniform none[kUniforms] = {};
  send(server.out, launch.uniforms ? launch.uniforms : none, kUniforms);
  std::vector<std::vector<char>> sent;
  for (const Region& region : regions) {
    send(server.out, &region);
    sent.emplace_back(region.begin, region.end);
    send(server.out, sent.back().data(), sent.back().size());
  }
  fflush(server.out);

  Reply reply;
  receive(server.in, &reply);
  for (size_t n = 0; n < regions.size(); ++n) {
    std::vector<char> now(sent[n].size());
    receive(server.in, now.data(), now.size());
    // The gaps may belong to the allocator, which has changed them since.
    for (size_t at = 0; at < now.size(); ++at)
      if (now[at] != sent[n][at]) regions[n].begin[at] = now[at];
  }
  if (reply.outcome == Reply::Declined) launch.host->decline();
  if (reply.outcome == Reply::WantsGeneral) launch.general(launch);
  if (reply.outcome == Reply::Failed) launch.host->fail(reply.site, reply.value);
}

template <int... kEach>
constexpr std::array<StageFunction, sizeof...(kEach)> all(std::integer_sequence<int, kEach...>) {
  return {[](const Launch& launch) { forward(kEach, launch); }...};
}

}  // namespace

OPMILL_EXPORT const StageFunction* EXPORTED() {
  static constexpr auto functions = all(std::make_integer_sequence<int, 128>());
  return functions.data();
}
