// Linked with an op's kernels for ARM, it runs the launches that arrive on standard input.
#include <cstring>
#include <vector>

#include "wire.h"

using namespace opmill;
using namespace wire;

extern "C" const StageFunction* EXPORTED();

struct Serial final : Host {
  int count;

  void* scratch(size_t bytes) override { return aligned_alloc(64, bytes / 64 * 64 + 64); }
  int64_t read(const int64_t* address) override { return *address; }
  void selected(int64_t) override { abort(); }
  void spread(int64_t) override { abort(); }
  void decline() override { throw Reply{Reply::Declined}; }
  void fail(int site, int64_t value) override { throw Reply{Reply::Failed, site, value}; }
  void parallel(int64_t parts, void (*work)(void*, int64_t), void* context) override {
    for (int64_t part = 0; part < parts; ++part) work(context, part);
  }
  int threads() override { return count; }
};

int main() {
  for (Request request; fread(&request, sizeof request, 1, stdin) == 1; fflush(stdout)) {
    Launch& launch = request.launch;
    std::vector<Operand> theirs(launch.operand_count);
    Uniform uniforms[kUniforms];
    receive(stdin, theirs.data(), theirs.size());
    receive(stdin, uniforms, kUniforms);

    std::vector<Operand> operands = theirs;
    std::vector<std::vector<char>> copies(request.regions);
    for (auto& copy : copies) {
      Region region;
      receive(stdin, &region);
      copy.resize(region.end - region.begin);
      receive(stdin, copy.data(), copy.size());
      for (size_t n = 0; n < theirs.size(); ++n) {
        const char* data = theirs[n].data;
        if (data >= region.begin && data < region.end)
          operands[n].data = copy.data() + (data - region.begin);
      }
    }

    Serial host;
    host.count = request.threads;
    launch.operands = operands.data(), launch.uniforms = uniforms, launch.host = &host;
    launch.general = [](const Launch&) { throw Reply{Reply::WantsGeneral}; };
    Reply reply = {Reply::Done};
    try {
      EXPORTED()[request.function](launch);
    } catch (const Reply& thrown) {
      reply = thrown;
    }
    send(stdout, &reply);
    for (const auto& copy : copies) send(stdout, copy.data(), copy.size());
  }
}
