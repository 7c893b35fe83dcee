// All that a generated file includes for its blocked kernels.
#pragma once

#include "opmill/cpu/blocked/indexed.h"
#include "opmill/cpu/blocked/sums.h"
#include "opmill/cpu/blocked/table.h"
#include "opmill/cpu/kernels.h"
