// Fills in a program's messages, exactly as runtime/ops/sizes.py does.
#pragma once

#include <cstdio>

#include "opmill/call.h"
#include "opmill/torch_dtypes.h"

namespace opmill::host {

inline std::string show(const program::Shown& value) {
  using Form = program::Shown::Form;
  switch (value.form) {
    case Form::None:
      return "None";
    case Form::Bool:
      return value.integer ? "True" : "False";
    case Form::Int:
      return std::to_string(value.integer);
    case Form::Real: {
      char text[32];
      std::snprintf(text, sizeof text, "%.15g", value.real);
      return value.real == value.real ? text : "nan";
    }
    case Form::Text:
      return std::string(static_cast<const char*>(value.data), value.integer);
    case Form::Dtype:
      return dtype_name(to_torch(Dtype(value.integer)));
    case Form::Sizes:
      break;
  }
  std::string text;
  for (int n = 0; n < value.integer; ++n) {
    text += (n ? ", " : "") + std::to_string(static_cast<const int64_t*>(value.data)[n]);
  }
  return "[" + text + "]";
}

// A doubled brace stands for itself.
inline std::string filled(const char* message, List<program::Shown> values) {
  std::string text;
  const program::Shown* value = values.begin();
  for (const char* at = message; *at; at += *at == '{' || *at == '}' ? 2 : 1) {
    text += at[0] == '{' && at[1] == '}' ? show(*value++) : std::string(1, *at);
  }
  return text;
}

}  // namespace opmill::host
