// Every function of scalar.h, for the vectors of vec.h too. A scalar operand beside a vector of
// its type is splatted.
#pragma once

#include "opmill/math/vector_basic.h"
#include "opmill/math/vector_bits.h"
#include "opmill/math/vector_convert.h"
#include "opmill/math/vector_exp.h"
#include "opmill/math/vector_int32.h"
#include "opmill/math/vector_lanewise.h"
#include "opmill/math/vector_log.h"
#include "opmill/math/vector_philox.h"
#include "opmill/math/vector_trig.h"
#include "opmill/scalar.h"
#include "opmill/vec.h"
