// The pointwise functions for float, double, int64_t and bool, on the host and on the device.
#pragma once

#include "opmill/convert.h"
#include "opmill/math/bits.h"
#include "opmill/math/composite.h"
#include "opmill/math/philox.h"
#include "opmill/math/scalar_float.h"
#include "opmill/math/scalar_integer.h"
#include "opmill/math/scalar_special.h"
