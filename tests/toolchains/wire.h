// How a launch travels between forward.cpp and serve.cpp. Both machines lay a struct out alike.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "opmill/launch.h"

namespace wire {

// Then come the operands, the uniforms, and each region with its bytes.
struct Request {
  int64_t function, threads, regions;
  opmill::Launch launch;
};

// Memory that holds one or more operands.
struct Region {
  char *begin, *end;
};

// A launch does not say how many it has.
constexpr int kUniforms = 32;

// Then come the bytes of each region.
struct Reply {
  enum { Done, Declined, WantsGeneral, Failed } outcome;
  int site;
  int64_t value;
};

template <class T>
void send(FILE* file, const T* items, size_t count = 1) {
  if (fwrite(items, sizeof(T), count, file) != count) abort();
}

template <class T>
void receive(FILE* file, T* items, size_t count = 1) {
  if (fread(items, sizeof(T), count, file) != count) abort();
}

}  // namespace wire
