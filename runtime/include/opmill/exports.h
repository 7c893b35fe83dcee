// Ends a generated kernel file, at global scope. Its stages are in the namespace opmill::kernels.
//
// Compiled alone, the file exports the general instance of each stage. A source that defines
// OPMILL_INSTANCES before it includes the file exports other instances itself.
#pragma once

#include "opmill/instance.h"

#ifndef OPMILL_INSTANCES

#define OPMILL_GENERAL(name)                                                      \
  [](const opmill::Launch& launch) {                                              \
    if (launch.wide) return opmill::kernels::name<opmill::General<true>>(launch); \
    opmill::kernels::name<opmill::General<false>>(launch);                        \
  },

OPMILL_EXPORT const opmill::StageFunction* opmill_stages() {
  static const opmill::StageFunction stages[] = {OPMILL_STAGES(OPMILL_GENERAL) nullptr};
  return stages;
}

#endif
