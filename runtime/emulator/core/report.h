// Faults and launch records, written as JSON for the Python side.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "buffer.h"
#include "opmill/emulator/abi.h"

namespace opmill::emulator {

template <class... Values>
__attribute__((noinline)) std::string format(const char* pattern, Values... values) {
  std::string text(snprintf(nullptr, 0, pattern, values...), '\0');
  snprintf(text.data(), text.size() + 1, pattern, values...);
  return text;
}

inline std::string to_json(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    quoted += c < ' ' || c == '"' || c == '\\' ? format("\\u%04x", c) : std::string(1, c);
  }
  return quoted + '"';
}

inline std::string to_json(Index3 index) { return format("[%u,%u,%u]", index.x, index.y, index.z); }

inline std::string to_json(const Traffic& t) {
  const uint64_t* widths = t.accesses_of_width;
  return format(R"({"bytes":%lu,"distinct_bytes":%lu,"sectors":%lu,"requests":%lu,)"
                R"("requested_bytes":%lu,"requested_sectors":%lu,"widths":[%lu,%lu,%lu,%lu,%lu]})",
                t.bytes, t.distinct_bytes, t.distinct_sectors, t.requests, t.requested_bytes,
                t.requested_sectors, widths[0], widths[1], widths[2], widths[3], widths[4]);
}

// The library and the offset of a call, from its return address.
inline std::string code_to_json(uintptr_t instruction) {
  // The pieces of a struct's copy are told apart in the top bits.
  const uintptr_t call = (instruction << 16 >> 16) - 1;
  Dl_info info{};
  if (!instruction || !dladdr(reinterpret_cast<void*>(call), &info)) return "null";
  return format("[%s,%lu]", to_json(info.dli_fname).c_str(), call - uintptr_t(info.dli_fbase));
}

// Thrown by a check, and caught before it reaches the kernel's own frames.
struct Fault {
  const char* kind;
  std::string detail;
  std::string location;  // JSON members, each with a leading comma.
  uintptr_t instruction = 0;

  Fault(const char* kind, std::string detail) : kind(kind), detail(std::move(detail)) {}

  Fault& at(const Buffer& buffer, uintptr_t address) {
    const int64_t bytes = address - buffer.data;
    const int64_t items = (bytes - (bytes < 0 ? buffer.item_size - 1 : 0)) / buffer.item_size;
    location += format(R"(,"argument":%s,"offset":%ld,"byte_offset":%ld)",
                       to_json(buffer.name).c_str(), items, bytes);
    return *this;
  }

  Fault& by(uintptr_t caller) {
    instruction = caller;
    return *this;
  }

  Fault& in(const char* key, const std::string& json) {
    location += format(R"(,"%s":%s)", key, json.c_str());
    return *this;
  }

  std::string json(const std::string& op) const {
    return format(R"({"kind":"%s","detail":%s,"op":%s%s})", kind, to_json(detail).c_str(),
                  to_json(op).c_str(), location.c_str());
  }
};

}  // namespace opmill::emulator
