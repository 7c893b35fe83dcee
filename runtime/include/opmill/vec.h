// One thin layer over the CPU's vectors: Vec<float>, Vec<double>, Vec<int64_t>, Vec<int32_t> and
// Mask, which all have kLanes lanes. Only the files that vec/isa.h picks from know an instruction
// set.
#pragma once

#include "opmill/vec/lanes.h"
#include "opmill/vec/memory.h"
#include "opmill/vec/types.h"
